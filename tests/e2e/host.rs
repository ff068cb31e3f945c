//! Rota's place on its machine, as far as that shows without systemd. `tests/guest` has the rest.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use rota_tests::cards::*;
use rota_tests::cluster::{Cluster, STUDENT, own_loopback};
use rota_tests::*;

const DENY: &str = "cards.logins = 'deny'\n";
const OPENABLE: &str = "for n in 0 1 2; do LC_ALL=C dd if=system/dev/nvidia$n count=0 2>&1 \
    | grep -q 'not permitted' || echo $n; done | xargs";

/// A cgroup of the test's own, which a lab with three cards takes for systemd's `user.slice`.
struct UserSlice(PathBuf);

impl UserSlice {
    fn of(lab: &Lab) -> UserSlice {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let top = mounts.lines().find(|line| line.contains(" cgroup2 ")).unwrap().split(' ').nth(1);
        let group = PathBuf::from(top.unwrap()).join(lab.path("").file_name().unwrap());
        fs::create_dir(&group).unwrap();
        fs::create_dir_all(lab.path("system/sys/fs/cgroup")).unwrap();
        symlink(&group, lab.path("system/sys/fs/cgroup/user.slice")).unwrap();
        for minor in 0..3 {
            lab.make_device(&format!("nvidia{minor}"), minor);
        }
        UserSlice(group)
    }

    /// Runs a line of shell in a login of this user's.
    fn run(&self, lab: &Lab, uid: u32, line: &str) -> Output {
        let enter = "echo 0 >$0/cgroup.procs && exec setpriv --reuid=$1 sh -c \"$2\"";
        let mut login = Command::new("sh");
        login.args(["-c", enter]).arg(&self.0).args([&uid.to_string(), line]);
        login.env("ROTA", lab.command("doctor").get_program()).env("ROTA_HOME", lab.path("home"));
        Output::of(login.env("ROTA_SYSTEM_ROOT", lab.path("system")).current_dir(lab.path("")))
    }

    /// The cards that this user can open in a login.
    fn opens(&self, lab: &Lab, uid: u32) -> String {
        self.run(lab, uid, OPENABLE).ok().trim().into()
    }

    #[track_caller]
    fn await_open(&self, lab: &Lab, cards: &str) {
        until(&format!("a login opens [{cards}]"), || self.opens(lab, STUDENT) == cards);
    }
}

impl Drop for UserSlice {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn messages(lab: &Lab) -> Vec<String> {
    let files = fs::read_dir(lab.path("system/run/motd.d")).into_iter().flatten();
    files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect()
}

fn reload(lab: &Lab, config: &str) {
    lab.write("home/rota.toml", config);
    lab.ok("config reload");
}

fn doctor(lab: &Lab, check: &str) -> Option<Value> {
    let output = Output::of(lab.command("doctor --json").envs(lab.server_env.iter().cloned()));
    let findings: Vec<Value> = serde_json::from_str(&output.out).unwrap();
    findings.into_iter().find(|finding| finding["check"] == check)
}

#[test]
fn logins_are_denied_the_cards_until_that_is_turned_off_however_often_the_server_restarts() {
    if !has_cgroups() {
        return;
    }
    let mut lab = Lab::idle_on(&equal_cards(3), DENY, &[]);
    let slice = UserSlice::of(&lab);
    for _ in 0..3 {
        lab.start();
        slice.await_open(&lab, "");
        lab.stop_server();
        assert_eq!(slice.opens(&lab, STUDENT), "");
    }
    lab.start();
    assert_eq!(slice.opens(&lab, 0), "0 1 2");
    assert_eq!(lab.ok(&format!("run --gpus 2 :: {OPENABLE}")), "0 1\n");
    assert!(lab.ok("run --gpus 1 :: echo $ROTA_PODMAN_OPTIONS").contains("--cgroups=disabled"));
    assert!(
        matches!(&messages(&lab)[..], [text] if text.contains("rota shell") && text.contains("rota top"))
    );
    assert!(doctor(&lab, "logins").unwrap()["text"].as_str().unwrap().contains("Docker"));
    for (uid, is_denied) in [(STUDENT, true), (0, false)] {
        let output = slice.run(&lab, uid, "$ROTA doctor --report");
        assert_eq!(output.err.contains("sudo rota doctor --report"), is_denied, "{}", output.err);
        let report: Value = serde_json::from_str(&output.out).unwrap();
        assert_eq!(report["system"]["is_denied_cards"], is_denied);
    }

    reload(&lab, &format!("{DENY}nodes.ws1.exclude_gpus = [1]"));
    slice.await_open(&lab, "1");
    lab.stop_server();
    lab.write("home/rota.toml", "");
    lab.start();
    slice.await_open(&lab, "0 1 2");
    until("the message has gone", || messages(&lab).is_empty());
    assert_eq!(doctor(&lab, "logins"), None);
}

#[test]
fn a_card_is_open_to_logins_while_it_drives_a_display() {
    if !has_cgroups() {
        return;
    }
    let mut lab = Lab::idle_on(&equal_cards(3), DENY, &[]);
    let slice = UserSlice::of(&lab);
    let of_card =
        |bus: u32, file: &str| format!("system/sys/bus/pci/devices/0000:0{bus}:00.0/{file}");
    lab.write(&of_card(1, "boot_vga"), "1\n");
    lab.write(&of_card(2, "drm/card1/card1-DP-1/status"), "disconnected\n");
    lab.write(&of_card(3, "drm/card2/card2-DP-2/status"), "connected\n");
    lab.start();
    slice.await_open(&lab, "2");
    until("the message names it", || messages(&lab).concat().contains("at 0000:03:00.0"));

    lab.write(&of_card(3, "drm/card2/card2-DP-2/status"), "disconnected\n");
    slice.await_open(&lab, "");
    // The first card shows no connectors, as without nvidia-drm's modeset.
    lab.write("system/etc/systemd/system/display-manager.service", "");
    slice.await_open(&lab, "0");
}

#[test]
fn a_node_enforces_the_denial_or_doctor_says_why_not_and_a_removed_node_lifts_it() {
    if !has_cgroups() {
        return;
    }
    let machine = Lab::idle_on(&equal_cards(3), "", &[]);
    let slice = UserSlice::of(&machine);
    let address = format!("{}:7682", own_loopback());
    let config = format!("{DENY}nodes.ws1.simulated = true\ncluster.listen = '{address}'");
    let mut lab = Cluster::of(&address, &config);
    lab.server_env = vec![("ROTA_SYSTEM_ROOT", lab.path("nothing").into())];
    lab.start();
    lab.node_env = [&machine.server_env[..], &[("ROTA_CGROUP", "".into())]].concat();
    lab.join("ws2", "");
    let note = |lab: &Cluster| lab.node("ws2")["enforcement"]["note"].to_string();
    until("the node says so", || {
        note(&lab).contains("logins can still open the cards: ROTA_CGROUP")
    });
    assert_eq!(doctor(&lab, "logins").unwrap()["verdict"], "fault");

    lab.kill_node("ws2");
    lab.node_env.pop();
    lab.start_node("ws2", "");
    slice.await_open(&machine, "");
    until("the note has gone", || !note(&lab).contains("logins"));
    lab.ok("node remove ws2");
    lab.await_exit("ws2");
    assert_eq!(slice.opens(&machine, STUDENT), "0 1 2");
}

#[test]
fn a_denial_that_cannot_work_is_refused_at_the_start_and_at_a_reload() {
    let is_root = rustix::process::geteuid().is_root();
    let why = if is_root { "that takes cgroup v2" } else { "runs as root" };
    let mut lab = Lab::idle_on(ONE_CARD, DENY, &[]);
    Output::of(lab.command("serve").envs(lab.server_env.iter().cloned())).fails(1, why);
    lab.write("home/rota.toml", "cards.logins = 'allow'");
    lab.start();
    lab.write("home/rota.toml", DENY);
    lab.run("config reload").fails(1, why);
    for (value, saying) in [("'denied'", "allow, deny"), ("false", "line 3")] {
        lab.write("home/rota.toml", format!("[cards]\n\nlogins = {value}"));
        lab.run("config check").fails(1, saying);
    }
}

#[test]
fn a_job_that_reserved_no_memory_is_the_first_that_the_kernel_kills() {
    let (lab, own) = (Lab::workstation(), fs::read_to_string("/proc/self/oom_score_adj").unwrap());
    assert_eq!(lab.ok("run :: cat /proc/self/oom_score_adj"), "1000\n");
    assert_eq!(lab.ok("run --mem 100M :: cat /proc/self/oom_score_adj"), own);
    let job = lab.gated("", "gate");
    lab.at_gate("gate");
    assert_eq!(lab.ok(&format!("exec {job} :: cat /proc/self/oom_score_adj")), "1000\n");
}

#[test]
fn the_state_is_locked_against_tmpfiles_while_the_server_or_a_job_runs() {
    let mut lab = Lab::workstation();
    let home = lab.path("home");
    let is_locked = || File::open(&home).unwrap().try_lock().is_err();
    assert!(is_locked());
    lab.gated("", "gate");
    lab.at_gate("gate");
    lab.stop_server();
    assert!(is_locked());
    lab.open("gate");
    until("the lock is free", || !is_locked());
}

#[test]
fn removal_takes_away_what_install_made_but_for_the_rules_and_the_state() {
    let lab = Lab::idle("");
    let files =
        ["usr/local/bin/rota", "etc/systemd/system/rota.service", "etc/rota", "var/lib/rota"];
    let present = || files.map(|file| lab.path("root").join(file).exists());
    lab.ok("install --root root");
    assert!(lab.ok("install --root root --remove --dry-run").contains("Would remove"));
    assert_eq!(present(), [true; 4]);
    lab.ok("install --root root --remove");
    assert_eq!(present(), [false, false, true, true]);
    lab.write("root/usr/lib/systemd/system/rota.service", "");
    lab.run("install --root root --remove").fails(1, "apt remove rota");
}
