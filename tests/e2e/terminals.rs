//! `rota shell` and `rota attach`, in real tmux.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rota_tests::cluster::{Cluster, STUDENT};
use rota_tests::*;
use rustix::process::Signal;

/// A terminal with a shell in it. Dropping it closes the terminal.
struct Window<'a> {
    lab: &'a Lab,
    socket: String,
}

impl Window<'_> {
    /// `home` is `home` on the server's host, and else the node's name.
    fn open<'a>(lab: &'a Lab, name: &str, home: &str, (columns, rows): (u32, u32)) -> Window<'a> {
        let window = Window { lab, socket: format!("{name}.tmux") };
        lab.write(".bashrc", "PS1='${ROTA_JOB_ID:-outside}> '; HISTFILE=\n");
        let mut tmux = window.tmux(&format!("-f /dev/null new -d -x {columns} -y {rows} bash"));
        tmux.env("HOME", lab.path("")).env("SHELL", "/bin/bash").env("ROTA_HOME", lab.path(home));
        // A node never speaks for root.
        if lab.path("ws2").exists() && rustix::process::geteuid().is_root() {
            tmux.uid(STUDENT).gid(STUDENT).env("ROTA", lab.path("rota"));
        }
        Output::of(tmux.env_remove("TMUX")).ok();
        window.expect("outside>");
        window
    }

    fn tmux(&self, line: &str) -> Command {
        self.lab.command_of("tmux", &format!("-S {} {line}", self.socket))
    }

    fn press(&self, keys: &str) {
        Output::of(&mut self.tmux(&format!("send-keys {keys}"))).ok();
    }

    fn enter(&self, line: &str) {
        Output::of(self.tmux("send-keys -l").arg(format!("{line}\r"))).ok();
    }

    fn screen(&self) -> String {
        Output::of(&mut self.tmux("capture-pane -p -J")).ok()
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        until(&format!("the screen shows `{text}`"), || self.screen().contains(text));
    }

    fn flags(&self, format: &str) -> String {
        Output::of(self.tmux("display -p").arg(format)).ok().trim().into()
    }

    /// Types a command of Rota's, and returns its process id.
    fn start(&self, line: &str) -> u32 {
        let file = format!("{}.pid", self.socket);
        let _ = std::fs::remove_file(self.lab.path(&file));
        self.enter(&format!("sh -c 'echo $$ > {file}; exec $ROTA {line}'"));
        self.lab.await_line(&file).parse().unwrap()
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}:\n{}", self.socket, self.screen());
        }
        let _ = self.tmux("kill-server").output();
    }
}

const SIZE: (u32, u32) = (120, 30);

fn has_tmux() -> bool {
    has(Command::new("tmux").arg("-V").output().is_ok(), "tmux")
}

#[track_caller]
fn await_detached(lab: &Lab, job: u64, is_detached: bool) {
    until("the server knows of the client", || lab.show(job)["detached"] == is_detached);
}

fn close_and_rejoin(lab: &Lab, options: &str, second_home: &str) {
    let first = Window::open(lab, "first", "home", SIZE);
    first.start(&format!("shell --gpus 1 {options}"));
    first.expect("Ctrl-] then d detaches");
    first.expect("1>");
    first.enter(&format!("sh -c '{}' &", lab.gate("training")));
    let training = lab.at_gate("training");
    // The terminal's answer to the query is read here, and must not be typed a second time.
    first.enter(r"seq 300000; printf '\e[6n'; read -sd R; echo epoch $((6 * 7))");
    first.expect("epoch 42");
    drop(first);
    await_detached(lab, 1, true);
    assert!(lab.ok("queue").contains("(detached)") && lab.ok("show 1").contains("rota attach 1"));

    let second = Window::open(lab, "second", second_home, (90, 20));
    let client = second.start("attach");
    second.expect("300000\nepoch 42\n1>");
    second.enter("stty size");
    second.expect("1> stty size\n20 90");
    await_detached(lab, 1, false);
    signal(client, Signal::KILL);
    await_detached(lab, 1, true);
    assert!(is_alive(training));

    let third = Window::open(lab, "third", "home", SIZE);
    third.enter("$ROTA attach bash; echo status $?");
    third.expect("20 90");
    third.enter("kill %1; exit 7");
    third.expect("status 7");
}

#[test]
fn a_shell_outlives_its_terminal_and_is_redrawn_in_the_next() {
    if has_tmux() {
        close_and_rejoin(&Lab::workstation(), "", "home");
    }
}

#[test]
fn a_shell_on_another_node_is_rejoined_from_either_machine() {
    if has_tmux() {
        let cluster = Cluster::with(2, "");
        cluster.let_speak_for_everyone("ws2");
        close_and_rejoin(&cluster, "--nodelist ws2", "ws2");
    }
}

#[test]
fn a_full_screen_programs_modes_leave_with_it_and_come_back_however_old_they_are() {
    if !has_tmux() {
        return;
    }
    const MODES: &str = "#{alternate_on}#{mouse_any_flag}#{keypad_cursor_flag}#{cursor_flag}";
    let lab = Lab::workstation();
    let program = r#"printf '\033[?1049h\033[?1000h\033[?1h\033[?25l'; seq 200000
        draw() { printf '\033[H\033[2Jsize %s' "$(stty size)"; }
        trap draw WINCH; draw; while :; do sleep 0.05; done"#;
    lab.write("program.sh", program);
    let first = Window::open(&lab, "first", "home", SIZE);
    first.enter("$ROTA run --pty -- sh program.sh; echo status $?");
    first.expect("size 30 120");
    assert_eq!(first.flags(MODES), "1110");
    first.press("C-] d");
    first.expect("status 0");
    assert_eq!(first.flags(MODES), "0001");

    let second = Window::open(&lab, "second", "home", (70, 15));
    second.start("attach 1");
    second.expect("size 15 70");
    assert_eq!(second.flags(MODES), "1110");
    lab.ok("cancel 1");
    second.expect("cancelled");
    assert_eq!(second.flags(MODES), "0001");
}

#[test]
fn a_second_attach_takes_the_terminal_from_a_client_that_hangs() {
    if !has_tmux() {
        return;
    }
    let lab = Lab::workstation();
    let first = Window::open(&lab, "first", "home", SIZE);
    // With `exec`, no shell takes the terminal back from the stopped client.
    first.enter(r#"exec sh -c '$ROTA shell </dev/tty & echo $! > client; wait; read _'"#);
    first.expect("1>");
    let client = lab.await_line("client").parse().unwrap();
    signal(client, Signal::STOP);
    let second = Window::open(&lab, "second", "home", SIZE);
    second.start("attach");
    second.expect("1>");
    second.enter("cat -v");
    second.press("C-] x C-] Enter");
    second.expect("^]x^]\n^]x^]");
    signal(client, Signal::CONT);
    first.expect("attached from another terminal");
    until("the first client has ended", || !is_alive(client));
    assert_eq!(lab.show(1)["detached"], false);
}

#[test]
fn a_job_that_nobody_waits_for_keeps_its_place_and_starts_only_for_an_attach() {
    if !has_tmux() {
        return;
    }
    let lab = Lab::workstation();
    lab.gated("--gpus 4", "first");
    let window = Window::open(&lab, "window", "home", SIZE);
    let client = window.start("shell --gpus 4");
    window.expect("job 2 is waiting");
    let mut onlooker =
        lab.command("logs -f 2").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let (third, fourth) = (lab.gated("--gpus 4", "third"), lab.gated("--gpus 4", "fourth"));
    signal(client, Signal::KILL);
    await_detached(&lab, 2, true);
    assert!(lab.ok("why 2").contains("nobody waits for it"));
    lab.open("first");
    lab.await_state(third, "running");

    window.start("attach");
    await_detached(&lab, 2, false);
    lab.open("third");
    window.expect("2>");
    assert_eq!(lab.show(fourth)["state"], "pending");

    // A job that goes back to the queue while it is detached stays there.
    window.press("C-] d");
    await_detached(&lab, 2, true);
    lab.ok("requeue 2");
    lab.await_state(fourth, "running");
    lab.open("fourth");
    lab.await_state(fourth, "completed");
    assert_eq!(lab.show(2)["state"], "pending");
    lab.ok("cancel 2");
    onlooker.wait().unwrap();
}

#[test]
fn a_restart_keeps_the_turn_of_a_client_that_returns_and_starts_nothing_for_one_that_died() {
    let mut lab = Lab::workstation();
    lab.gated("--gpus 4", "first");
    let mut clients = ["dead", "alive"].map(|gate| {
        let line = format!("run --pty --gpus 4 --name {gate} :: {}", lab.gate(gate));
        let client =
            lab.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        until("it is queued", || lab.run(&format!("show {gate}")).code == 0);
        client
    });
    let last = lab.gated("--gpus 4", "last");
    let first = lab.at_gate("first");
    lab.kill_server();
    clients[0].kill().unwrap();
    lab.open("first");
    until("the cards are free", || !is_alive(first));
    lab.start();
    lab.at_gate("alive");
    assert_eq!((&lab.show(2)["runs"], &lab.show(2)["detached"]), (&json!([]), &json!(true)));
    assert_eq!(lab.show(last)["state"], "pending");
    lab.open("alive");
    assert_eq!(clients.map(|mut client| client.wait().unwrap().success()), [false, true]);
}

#[test]
fn a_waiting_job_is_detached_while_its_clients_node_is_away() {
    let mut cluster = Cluster::with(2, "");
    let line = "run --pty --hold --nodelist ws2 -- true";
    let mut client =
        cluster.user_on("ws2", line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    until("it is queued", || cluster.run("show 1").code == 0);
    cluster.kill_node("ws2");
    await_detached(&cluster, 1, true);
    cluster.ok("release 1");
    cluster.start_node("ws2", "");
    assert!(client.wait().unwrap().success());
}

#[test]
fn only_a_job_that_holds_cards_and_is_detached_and_unused_is_released() {
    let lab = Lab::with(&format!(
        "cards.detached = '3s'\n{}",
        WORKSTATION.replace("count = 2", "count = 4")
    ));
    let start = |name: &str, options: &str, script: &str| {
        let line = format!("run --pty --name {name} {options} :: echo > {name}; {script}");
        let client =
            lab.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        lab.await_line(name);
        client
    };
    let mut attached = start("attached", "--gpus 1", "sleep 600");
    let mut clients = vec![
        start("cardless", "", "sleep 600"),
        start("computes", "--gpus 1", "while :; do :; done"),
        start("prints", "--gpus 1", "while sleep 0.5; do echo; done"),
        start("entered", "--gpus 1", "sleep 600"),
    ];
    let mut step = lab
        .command("exec 5 :: echo > step; sleep 600")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    lab.await_line("step");
    clients.push(start("idle", "--gpus 1", "sleep 600"));
    for client in &mut clients {
        client.kill().and_then(|()| client.wait()).unwrap();
    }
    let released = lab.await_state(6, "cancelled");
    assert_eq!(released["reason"], "idle");
    assert!(released["note"].as_str().unwrap().contains("detached"), "{released}");
    assert!(lab.run("history").err.contains("job 6: it was released"));
    lab.run("attach 6").fails(1, "it was released");

    assert_eq!(lab.show(5)["state"], "running");
    step.kill().and_then(|()| step.wait()).unwrap();
    lab.await_state(5, "cancelled");
    assert_eq!(lab.list("queue").iter().filter(|job| job["state"] == "running").count(), 4);
    lab.ok("cancel 1");
    attached.wait().unwrap();
}

#[test]
fn attach_says_why_it_cannot_and_what_to_do() {
    let lab = Lab::workstation();
    lab.run("attach").fails(1, "`rota shell` starts one");
    lab.run("attach nothing").fails(1, "no job named");
    lab.gated("--name batch", "gate");
    lab.run("attach").fails(1, "`rota shell` starts one");
    lab.run("attach batch").fails(1, "rota exec 1 --pty");
    lab.run("shell --array 1-2").fails(2, "one job");
    assert!(lab.run("run --pty :: $ROTA attach").out.contains("runs inside job 2"));
    lab.run("attach 2").fails(1, "has ended as failed");
}

#[test]
fn neither_another_user_nor_an_admin_may_attach() {
    let Some(lab) = Lab::shared(&format!("cluster.admins = ['cora']\n{WORKSTATION}")) else {
        return;
    };
    let line = "run --pty :: echo > started; sleep 600";
    let mut client =
        lab.command_as("ann", line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    lab.await_line("ann/started");
    for user in ["bo", "cora"] {
        lab.run_as(user, "attach 1").fails(1, "only its owner (ann)");
    }
    lab.run("attach 1").fails(1, "only its owner (ann)");
    client.kill().and_then(|()| client.wait()).unwrap();
    await_detached(&lab, 1, true);
    let mut owner = lab
        .command_as("ann", "attach 1")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    await_detached(&lab, 1, false);
    lab.ok("cancel 1");
    owner.wait().unwrap();
}

#[test]
fn exec_takes_a_name_and_commands_that_take_only_ids_show_the_way() {
    let lab = Lab::workstation();
    lab.gated("--name debug", "running");
    lab.at_gate("running");
    lab.gated("--name debug --hold", "held");
    assert_eq!(lab.ok("exec debug -- printenv ROTA_JOB_ID"), "1\n");
    for line in ["cancel debug", "history debug", "signal USR1 debug"] {
        lab.run(line).fails(2, "`--name debug`");
    }
    for line in ["update debug --time 1h", "wait debug"] {
        lab.run(line).fails(2, "`rota queue`");
    }
}

#[test]
fn work_that_a_shell_leaves_behind_is_reported_in_a_terminals_terms() {
    let lab = Lab::workstation();
    let output = lab.run("run --pty :: trap '' HUP; sleep 600 & sleep 600 &");
    assert!(
        output.err.contains("which were killed; to leave work running, detach"),
        "{}",
        output.err
    );
    assert!(output.err.ends_with("\r\n"), "{:?}", output.err);
}

#[test]
fn a_shell_in_an_image_is_listed_as_the_shell() {
    let lab = Lab::workstation();
    let mut command = lab.command("shell --hold --image pytorch/pytorch:2.5");
    let mut client = command
        .env("SHELL", "/bin/bash")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    until("it is queued", || lab.run("show 1").code == 0);
    assert_eq!(lab.show(1)["name"], "bash");
    assert!(!lab.ok("queue").contains("exec"));
    lab.ok("cancel 1");
    client.wait().unwrap();
}

#[test]
fn a_dry_run_checks_the_image() {
    let lab = Lab::workstation();
    crate::slurm::sh(&lab, "sbatch --test-only --container-image ./nope.sif --wrap true")
        .fails(1, "nope.sif");
}
