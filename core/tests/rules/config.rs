use rota_core::config::{Config, Source};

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
        (
            "[cluster]\nlogins = 'deny'",
            "line 2: unknown key `logins` in this table; it belongs under [cards]",
        ),
        ("grace = '1s'", "line 1: unknown key `grace` in this table; it belongs under [scheduler]"),
        ("[cluster]\nscheduler.grace = '1s'", "it belongs at the top level"),
        ("[accounts.a]\ngpu_hours = 5", "it belongs in a limit, as `limits.per_user.gpu_hours`"),
        ("[accounts.a]\nuser = 'ann'", "unknown key `user`; the nearest known is `users`"),
        ("[scheduler]\ngrace = 30", "line 2: 30 needs a unit"),
        ("[scheduler]\norder = “fifo”", "line 2: these quotes are curly"),
        ("[nodes.a]\n\nmem = '1X'", "line 3: `1X` is not a size"),
        ("[nodes.a1]\n[nodes.'a[1-2]']", "line 2: node a1 is declared twice"),
        ("[nodes.'a[1-99999]']", "more than 10000 hosts"),
        (
            "[accounts.a]\nparent = 'b'\n[accounts.b]\nparent = 'a'",
            "line 4: the parents form a cycle: a -> b -> a",
        ),
        (
            "[accounts.optics]\n[accounts.b]\nparent = 'optic'",
            "line 3: there is no account `optic`; the nearest is `optics`",
        ),
        ("[accounts.a]\nusers = ['ann, bo']", "line 2: `ann, bo` is not one user's name"),
        ("[partitions.p]\nqos = 'high'", "line 2: there is no QOS `high`"),
        ("[partitions.p]\nnodes = ['ws2']", "line 2: there is no node `ws2`"),
        ("[qos.a]\npreempts = ['b']\n[qos.b]\npreempts = ['a']", "`preempts` forms a cycle"),
        ("[limits]\nper_user = { gpu = 1 }", "line 2: unknown key `gpu`; the nearest is `gpus`"),
        (
            "limits.total.'gpus:h100' = 1\nnodes.a.simulated = true",
            "line 1: there is no card of type `h100`",
        ),
        (
            "accounts.a = {}\nowners = [{ account = 'a', node = 'n', gpus = [0] },\n{ account = 'default', node = 'n', gpus = [0] }]",
            "line 3: card n:0 has two owners",
        ),
        (
            "nodes.n.simulated = true\nowners = [{ account = 'default', node = 'n', gpus = [0] }]",
            "line 2: there is no card n:0",
        ),
        ("[[jobs]]", "belong in a file for"),
    ] {
        let error = Config::read(&Source::new("rota.toml", text))
            .and_then(|config| config.check_nodes(&[]))
            .unwrap_err()
            .to_string();
        assert!(error.contains(saying), "{error}");
    }
}

#[test]
fn a_bom_and_crlf_read_as_a_clean_file() {
    let clean = "[scheduler]\nplacement = 'spread' # why not\n[nodes.a]\nweight = 3\n";
    let read = |text: &str| Config::read(&Source::new("rota.toml", text)).unwrap();
    assert_eq!(read(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), read(clean));
}
