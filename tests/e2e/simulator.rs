use std::process::Command;

use rota_tests::*;

const LOG: &str = "; MaxProcs: 4
1 0 0 100 4 -1 -1 4 100 -1 1 1 1 -1 -1 -1 -1 -1
2 10 0 50 2 -1 -1 -1 30 -1 1 2 1 -1 -1 -1 -1 -1
3 20 0 0 1 -1 -1 1 60 -1 1 1 1 -1 -1 -1 -1 -1
4 30 0 10 8 -1 -1 8 60 -1 1 1 1 -1 -1 -1 -1 -1
";

fn scenarios() -> Vec<std::path::PathBuf> {
    let files = std::fs::read_dir(checkout().join("tests/scenarios")).unwrap();
    files.map(|file| file.unwrap().path()).collect()
}

#[test]
fn every_scenario_meets_its_expectations() {
    for file in scenarios() {
        let out = Output::of(Lab::idle("").command("sim").arg(&file)).ok();
        assert!(out.contains("Every expectation holds"), "{}", file.display());
    }
}

#[test]
fn wasm_gives_the_same_bytes() {
    let has_node = Command::new("node").arg("--version").output().is_ok();
    if !has(has_node && checkout().join("web/pkg").exists(), "Node.js and `make wasm`") {
        return;
    }
    let in_wasm = |file: &std::path::Path| {
        Output::of(Command::new("node").arg(checkout().join("tests/wasm/simulate.mjs")).arg(file))
    };
    let lab = Lab::idle("[nodes.a]\ngpu = 1");
    for file in scenarios() {
        assert_eq!(in_wasm(&file).ok(), Output::of(lab.command("sim --json").arg(&file)).ok());
    }
    in_wasm(&lab.path("home/rota.toml")).fails(1, "line 2");
}

#[test]
fn settings_lie_over_a_scenario_and_a_difference_fails() {
    let lab = Lab::idle("[scheduler]\nbackfill = \"none\"");
    let sim = |options: &str| {
        Output::of(
            lab.command(&format!("sim {options}"))
                .arg(checkout().join("tests/scenarios/backfill.toml")),
        )
    };
    let failed = sim("--config home/rota.toml");
    assert!(
        failed.code == 1
            && failed.err.contains("backfill.toml, line")
            && failed.err.contains("job `fits` started at 3h; expected 4m"),
        "{}",
        failed.err
    );
    sim("--config home/rota.toml --set scheduler.backfill=easy").ok();
    sim("--set scheduler.bakfill=easy").fails(1, "--set scheduler.bakfill=easy: unknown key");
}

#[test]
fn a_log_is_filtered_and_replayed_plain_or_compressed() {
    let lab = Lab::idle("");
    lab.write("log.swf", LOG.replace('\n', "\r\n"));
    Output::of(&mut lab.command_of("gzip", "--keep log.swf")).ok();
    for file in ["log.swf", "log.swf.gz"] {
        let report = lab.json(&format!("sim --trace {file}"));
        assert_eq!([&report["dropped"]["no_run_time"], &report["dropped"]["too_large"]], [1, 1]);
        assert_eq!([&report["jobs"][1]["runs"][0]["start"], &report["jobs"][1]["end"]], [100, 130]);
        assert_eq!(report["metrics"]["mean_bounded_slowdown"], 2.5);
    }
    lab.write("bad.swf", LOG.replace("2 10 0", "2 ten 0"));
    lab.run("sim --trace bad.swf").fails(1, "line 3: field 2 is `ten`");
}

#[test]
fn easy_backfill_on_kth_matches_the_published_result() {
    let trace = checkout().join("../shared/traces/swf/KTH-SP2-1996-2.swf.gz");
    if !has(trace.exists(), "the KTH-SP2 trace") {
        return;
    }
    let report =
        Lab::idle("").json(&format!("sim --trace {} --set scheduler.order=fifo", trace.display()));
    let slowdown = report["metrics"]["mean_bounded_slowdown"].as_f64().unwrap();
    assert!((slowdown / 92.58 - 1.0).abs() < 0.02, "{slowdown}");
    assert_eq!([&report["metrics"]["jobs"], &report["metrics"]["max_wait"]], [28_481, 262_194]);
}
