//! `rota --help` groups the commands by who needs them.

use std::collections::BTreeSet;

use rota_tests::*;

#[test]
fn every_command_is_listed_once_under_a_heading() {
    let lab = Lab::idle("");
    let help = lab.ok("--help");
    let mut listed = Vec::new();
    for section in help.split("\n\n").filter(|section| !section.starts_with("Options:")) {
        let Some((_heading, rows)) = section.split_once(":\n") else { continue };
        for row in rows.lines() {
            let (name, _description) = row.trim().split_once("  ").expect(row);
            listed.push(name);
        }
    }
    listed.sort();

    // The completions come from the parser itself, and know nothing of groups.
    let completions = lab.ok("completions bash");
    let commands: BTreeSet<&str> = completions
        .lines()
        .filter_map(|line| line.trim().strip_prefix("rota,")?.strip_suffix(')'))
        .collect();
    assert!(commands.contains("submit"), "{completions}");
    assert_eq!(listed, Vec::from_iter(commands));

    assert!(help.contains("\nRunning jobs:\n  run "), "{help}");
    assert_eq!(lab.ok("help"), help);
    assert_eq!(lab.run("").err, help);
}

#[test]
fn another_tools_command_fails_with_the_name_of_ours() {
    let lab = Lab::idle("");
    for (ours, typed) in [
        ("queue", &["ps", "ps -a", "ls", "list", "jobs", "status", "squeue --me"][..]),
        ("show", &["status 12", "info 12"]),
        ("cancel", &["kill 12", "kill -9 12", "rm 12", "stop 12", "scancel 12"]),
        ("logs", &["tail -f 12", "log 12"]),
        ("requeue", &["retry 12"]),
    ] {
        for line in typed {
            lab.run(line).fails(2, &format!("`rota {ours}"));
        }
    }
    lab.run("queu").fails(2, "'queue'");
}

#[test]
fn a_variable_before_the_command_is_pointed_to_env() {
    let lab = Lab::workstation();
    for line in ["run -- X=1 printenv X", "submit -- X=/data/x printenv X", "submit X=1 printenv X"]
    {
        lab.run(line).fails(1, "`env X=...`");
    }
    assert_eq!(lab.ok("run -- env X=1 printenv X"), "1\n");
    lab.install("/bin/true", "X=1");
    lab.ok("run -- ./X=1");
}
