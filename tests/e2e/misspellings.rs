//! `config check` warns of names that are valid and mean nothing here.

use std::os::unix::fs::PermissionsExt;

use rota_tests::cluster::Cluster;
use rota_tests::*;

/// What it says on standard error, of rules that it finds valid.
#[track_caller]
fn warnings(lab: &Lab, rules: &str) -> String {
    lab.write("home/rota.toml", rules);
    let Output { code, out, err } = lab.run("config check");
    assert!(code == 0 && out.contains("is valid"), "{rules}\n{out}{err}");
    err
}

#[test]
fn config_check_warns_of_a_user_that_the_machine_lacks() {
    let lab = Lab::workstation();
    for setting in [
        "[cluster]\nadmins = ['NAME']",
        "[accounts.optics]\nusers = ['NAME']",
        "[accounts.optics]\ncoordinators = ['NAME']",
        "users = ['NAME']",
        "desk = { user = 'NAME', hours = 'Mon-Fri 09:00-18:00' }",
        "speaks_for = ['NAME']",
    ] {
        let with =
            |name| warnings(&lab, &format!("{WORKSTATION}{}", setting.replace("NAME", name)));
        assert!(with("nobody-here").contains("nobody-here"), "no warning for {setting}");
        assert_eq!(with("root"), "", "{setting}");
    }
    assert_eq!(warnings(&lab, &format!("{WORKSTATION}speaks_for = 'everyone'")), "");
}

#[test]
fn config_check_warns_of_a_node_that_the_server_has_never_seen() {
    let mut lab = Cluster::with(2, "");
    lab.kill_node("ws2");
    lab.ok("drain --down ws2");
    let rules = lab.read("home/rota.toml");
    assert_eq!(warnings(&lab, &rules), "");
    let misspelt = format!("nodes.wss3.users = ['root']\n{rules}");
    // A reload makes the name known to the server, but brings no such machine.
    for _ in 0..2 {
        let said = warnings(&lab, &misspelt);
        assert!(said.contains("wss3"), "no warning: {said}");
        lab.ok("config reload");
    }
}

#[test]
fn config_check_warns_of_a_hook_that_does_not_exist() {
    let lab = Lab::workstation();
    let with =
        |command: &str| warnings(&lab, &format!("{WORKSTATION}[notify]\ncommand = {command}"));
    let path = lab.path("home/tell");
    let commands = [format!("['{}', '--chat']", path.display()), "['./tell']".into()];
    for command in &commands {
        assert!(with(command).contains("tell"), "no warning for {command}");
    }
    assert!(with("['no-such-program']").contains("no-such-program"));

    lab.write("home/tell", "#!/bin/sh\n");
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    for command in [&commands[0], &commands[1], "['cat']", "'umask 077; cat >> events'"] {
        assert_eq!(with(command), "", "{command}");
    }
}
