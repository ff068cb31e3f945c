//! `rota doctor --report`: this machine's hardware, for a bug report or a test's fixture. It is meant
//! to be passed on, so it holds no name of a host, a user or a program, no variable and no rules.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Finding;
use crate::gpu::Sample;
use crate::gpu::prober::Prober;
use crate::render;
use crate::sys::{self, cgroup::Cgroup};

/// The file `-` is the standard output.
pub fn write(report: &Value, file: &Path, as_json: bool) -> Result<()> {
    if file == Path::new("-") {
        return render::print_json(report);
    }
    let name = file.display().to_string();
    std::fs::write(file, format!("{report:#}\n"))
        .with_context(|| format!("cannot write {name}"))?;
    if as_json {
        return render::print_json(&json!({ "file": name }));
    }
    say!("The report is in {name}.");
    Ok(())
}

pub fn gather(prober: &mut Prober, sample: &Sample, findings: &[Finding]) -> Value {
    let is_denied = crate::node::logins::is_denied();
    if is_denied {
        note!(
            "This login is denied the cards, so the report lacks them; `sudo rota doctor --report` has them."
        );
    }
    let system = rustix::system::uname();
    let controllers = Cgroup::top()
        .and_then(|Cgroup(top)| std::fs::read_to_string(top.join("cgroup.controllers")).ok());
    // The text of any finding but the driver's may name people and folders, or quote the rules.
    let findings = findings.iter().map(|Finding { check, verdict, text, .. }| {
        json!({ "check": check, "verdict": verdict, "text": (*check == "driver").then_some(text) })
    });
    let cards = sample.cards.iter().map(|card| {
        json!({
            "info": card.info,
            "is_offered": card.is_offered,
            "is_exclusive": card.is_exclusive,
            "has_unlisted_use": card.has_unlisted_use,
            "trouble": card.trouble,
        })
    });
    let layout = prober.layout();
    let mut told: Value =
        prober.raw_answers().and_then(|text| text.parse().ok()).unwrap_or_else(|| json!({}));
    told["cu_init"] = json!(prober.cuda_status());
    json!({
        "rota": env!("CARGO_PKG_VERSION"),
        "system": {
            "linux": system.release().to_string_lossy(),
            "machine": system.machine().to_string_lossy(),
            "cpus": std::thread::available_parallelism().ok(),
            "mem_mib": sys::host_memory(),
            "is_root": sys::own_uid() == 0,
            "is_denied_cards": is_denied,
            "cgroup_controllers": controllers.as_deref().map(str::trim),
            "driver_start_ms": prober.start_time().as_millis(),
        },
        "told": told,
        "concluded": { "cards": Vec::from_iter(cards), "layout": layout, "note": sample.note() },
        "findings": Vec::from_iter(findings),
    })
}
