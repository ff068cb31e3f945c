use rota_core::internal::{Config, Source};

#[test]
fn mistakes_are_named_with_their_line() {
    for (text, saying) in [
        ("\n[schedular]", "line 2: unknown key `schedular`; the nearest known is `scheduler`"),
        (
            "[nodes.a]\nsimulated = true\ngpus = [\n{ type = 'x', vrom = '1G' }]",
            "line 4: unknown key `vrom`; the nearest known is `vram`",
        ),
        (
            "[scheduler]\nbackfill = 'eager'",
            "line 2: `eager` is not one of easy, none, conservative",
        ),
        ("[scheduler]\ngrace = 30", "line 2: 30 needs a unit"),
        ("[scheduler]\norder = “fifo”", "line 2: these quotes are curly"),
        ("[nodes.a]\n\nmem = '1X'", "line 3: `1X` is not a size"),
        ("[nodes.a]\ngpus = []", "line 2: a real node finds its own cards"),
        ("[nodes.a1]\n[nodes.'a[1-2]']", "line 2: node a1 is declared twice"),
        ("[nodes.'a[1-99999]']", "more than 10000 hosts"),
        ("[[jobs]]", "belong in a scenario"),
    ] {
        let error = Config::read(&Source::new("rota.toml", text)).unwrap_err().to_string();
        assert!(error.contains(saying), "{error}");
    }
}

#[test]
fn a_bom_and_crlf_read_as_a_clean_file() {
    let clean = "[scheduler]\nplacement = 'spread' # why not\n[nodes.a]\nweight = 3\n";
    let read = |text: &str| Config::read(&Source::new("rota.toml", text)).unwrap();
    assert_eq!(read(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), read(clean));
}
