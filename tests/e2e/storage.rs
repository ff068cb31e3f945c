use std::fs;
use std::process::Command;

use rota_tests::*;

struct Mounted(std::path::PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn field_case_34_a_full_disk_refuses_new_jobs_and_loses_none() {
    if !has_root() {
        return;
    }
    let mut lab = Lab::idle("");
    Output::of(&mut lab.command_of("mount", "-t tmpfs -o size=32m tmpfs home")).ok();
    let _mounted = Mounted(lab.path("home"));
    lab.write("home/rota.toml", WORKSTATION);
    lab.start();
    let running = lab.submit(&format!("--gpus 4 :: {}; exit 7", lab.gate("gate")));
    let waiting = lab.submit("--gpus 1 -- true");
    lab.at_gate("gate");

    fs::write(lab.path("home/filler"), vec![1; 64 << 20]).unwrap_err();
    lab.run("submit -- true").fails(1, "is full");
    lab.open("gate");
    assert_eq!(lab.await_state(running, "failed")["exit_code"], 7);
    lab.kill_server();
    lab.start();
    assert!(lab.json(&format!("why {waiting}"))["text"].as_str().unwrap().contains("is full"));

    fs::remove_file(lab.path("home/filler")).unwrap();
    lab.ok(&format!("wait {waiting}"));
    assert_eq!(lab.submit("-- true"), waiting + 1);
}

#[test]
fn field_case_34_a_damaged_database_is_named_and_never_taken_for_a_new_one() {
    let damages: [fn(Vec<u8>) -> Vec<u8>; 3] =
        [|_| Vec::new(), |bytes| vec![0xff; bytes.len()], |bytes| bytes[..200].into()];
    for damage in damages {
        let mut lab = Lab::workstation();
        lab.submit("--hold -- true");
        lab.kill_server();
        lab.write("home/state/db/db", damage(fs::read(lab.path("home/state/db/db")).unwrap()));
        lab.run("serve").fails(1, "is damaged");
        lab.write("home/state/last-commit", "");
        lab.run("serve").fails(1, "is damaged");
        fs::rename(lab.path("home/state"), lab.path("aside")).unwrap();
        lab.start();
    }
}

#[test]
fn a_damaged_journal_is_noticed_and_what_is_left_can_be_used() {
    let damages: [fn(Vec<u8>) -> Vec<u8>; 3] = [
        |_| Vec::new(),
        |bytes| bytes[..20].into(),
        |bytes| [&bytes[..9], &[!bytes[9]], &bytes[10..]].concat(),
    ];
    for damage in damages {
        let mut lab = Lab::workstation();
        lab.submit("--hold -- true");
        lab.kill_server();
        let journal = "home/state/db/journal";
        lab.write(journal, damage(fs::read(lab.path(journal)).unwrap()));
        lab.run("serve").fails(1, "to go on with what is left");
        fs::remove_file(lab.path("home/state/last-commit")).unwrap();
        lab.start();
        assert_eq!(lab.ok("run -- echo again"), "again\n");
    }
}

#[test]
fn field_case_34_empty_lesser_files_do_not_stop_the_server() {
    let mut lab = Lab::workstation();
    let job = lab.submit("--hold -- true");
    lab.kill_server();
    for name in ["last-commit", "ballast", "runs/9.0.end", "db/conf"] {
        lab.write(&format!("home/state/{name}"), "");
    }
    lab.start();
    assert_eq!(lab.show(job)["reason"], "held");
}

#[test]
fn a_large_script_and_environment_come_back_whole_after_a_kill() {
    let mut lab = Lab::workstation();
    let data: String = (0..100_000).map(|n| format!("{n}\n")).collect();
    lab.write("big.sh", format!("cat <<END\n{data}END\necho ${{#BIG}}\n"));
    Output::of(lab.command("submit --hold big.sh").env("BIG", "x".repeat(100_000))).ok();
    lab.kill_server();
    lab.start();
    lab.ok("release 1");
    assert_eq!(lab.ok("logs -f 1"), data + "100000\n");
}

#[test]
fn retention_forgets_old_jobs_and_keeps_what_others_need() {
    let lab = Lab::workstation();
    lab.ok("run -- echo old");
    let array = lab.submit("--hold --array 0-1 :: echo ran >ran");
    lab.ok(&format!("cancel {array}_0"));
    lab.write("home/rota.toml", format!("{WORKSTATION}\n[retention]\nhistory = \"0s\""));
    lab.ok("config reload");
    until("job 1 is forgotten", || lab.run("show 1").code == 1);
    until("its output is gone", || !lab.path("home/state/output/1").exists());
    assert_eq!(lab.show(format!("{array}_0"))["state"], "cancelled");
    lab.ok(&format!("release {array}"));
    // Its record may be forgotten as soon as it ends.
    assert_eq!(lab.await_line("ran"), "ran");
}
