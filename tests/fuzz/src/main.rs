//! One fuzz target for each parser, chosen by `ROTA_FUZZ`.
#![no_main]

#[path = "../../../core/tests/parsers/checks.rs"]
mod checks;

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&str)> = LazyLock::new(|| match std::env::var("ROTA_FUZZ").as_deref() {
    Ok("directives") => checks::directives,
    Ok("hosts") => checks::hosts,
    Ok("arrays") => checks::arrays,
    Ok("times") => checks::times,
    Ok("sizes") => checks::sizes,
    Ok("formats") => checks::formats,
    Ok("traces") => checks::traces,
    Ok("cases") => checks::cases,
    other => panic!("ROTA_FUZZ names no target: {other:?}"),
});

libfuzzer_sys::fuzz_target!(|text: &str| CHECK(text));
