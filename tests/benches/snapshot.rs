//! What `--snapshot` adds to a submission, beside `git status` on the same project in the same run.
//! The project has 2,000 files and 50 MB, and an ignored folder of data.

use rota_tests::measure::{summary, time_ms};
use rota_tests::{Lab, Output};

const SAMPLES: usize = 100;

fn main() {
    let lab = Lab::workstation();
    for nth in 0..2000 {
        let text = format!("# file {nth:04}\n").repeat(25_000 / 12 + 1);
        lab.write(&format!("project/package{}/module{nth}.py", nth / 20), text);
    }
    lab.write("project/.gitignore", "data/\n");
    lab.write("project/data/set", "");
    let in_project = |mut command: std::process::Command| {
        command.current_dir(lab.path("project")).env("XDG_CACHE_HOME", lab.path("cache"));
        command
    };
    let git = |line: &str| in_project(lab.command_of("git", line));
    let rota = |line: &str| in_project(lab.command(line));
    for line in ["init -q", "add .", "-c user.name=u -c user.email=u@localhost commit -qm first"] {
        Output::of(&mut git(line)).ok();
    }
    // Until its index is a second older than the files, git reads them all for each status.
    std::thread::sleep(std::time::Duration::from_secs(2));
    Output::of(&mut git("status")).ok();

    let snapshot = "submit --hold --snapshot -- true";
    let first = time_ms(&mut rota(snapshot));
    let mut samples = [const { Vec::new() }; 4];
    for nth in 0..SAMPLES {
        samples[0].push(time_ms(&mut git("status")));
        samples[1].push(time_ms(&mut rota("submit --hold -- true")));
        samples[2].push(time_ms(&mut rota(snapshot)));
        lab.write("project/package0/module0.py", format!("# edit {nth}\n"));
        samples[3].push(time_ms(&mut rota(snapshot)));
    }
    let [status, plain, same, edited] = samples.map(|samples| summary(samples).0);
    println!("{:<34}{:>10}{:>32}", "median", "", "x (2 git status + a submit)");
    for (name, time) in [
        ("git status", status),
        ("a plain submit", plain),
        ("--snapshot, the first time", first),
        ("--snapshot, nothing changed", same),
        ("--snapshot, one file edited", edited),
    ] {
        println!("{name:<34}{time:>7.1} ms{:>32.2}", time / (2.0 * status + plain));
    }
}
