use std::fs::File;
use std::io::{Read, Write};

use rota_tests::*;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

#[test]
fn run_passes_its_input_on() {
    let lab = Lab::workstation();
    lab.write("input", "line\n".repeat(100_000));
    let input = File::open(lab.path("input")).unwrap();
    assert_eq!(Output::of(lab.command("run -- wc -l").stdin(input)).ok(), "100000\n");
}

#[test]
fn run_says_why_it_waits() {
    let lab = Lab::workstation();
    lab.gated("--gpus 4 --time 1h", "gate");
    let errors = File::create(lab.path("errors")).unwrap();
    let mut client = lab.command("run --gpus 1 -- true").stderr(errors).spawn().unwrap();
    let said = lab.await_line("errors");
    assert!(
        said.contains("job 2 is waiting (resources), estimated start") && said.contains("job 1 ("),
        "{said}"
    );
    lab.open("gate");
    assert!(client.wait().unwrap().success());
}

#[test]
fn pty_gives_a_terminal_of_the_users_size_and_restores_theirs() {
    let lab = Lab::workstation();
    let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&ours).unwrap();
    tcsetwinsize(&ours, Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let theirs = File::options()
        .read(true)
        .write(true)
        .open(ptsname(&ours, []).unwrap().to_str().unwrap())
        .unwrap();
    let mut command =
        lab.command("run --pty :: stty size < /dev/tty; read word; echo got $word; exit 4");
    let mut client = command.stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap();
    drop(command);
    let is_cooked = || tcgetattr(&ours).unwrap().local_modes.contains(LocalModes::ICANON);
    until("the terminal is raw", || !is_cooked());
    let mut terminal = File::from(ours.try_clone().unwrap());
    terminal.write_all(b"hello\r").unwrap();
    assert_eq!(client.wait().unwrap().code(), Some(4));
    assert!(is_cooked());
    let mut screen = Vec::new();
    // A terminal whose other end has closed gives an error, not an end of file.
    terminal.read_to_end(&mut screen).unwrap_err();
    let screen = String::from_utf8(screen).unwrap();
    assert!(screen.contains("31 97") && screen.contains("got hello"), "{screen}");
}

#[test]
fn a_step_runs_on_the_jobs_cards_with_its_own_output_and_status() {
    let lab = Lab::workstation();
    let job = lab.gated("--vram 24G", "gate");
    let step = lab.run(&format!(
        "exec {job} :: echo $ROTA_JOB_ID $CUDA_VISIBLE_DEVICES; echo oops >&2; exit 3"
    ));
    assert_eq!((step.code, &*step.out, &*step.err), (3, "1 2\n", "oops\n"));
    assert!(lab.ok(&format!("exec {job} --pty -- tty")).contains("/dev/pts/"));
    lab.run(&format!("exec {job} -- no-such-program")).fails(127, "not found");
    assert_eq!((&lab.show(job)["state"], &*lab.read("rota-1.out")), (&json!("running"), ""));
}

#[test]
fn a_step_ends_with_its_job() {
    let lab = Lab::workstation();
    let job = lab.gated("--cpus 1", "gate");
    let mut client = lab.command(&format!("exec {job} :: {}", lab.gate("step"))).spawn().unwrap();
    let step = lab.at_gate("step");
    lab.open("gate");
    assert!(!client.wait().unwrap().success());
    lab.ok(&format!("wait {job}"));
    assert!(!is_alive(step));
    lab.run(&format!("exec {job} -- true")).fails(1, "only a running job");
}
