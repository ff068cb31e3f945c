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
