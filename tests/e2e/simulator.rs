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
    assert!(shown.out.contains("limits.per_user.gpus") && shown.out.contains("2 jobs, submitted "));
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
        ("count = 4", "count = 8", 1, "You changed the number of GPUs for machine ws1"),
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

const PREEMPTING: &str = r#"
nodes.ws1.gpus = [{ type = "a100", vram = "40G" }]
accounts.optics.users = ["ann"]
jobs = [
  { user = "bo", gpus = 1, runs = "4h" },
  { user = "ann", gpus = 1, at = "3h", runs = "1h" },
]
"#;

#[test]
fn a_comparison_counts_a_wait_one_way_for_the_lab_and_for_each_user() {
    let lab = Lab::idle("");
    lab.write("lab.toml", PREEMPTING);
    lab.write(
        "owned.toml",
        "scheduler.grace = '0s'\nowners = [{ account = 'optics', node = 'ws1' }]",
    );
    let comparison = &lab.json("sim lab.toml --compare owned.toml")["comparison"];
    // Ann waited an hour. Now bo loses three hours of work, and starts over at 4h.
    for (side, mean, longest) in [("before", 1800.0, 3600), ("after", 7200.0, 14_400)] {
        let users = comparison["users"].as_array().unwrap().iter();
        let sum: f64 = users.map(|user| user[side]["mean_wait"].as_f64().unwrap()).sum();
        assert_eq!((sum / 2.0, &comparison[side]["mean_wait"]), (mean, &json!(mean)));
        assert_eq!(comparison[side]["max_wait"], longest);
    }
}

#[test]
fn a_comparison_opens_with_what_changed_and_who_gains_and_loses() {
    let lab = Lab::idle("");
    lab.write("lab.toml", PREEMPTING);
    lab.write(
        "owned.toml",
        "scheduler.grace = '0s'\nowners = [{ account = 'optics', node = 'ws1' }]\n\
         notify.webhook = 'https://example.org/secret'",
    );
    let text = lab.ok("sim lab.toml --compare owned.toml --html out.html");
    let page = lab.read("out.html");
    let opening = &page[..page.find("<svg").unwrap()];
    for shown in [&text[..text.find("USER").unwrap()], opening] {
        for part in [
            "scheduler.grace",
            "owners.optics on ws1",
            "Both runs have 2 jobs, submitted over 3h.",
            "Who gains most: ann (mean wait 1h to 0s).",
            "Who loses most: bo (mean wait 0s to 4h).",
        ] {
            assert!(shown.contains(part), "{part}: {shown}");
        }
        assert!(!shown.contains("secret") && !shown.contains("nodes"), "{shown}");
    }
}

#[test]
fn a_comparison_of_a_trace_names_its_dates() {
    let lab = Lab::idle("");
    let swf = "; UnixStartTime: 1798761600\n; MaxProcs: 4\n\
               1 0 0 60 1 -1 -1 1 60 -1 1 1 1 1 1 1 1 1\n2 172800 0 60 1 -1 -1 1 60 -1 1 1 1 1 1 1 1 1";
    for trace in [
        "submit,duration,gpus,user\n2027-01-01 23:30,60,1,ann\n2027-01-03 00:10,60,1,bo",
        "submit,duration,gpus,user\n46388.5,60,1,ann\n46390.25,60,1,bo",
        swf,
    ] {
        lab.write("trace.txt", trace);
        let text = lab.ok("sim --trace trace.txt --compare scheduler.order=fifo");
        assert!(text.contains("2 jobs, submitted from 2027-01-01 to 2027-01-03."), "{text}");
    }
}

#[test]
fn a_preset_makes_jobs_that_a_given_lab_can_run() {
    let lab = Lab::idle("");
    lab.write(
        "ours.toml",
        "nodes.a.gpus = [{ type = 'rtx3080', vram = '10G', count = 3 }]\naccounts.all.users = ['pia', 'raj']\n\
         limits = { per_user = { gpus = 2 }, per_job = { time = '2h' } }",
    );
    for preset in ["lab", "sweeps", "deadline", "trainings"] {
        let report = lab.json(&format!("sim --generate {preset} --lab ours.toml"));
        let jobs = report["jobs"].as_array().unwrap();
        assert_eq!((jobs.len(), &report["refused"]), (200, &json!([])), "{preset}");
        for job in jobs {
            assert!(
                job["state"] == "completed"
                    && ["pia", "raj"].contains(&job["user"].as_str().unwrap()),
                "{job}"
            );
        }
    }
    lab.write("bare.toml", "accounts.all.users = ['pia']");
    lab.run("sim --generate lab --lab bare.toml").fails(1, "the lab has no cards");
}
