use std::process::Command;

use rota_tests::*;

const LOG: &str = "; MaxProcs: 4
1 0 0 100 4 -1 -1 4 100 -1 1 1 1 -1 -1 -1 -1 -1
2 10 0 50 2 -1 -1 -1 30 -1 1 2 1 -1 -1 -1 -1 -1
3 20 0 0 1 -1 -1 1 60 -1 1 1 1 -1 -1 -1 -1 -1
4 30 0 10 8 -1 -1 8 60 -1 1 1 1 -1 -1 -1 -1 -1
";

fn scenarios() -> Vec<std::path::PathBuf> {
    let folders = ["tests/scenarios", "web/lessons"]
        .map(|folder| std::fs::read_dir(checkout().join(folder)).unwrap());
    folders.into_iter().flatten().map(|file| file.unwrap().path()).collect()
}

#[test]
fn every_scenario_meets_its_expectations() {
    for file in scenarios() {
        let out = Output::of(Lab::idle("").command("sim").arg(&file)).ok();
        assert!(out.contains("Every expectation holds"), "{}", file.display());
    }
}

pub fn has_wasm() -> bool {
    let has_node = Command::new("node").arg("--version").output().is_ok();
    has(has_node && checkout().join("web/pkg").exists(), "Node.js and `make wasm`")
}

#[test]
fn wasm_gives_the_same_bytes() {
    if !has_wasm() {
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

#[test]
fn short_first_on_kth_passes_the_best_published_result() {
    let trace = checkout().join("../shared/traces/swf/KTH-SP2-1996-2.swf.gz");
    if !has(trace.exists(), "the KTH-SP2 trace") {
        return;
    }
    let line = format!("sim --trace {} --set scheduler.order=short-first", trace.display());
    let metrics = &Lab::idle("").json(&line)["metrics"];
    assert!(metrics["mean_bounded_slowdown"].as_f64().unwrap() < 45.8, "{metrics}");
    assert!(metrics["max_wait"].as_u64().unwrap() <= 262_194 * 3 / 2, "{metrics}");
}

#[test]
fn the_history_of_every_scenario_replays_exactly() {
    let lab = Lab::idle("");
    for file in scenarios() {
        let first = lab.json(&format!("sim {}", file.display()));
        lab.write("history.json", first["jobs"].to_string());
        let again = lab.json(&format!("sim --trace history.json --config {}", file.display()));
        let outline = |report: &Value| {
            report["jobs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|job| json!([job["id"], job["state"], job["runs"]]))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            (outline(&again), &again["metrics"]),
            (outline(&first), &first["metrics"]),
            "{}",
            file.display()
        );
    }
}

#[test]
fn a_labs_own_history_is_replayed_under_proposed_rules() {
    let lab = Lab::workstation();
    lab.run("sim --history").fails(1, "there are no jobs to replay");
    let jobs = [0, 1].map(|_| lab.submit("--gpus 1 -- sleep 3"));
    lab.ok(&format!("wait {} {}", jobs[0], jobs[1]));
    lab.write("new.toml", "[limits]\nper_user = { gpus = 1 }");
    let comparison = &lab.json("sim --history --config new.toml")["comparison"];
    assert_eq!(
        [&comparison["users"][0]["verdict"], &comparison["accounts"][0]["verdict"]],
        ["loses", "loses"]
    );
    assert_eq!(comparison["before"]["max_wait"], 0);
    assert_eq!(
        lab.json("sim --history --set scheduler.order=fifo")["comparison"]["users"][0]["verdict"],
        "same"
    );
    let shown = lab.run("sim --history --config new.toml");
    assert!(
        shown.err.contains("lacks their [scheduler]") && shown.out.contains("ACCOUNT"),
        "{}",
        shown.err
    );
}

#[test]
fn a_report_is_one_page_in_which_markup_stays_text() {
    let lab = Lab::idle("");
    lab.write("lab.toml", "title = '<script>'\nnodes.a.gpus = [{ type = 'a', vram = '8G' }]\njobs = [{ name = '<img src=x>', user = '<b>', gpus = 1, runs = '1h' }]");
    lab.ok("sim lab.toml --compare scheduler.order=fifo --html out.html");
    let page = lab.read("out.html");
    assert_eq!(page.matches("&lt;img src=x&gt; (job 1)").count(), 2);
    assert!(["<script", "<img", "<b>", "http:", "https:"].iter().all(|text| !page.contains(text)));
    lab.run("sim lab.toml --html lab.toml").fails(1, "would overwrite");
}

#[test]
fn a_challenge_is_judged_from_the_command_line() {
    let lesson = checkout().join("web/lessons/02-backfill.toml");
    let (lab, text) = (Lab::idle(""), std::fs::read_to_string(&lesson).unwrap());
    for (from, to, code, saying) in [
        ("time = \"12h\"", "time = \"2h\"", 0, "is solved"),
        ("time = \"12h\"", "time = \"1h\"", 1, "must still complete"),
        ("count = 4", "count = 8", 1, "does not let you change nodes.ws1.gpus.0.count"),
    ] {
        lab.write("answer.toml", text.replace(from, to));
        let judged = lab.run(&format!("sim answer.toml --lesson {}", lesson.display()));
        assert!(judged.code == code && judged.out.contains(saying), "{}", judged.out);
    }
}

#[test]
fn a_saved_preset_gives_the_same_result() {
    let lab = Lab::idle("");
    assert_eq!(
        lab.json("sim --generate sweeps --seed 5 --jobs 50 --save made.toml"),
        lab.json("sim made.toml")
    );
    lab.run("sim made.toml --seed 5").fails(2, "--seed");
}

#[test]
fn each_philly_cluster_replays_whole_and_queues() {
    let trace = checkout().join("../shared/traces/philly/philly-three-clusters.csv");
    if !has(trace.exists(), "the Philly trace") {
        return;
    }
    for (cluster, jobs) in [("103959", 1934), ("11cb48", 16_091), ("6214e9", 41_226)] {
        let out =
            Lab::idle("").ok(&format!("sim --trace {} --only cluster={cluster}", trace.display()));
        let figure =
            |name: &str| out.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
        assert!(figure("Jobs") == jobs.to_string() && figure("Mean wait") != "0s", "{out}");
    }
}

#[test]
fn the_playground_is_served_from_the_binary() {
    use std::io::{BufRead, BufReader, Read, Write};
    if !has(checkout().join("web/dist").exists(), "the site, from `make site`") {
        return;
    }
    let lab = Lab::idle("");
    let mut server = lab
        .command("play --listen 127.0.0.1:0")
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address = url.trim_start_matches("http://").trim_end_matches('/');
    let [index, outside] = ["/", "/../Cargo.toml"].map(|path| {
        let (mut stream, mut page) =
            (std::net::TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).map(|_| page).unwrap()
    });
    let second = lab.run(&format!("play --listen {address}"));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(
        index.contains("200 OK") && index.contains("<title>") && outside.contains("404"),
        "{index}"
    );
    second.fails(1, "cannot listen");
}
