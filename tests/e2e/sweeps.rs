//! `--grid` and `--each`, and watching what they make.

use std::fs::File;

use rota_tests::cluster::Cluster;
use rota_tests::*;

/// Submits with words that may hold spaces, and waits for the end.
fn sweep(lab: &Lab, words: &[&str]) -> String {
    let id = Output::of(lab.command("submit").args(words)).ok().trim().to_owned();
    lab.ok(&format!("wait {id}"));
    lab.ok(&format!("logs {id}"))
}

fn row<'a>(table: &'a str, job: &str) -> &'a str {
    let found = table.lines().find(|line| line.split(' ').next() == Some(job));
    found.unwrap_or_else(|| panic!("no row of {job} in:\n{table}"))
}

#[test]
fn a_grid_runs_each_combination_with_the_last_key_fastest() {
    let mut lab = Lab::workstation();
    lab.write("job.sh", "echo \"$@\" {lr}\n");
    lab.submit("--hold --grid lr=1e-3,1e-4 --grid seed=1,2,3 job.sh {lr} s={seed}{seed}");
    assert_eq!(lab.list("queue")[4]["params"], json!({"lr": "1e-4", "seed": "2"}));
    lab.kill_server();
    lab.start();
    lab.ok("release 1");
    assert_eq!(lab.list("wait 1")[2]["params"], json!({"lr": "1e-3", "seed": "3"}));
    let lines =
        ["1e-3", "1e-4"].map(|lr| [11, 22, 33].map(|seed| format!("{lr} s={seed} {{lr}}\n")));
    assert_eq!(lab.ok("logs 1"), lines.concat().concat());
    assert_eq!(lab.show("1_5")["command"], json!(["job.sh", "1e-4", "s=33"]));
    assert_eq!(lab.show("1_5")["params"], lab.list("history")[5]["params"]);
}

#[test]
fn a_shells_text_is_found_after_any_of_its_options() {
    let lab = Lab::workstation();
    for shell in [
        "bash -o errexit -c",
        "bash -c --",
        "env bash -euo pipefail -c",
        "bash -c -O extglob",
        "bash --norc -c",
    ] {
        let job = lab.submit(&format!("--grid v=a;b,$0 -- {shell} echo${{IFS}}{{v}}"));
        lab.ok(&format!("wait {job}"));
        assert_eq!(lab.ok(&format!("logs {job}")), "a;b\n$0\n", "{shell}");
    }
}

#[test]
fn a_range_and_a_forgotten_grid_option_are_pointed_out() {
    let lab = Lab::workstation();
    assert!(lab.run("submit --grid seed=1-5 -- echo {seed}").err.contains("is one value"));
    lab.run("submit --grid a=1,2 b=3,4 -- echo {a} {b}").fails(1, "a --grid of its own");
}

#[test]
fn a_value_stays_text_even_within_a_shells_command() {
    let lab = Lab::workstation();
    let values = ["a  b", "$(touch hit);`touch hit`", "it's \"*\" \\n", "{w}", "[1,2]", ""];
    let grid = format!("v={}", values.join(","));
    let other = r#"${v}{print $1}{"a":{w}}"#;
    let words = ["--grid", &grid, "--grid", "w=x", "--", "printf", "%s|%s\n", "{v}", other];
    let expected = values.map(|value| format!("{value}|{}\n", r#"${v}{print $1}{"a":x}"#));
    assert_eq!(sweep(&lab, &words), expected.concat());
    let text = r#"printf '%s|%s|%s\n' {v} "<{v}>" '<{v}>'"#;
    let expected = values.map(|value| format!("{value}|<{value}>|<{value}>\n"));
    assert_eq!(sweep(&lab, &["--grid", &grid, "--", "bash", "-ec", text]), expected.concat());
    assert!(!lab.path("hit").exists());
    lab.run("submit --grid v=a;b :: echo $(echo {v})").fails(1, "pass it as an argument");
}

#[test]
fn values_can_name_the_program_and_the_output() {
    let lab = Lab::workstation();
    lab.write("out/5%j.txt", "stale\n");
    assert_eq!(
        sweep(&lab, &["--grid", "p=5%j,b", "-o", "out/{p}.txt", "--", "echo", "{p}"]),
        "5%j\nb\n"
    );
    assert_eq!(lab.read("out/5%j.txt"), "5%j\n");
    // Tasks that share a file do not empty it, and it is printed once.
    let job = lab.submit("--grid p=echo --grid n=1,1,1 -o {p}{n} -- {p} {n}");
    lab.ok(&format!("wait {job}"));
    assert_eq!([lab.read("echo1"), lab.ok("logs")], ["1\n1\n1\n"; 2]);
    assert_eq!(lab.ok("logs -f"), format!("{job}: 1\n").repeat(3));
}

#[test]
fn a_sweep_that_cannot_be_meant_is_refused() {
    let lab = Lab::workstation();
    lab.write("empty", "\u{feff}# nothing\r\n\r\n");
    lab.write("broken", "true\ntrain \\\n --lr 1\n");
    lab.write("job.sh", "echo {a}\n");
    lab.write("array.sh", "#SBATCH --array=1-2\ntrue\n");
    let huge: String = (0..30).map(|key| format!("--grid k{key}=0,1,2,3,4,5,6,7,8,9 ")).collect();
    let keys: String = (0..30).map(|key| format!("{{k{key}}}")).collect();
    for (line, code, saying) in [
        ("submit --grid seed=1,2 -- echo {sed}", 1, "key `seed` of --grid; it has {sed}"),
        ("submit --grid a=1 job.sh", 1, "give it {a} as an argument"),
        ("submit --grid a=1 --grid a=2 -- echo {a}", 1, "`a` twice"),
        ("submit --grid a= -- echo {a}", 2, "a key and its values"),
        ("submit --grid a=1 --array 0-3 -- echo {a}", 2, "cannot be used with"),
        ("submit --grid a=1 array.sh {a}", 1, "cannot be used with"),
        ("submit --grid a=1 --name x{a} -- echo {a}", 1, "the same for all tasks"),
        ("submit --grid a=true,no-such -- {a}", 1, "`no-such` not found"),
        (&format!("submit {huge} -- echo {keys}"), 1, "at most 1000000"),
        ("submit --each empty", 1, "is empty"),
        ("submit --each broken", 1, "line 2 ends in a backslash"),
        ("submit --each missing", 1, "cannot read missing"),
        ("submit --each /dev/zero", 1, "more than 14M"),
        ("submit --each job.sh -- true", 2, "cannot be used with"),
        ("run --grid a=1 -- echo {a}", 2, "rota submit"),
        ("update 1 --grid a=1", 2, "only for `rota submit`"),
    ] {
        lab.run(line).fails(code, saying);
    }
    assert!(lab.list("queue").is_empty() && lab.list("history").is_empty());
    assert!(lab.run("submit --grid a=1 -- echo {a} {b}").err.contains("no key for {b}"));
}

#[test]
fn each_line_is_a_task_however_the_file_was_saved() {
    let lab = Lab::workstation();
    let text = "\u{feff}# runs\r\n\r\necho é{a,b} {command}\r\n  \r\n  # off\r\n[[ 1 ]] && echo 2";
    lab.write("crlf.txt", text);
    lab.write("wide.txt", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    for file in ["crlf.txt", "wide.txt"] {
        assert_eq!(sweep(&lab, &["--each", file]), "éa éb {command}\n2\n");
    }
    let input = File::open(lab.path("crlf.txt")).unwrap();
    let id = Output::of(lab.command("submit --each -").stdin(input)).ok();
    assert_eq!(
        lab.list(&format!("wait {id}"))[1]["params"],
        json!({"command": "[[ 1 ]] && echo 2"})
    );
    assert_eq!(lab.show(1)["name"], "crlf.txt");
    let whole = lab.run("submit crlf.txt");
    assert!(whole.code == 0 && whole.err.contains("--each crlf.txt"), "{}", whole.err);
}

#[test]
fn a_long_list_is_one_record_and_survives_a_backup() {
    let lab = Lab::workstation();
    lab.write("many", (0..5000).map(|nth| format!("echo {nth}\n")).collect::<String>());
    lab.submit("--hold --each many");
    let backup = lab.ok("export");
    assert_eq!(backup.lines().filter(|line| line.starts_with(r#"{"job""#)).count(), 1);
    let new = Lab::workstation();
    new.write("backup", backup);
    new.ok("import backup");
    new.ok("release 1_4321");
    new.ok("wait 1_4321");
    assert_eq!(new.ok("logs 1_4321"), "4321\n");
    assert_eq!(new.list("queue")[4998]["params"]["command"], "echo 4999");
}

#[test]
fn tables_show_what_differs() {
    let lab = Lab::workstation();
    lab.write("train.py", "");
    lab.install("/bin/true", "python");
    for lr in ["0.1", "0.01", "-1"] {
        lab.submit(&format!(
            "--hold -- env A=1 ./python train.py --data /a/long/path/to/the/data --lr {lr}"
        ));
    }
    lab.submit("--hold --grid lr=1,2 --grid seed=7 -- ./python train.py {lr} {seed}");
    let queue = lab.ok("queue");
    assert!(row(&queue, "2").contains("train.py") && row(&queue, "2").ends_with("  --lr 0.01"));
    lab.ok("release 1 2 3 4");
    lab.ok("wait 1 2 3 4");
    let history = lab.ok("history");
    assert!(row(&history, "3").ends_with("  --lr -1"), "{history}");
    assert!(row(&history, "4_1").ends_with("  lr=2 seed=7"), "{history}");
    assert!(history.lines().chain(queue.lines()).all(|line| line.chars().count() <= 80));
}

#[test]
fn only_the_owner_and_admins_see_values_and_arguments() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    lab.run_as("ann", "submit --hold --grid key=hunter1,hunter2,hunter3 -- echo {key}").ok();
    for line in ["submit --hold -- echo hunter4", "submit --hold -- echo hunter5", "cancel 1_0"] {
        lab.run_as("ann", line).ok();
    }
    for command in ["queue", "history", "show 1_0", "top", "wait 1_0"] {
        for line in [command.to_owned(), format!("{command} --json")] {
            let sees = |output: Output| (output.out + &output.err).contains("hunter");
            assert!(sees(lab.run_as("ann", &line)) && sees(lab.run(&line)), "{line}");
            assert!(!sees(lab.run_as("bo", &line)), "{line}");
        }
    }
    lab.run_as("bo", "show").fails(1, "you have no jobs");
}

#[test]
fn a_held_array_is_one_row_however_it_was_split() {
    let lab = Lab::workstation();
    lab.submit("--array 1,3,7-9 -- true");
    lab.ok("wait 1");
    lab.ok("requeue --hold 1");
    let second = lab.submit("--hold --array 0-9 -- true");
    lab.ok(&format!("hold {second}_4"));
    let queue = lab.ok("queue");
    let jobs: Vec<_> = queue.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(jobs, ["1_[1,3,7-9]", &format!("{second}_[0-9]")]);
}

#[test]
fn every_failed_task_is_named() {
    let lab = Lab::workstation();
    lab.submit("--hold --grid code=0,0,3,0,4,5,6,0 :: seq 3; echo end {code}; exit {code}");
    lab.ok("cancel 1_7");
    lab.ok("release 1");
    let other = lab.submit("-- false");
    let waited = lab.run("wait 1");
    assert_eq!(waited.code, 3);
    for text in [waited.err, lab.ok("show 1")] {
        for part in ["3 completed, 4 failed, 1 cancelled", "1_[2,4-6]", "code=6"] {
            assert!(text.contains(part), "{part} in {text}");
        }
    }
    assert_eq!(lab.show(1)["failed_tasks"], json!([2, 4, 5, 6]));
    lab.run(&format!("wait {other}"));
    let codes =
        |line: &str| Value::from_iter(lab.list(line).iter().map(|job| job["exit_code"].clone()));
    assert_eq!(codes("history 1 --failed"), json!([3, 4, 5, 6]));
    assert_eq!(codes("history --failed --last 2"), json!([6, 1]));
    assert_eq!(codes(&format!("history {other} 1_[1-2] 1_2")), json!([0, 3, 1]));
    assert_eq!(codes("history 1 --name false"), json!([]));
    assert_eq!(lab.ok("logs 1 --failed --tail 1"), "end 3\nend 4\nend 5\nend 6\n");
    assert_eq!(lab.ok("logs 1_0 --failed"), "");
    lab.run("history 99").fails(1, "no job 99");
}

#[test]
fn a_wait_that_runs_out_says_how_the_jobs_stand() {
    let lab = Lab::workstation();
    let (done, held) = (lab.submit("-- true"), lab.submit("--hold -- true"));
    lab.ok(&format!("wait {done}"));
    lab.ok(&format!("wait {done} --timeout 0s"));
    let waited = lab.run(&format!("wait {done} {held} --json --timeout 1"));
    let jobs: Value = serde_json::from_str(&waited.out).unwrap();
    assert_eq!(
        json!([waited.code, jobs[0]["state"], jobs[1]["state"]]),
        json!([124, "completed", "pending"])
    );
}

#[test]
fn a_name_or_nothing_means_the_latest() {
    let lab = Lab::workstation();
    lab.ok("run --name 3d -- echo first");
    lab.submit("--name waits --hold -- true");
    lab.ok("run --name 3d -- echo second");
    assert_eq!([lab.ok("logs 3d"), lab.ok("logs")], ["second\n"; 2]);
    assert_eq!(lab.json("why waits")["reason"], "held");
    lab.submit("--name 3d --hold -- true");
    assert_eq!([&lab.show("3d")["id"], &lab.show("")["id"]], [4, 4]);
    lab.run("show other").fails(1, "no job named `other`");
    lab.run("show 1_0,1").fails(2, "1_[0,1]");
}

#[test]
fn a_tail_reads_only_the_end_on_any_node() {
    let lab = Cluster::with(2, "");
    let bar = r"seq 400000; seq 300000 | tr '\n' '\r'; echo; echo end";
    lab.run_on("ws2", &format!("run --constraint ws2 :: {bar}")).ok();
    // Reading all of a terabyte would outlast the test.
    lab.run_on("ws2", &format!("submit --constraint ws2 :: truncate -s 1T rota-2.out; {bar}")).ok();
    lab.ok("wait 2");
    for job in [1, 2] {
        let line = format!("logs {job} --tail 3");
        assert_eq!([lab.ok(&line), lab.run_on("ws2", &line).ok()], ["400000\n300000\r\nend\n"; 2]);
        assert_eq!(lab.ok(&format!("logs {job} -f --tail 0")), "");
    }
    assert_eq!(lab.ok("logs 1 --tail 500000").lines().count(), 400_002);
}

#[test]
fn following_an_array_shows_all_running_tasks_at_once() {
    let lab = Lab::workstation();
    let gate = lab.gate("gate");
    lab.submit(&format!("--array 0-2%2 :: echo old; echo begun; {gate}; printf done"));
    until("two have begun", || lab.ok("logs 1").matches("begun").count() == 2);
    let seen = File::create(lab.path("seen")).unwrap();
    let mut follower = lab.command("logs -f --tail 1").stdout(seen).spawn().unwrap();
    until("both show", || lab.read("seen") == "1_0: begun\n1_1: begun\n");
    lab.open("gate");
    assert!(follower.wait().unwrap().success());
    let seen = lab.read("seen");
    let mut lines: Vec<_> = seen.lines().skip(2).collect();
    lines.sort();
    assert_eq!(lines, ["1_0: done", "1_1: done", "1_2: begun", "1_2: done", "1_2: old"]);
}
