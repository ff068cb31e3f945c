//! What one user must not learn of another, or of the lab's rules.

use std::fs;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};
use std::thread;

use rota_tests::people::uid;
use rota_tests::*;
use rustix::process::Uid;

const SECRET: &str = "hunter2";

/// Ann has an ended job 1 and a held job 2. Commands under her uid are then zed's.
fn after_ann_has_left() -> Option<Lab> {
    let lab = Lab::shared(WORKSTATION)?;
    lab.run_as("ann", &format!("run -- echo {SECRET}")).ok();
    lab.write("ann/job.sh", format!("echo {SECRET}\n"));
    lab.submit_as("ann", &format!("--hold job.sh {SECRET}"));
    assert_eq!(lab.run_as("ann", "logs 1").ok().trim(), SECRET);
    // The server has this very file mounted, so it is not replaced.
    fs::write(lab.path("passwd"), lab.read("passwd").replace("ann:", "zed:")).unwrap();
    Some(lab)
}

#[test]
fn a_new_user_with_an_old_uid_is_a_stranger_at_once() {
    let Some(lab) = after_ann_has_left() else { return };
    for line in ["logs 1", "show 1", "show 1 --json", "show 2", "history --json", "queue --json"] {
        let Output { out, err, .. } = lab.run_as("ann", line);
        assert!(!(out + &err).contains(SECRET), "`{line}` tells it");
    }
    for line in ["requeue 1", "release 2"] {
        lab.run_as("ann", line).fails(1, "its owner (ann)");
    }
    assert_eq!(lab.show(lab.submit_as("ann", "-- true"))["user"], "zed");
    assert_eq!(lab.ok("logs 1").trim(), SECRET);
}

#[test]
fn a_new_user_with_an_old_uid_can_open_nothing_of_the_old_jobs_in_the_state_folder() {
    let Some(lab) = after_ann_has_left() else { return };
    let files = Output::of(&mut lab.command_of("find", "home -type f")).ok();
    let mut grep = lab.command_of("grep", &format!("-ls {SECRET} {files}"));
    assert_ne!(Output::of(&mut grep).out, "");
    assert_eq!(Output::of(grep.uid(uid("ann")).gid(uid("ann"))).out, "");
}

fn with_a_hook() -> String {
    format!("{WORKSTATION}\n[notify]\ncommand = ['true', '--token', '{SECRET}']\n")
}

/// Makes `tap` a home whose socket leads to the server as bo, and keeps all that the server says.
fn tap(lab: &Lab) -> Arc<Mutex<Vec<u8>>> {
    fs::create_dir(lab.path("tap")).unwrap();
    let listener = UnixListener::bind(lab.path("tap/rota.sock")).unwrap();
    fs::set_permissions(lab.path("tap/rota.sock"), fs::Permissions::from_mode(0o666)).unwrap();
    let (heard, socket) = (Arc::<Mutex<Vec<u8>>>::default(), lab.path("home/rota.sock"));
    let (kept, bo) = (heard.clone(), Uid::from_raw(uid("bo")));
    thread::spawn(move || {
        rustix::thread::set_thread_res_uid(bo, bo, bo).unwrap();
        for client in listener.incoming() {
            let (client, server) = (client.unwrap(), UnixStream::connect(&socket).unwrap());
            let (client, server, kept) = (Arc::new(client), Arc::new(server), kept.clone());
            let (from, to) = (client.clone(), server.clone());
            thread::spawn(move || (io::copy(&mut &*from, &mut &*to), to.shutdown(Shutdown::Write)));
            thread::spawn(move || {
                let mut piece = [0; 4096];
                while let Ok(length @ 1..) = (&*server).read(&mut piece) {
                    kept.lock().unwrap().extend(&piece[..length]);
                    let _ = (&*client).write_all(&piece[..length]);
                }
                client.shutdown(Shutdown::Write)
            });
        }
    });
    heard
}

#[test]
fn the_server_sends_a_hooks_token_to_admins_alone() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    lab.write("home/rota.toml", with_a_hook());
    lab.ok("config reload");
    lab.run_as("bo", "run --gpus 1 -- true").ok();
    let heard = tap(&lab);
    for (line, code) in [
        ("audit", 0),
        ("account", 0),
        ("export", 1),
        ("sim --history", 0),
        ("sim --history --set scheduler.backfill=none --html page.html", 0),
    ] {
        let output = Output::of(lab.command_as("bo", line).env("ROTA_HOME", lab.path("tap")));
        assert_eq!(output.code, code, "{line}: {}", output.err);
        let heard = std::mem::take(&mut *heard.lock().unwrap());
        assert!(!heard.is_empty());
        assert!(!String::from_utf8_lossy(&heard).contains(SECRET), "`{line}` is sent the token");
    }
    assert!(lab.ok("export").contains(SECRET), "a backup must hold the whole rules");
}

#[test]
fn rules_with_a_hook_are_closed_to_other_users_whose_commands_still_work() {
    let Some(lab) = Lab::shared(&with_a_hook()) else { return };
    let is_open = || {
        let mut cat = lab.command_of("cat", "home/rota.toml");
        Output::of(cat.uid(uid("bo")).gid(uid("bo"))).code == 0
    };
    assert!(!is_open(), "the token can be read after the start");
    for (rules, stays_open) in [(WORKSTATION.into(), true), (with_a_hook(), false)] {
        lab.write("home/rota.toml", rules);
        fs::set_permissions(lab.path("home/rota.toml"), fs::Permissions::from_mode(0o644)).unwrap();
        lab.ok("config reload");
        lab.ok(&format!("account add optics-{stays_open}"));
        assert_eq!(is_open(), stays_open);
    }

    let accept =
        "function slurm_job_submit() return 0 end function slurm_job_modify() return 0 end";
    lab.write("bo/new.lua", accept);
    lab.run_as("bo", "policy try new.lua -- --gpus 1").ok();
    let findings: Vec<Value> =
        serde_json::from_str(&lab.run_as("bo", "doctor --json").out).unwrap();
    assert!(!findings.iter().any(|it| it["check"] == "rules" && it["verdict"] == "fault"));
}
