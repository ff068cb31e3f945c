//! `rota port`, `rota jupyter` and `rota kernel`. The services in the tests of `rota port` are the
//! test's own threads, since its nodes share one loopback.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread;

use rota_tests::cluster::Cluster;
use rota_tests::*;
use rustix::process::Signal;

const NODES: [&str; 2] = ["ws1", "ws2"];

/// A command that lasts, with its output in `NAME.out` and `NAME.err`.
struct Lasting(Child);

impl Lasting {
    fn start(lab: &Lab, mut command: Command, name: &str) -> Lasting {
        let file = |kind| File::create(lab.path(&format!("{name}.{kind}"))).unwrap();
        Lasting(command.stdout(file("out")).stderr(file("err")).spawn().unwrap())
    }

    fn await_exit(&mut self) -> Option<i32> {
        until("the command ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }

    fn end_by(&mut self, which: Signal) -> Option<i32> {
        signal(self.0.id(), which);
        self.await_exit()
    }
}

impl Drop for Lasting {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn await_note(lab: &Lab, name: &str, note: &str) {
    until(&format!("{name} says `{note}`"), || lab.read(&format!("{name}.err")).contains(note));
}

/// Starts `rota port`, and gives the address that it prints.
fn forward(lab: &Lab, arguments: &str) -> (Lasting, String) {
    let command = Lasting::start(lab, lab.command(&format!("port {arguments}")), "port");
    (command, lab.await_line("port.out"))
}

/// Serves each connection on a thread of its own, and gives the port.
fn serve(address: &str, service: fn(TcpStream)) -> u16 {
    let listener = TcpListener::bind(address).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming() {
            thread::spawn(move || service(stream.unwrap()));
        }
    });
    port
}

/// Answers only once its client has closed its half.
fn reverse(mut stream: TcpStream) {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes.reverse();
    let _ = stream.write_all(&bytes);
}

fn echo(stream: TcpStream) {
    let _ = std::io::copy(&mut &stream, &mut &stream);
}

/// Empty if the connection is turned away.
fn ask(address: &str, question: &[u8]) -> Vec<u8> {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut answer = Vec::new();
    let sent = stream.write_all(question).and_then(|()| stream.shutdown(Shutdown::Write));
    let _ = sent.and_then(|()| stream.read_to_end(&mut answer));
    answer
}

fn assert_echoes(mut stream: &TcpStream, byte: u8) {
    let mut answer = [0];
    stream.write_all(&[byte]).and_then(|()| stream.read_exact(&mut answer)).unwrap();
    assert_eq!(answer, [byte]);
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn a_port_carries_many_connections_at_once_until_the_job_ends() {
    let lab = Cluster::with(2, "");
    // An upgrade has deleted the program that ws2 runs.
    fs::remove_file(lab.path("rota")).unwrap();
    for node in NODES {
        lab.gated(&format!("-w {node} --name web"), "work");
        let (mut command, address) =
            forward(&lab, &format!("web {} 0", serve("127.0.0.1:0", echo)));
        let streams: Vec<_> = (0..30).map(|_| TcpStream::connect(&address).unwrap()).collect();
        for round in 0..3 {
            for (nth, stream) in (0..).zip(&streams) {
                assert_echoes(stream, nth + round);
            }
        }
        lab.open("work");
        assert_eq!(command.await_exit(), Some(0));
        await_note(&lab, "port", "ended as completed");
    }
}

#[test]
fn either_side_of_a_port_may_close_its_half_first() {
    let lab = Cluster::with(2, "");
    let bytes: Vec<u8> = (0..1_000_000_u32).map(|nth| (nth % 251) as u8).collect();
    for node in NODES {
        let job = lab.gated(&format!("-w {node}"), "work");
        let (_command, address) =
            forward(&lab, &format!("{job} {} 0", serve("127.0.0.1:0", reverse)));
        assert!(ask(&address, &bytes).iter().rev().eq(&bytes));

        let service = TcpListener::bind("127.0.0.1:0").unwrap();
        let (_command, address) =
            forward(&lab, &format!("{job} {} 0", service.local_addr().unwrap().port()));
        let mut client = TcpStream::connect(address).unwrap();
        let (mut served, _) = service.accept().unwrap();
        served.write_all(b"hello").and_then(|()| served.shutdown(Shutdown::Write)).unwrap();
        assert_eq!(std::io::read_to_string(&client).unwrap(), "hello");
        client.write_all(b"late").and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        assert_eq!(std::io::read_to_string(&served).unwrap(), "late");
    }
}

#[test]
fn a_port_waits_for_its_job_and_then_for_its_service() {
    let lab = Lab::workstation();
    let (job, port) = (lab.gated("--hold", "work"), free_port());
    let mut command = Lasting::start(&lab, lab.command(&format!("port {job} {port} 0")), "port");
    await_note(&lab, "port", "job 1 is waiting");
    lab.ok("release 1");
    let address = lab.await_line("port.out");
    assert_eq!(ask(&address, b"abc"), b"");
    await_note(&lab, "port", &format!("nothing listens on port {port} yet"));
    serve(&format!("127.0.0.1:{port}"), reverse);
    assert_eq!(ask(&address, b"abc"), b"cba");
    assert_eq!(command.end_by(Signal::INT), Some(130));
    assert_eq!(lab.show(job)["state"], "running");
}

#[test]
fn a_port_works_over_ipv6_at_both_ends() {
    if !has(TcpListener::bind("[::1]:0").is_ok(), "IPv6") {
        return;
    }
    let lab = Lab::workstation();
    let job = lab.gated("", "work");
    let (_command, address) = forward(&lab, &format!("{job} {} 0", serve("[::1]:0", reverse)));
    for host in ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"] {
        assert_eq!(ask(&address.replace("127.0.0.1", host), b"abc"), b"cba", "{host}");
    }
}

#[test]
fn a_restart_of_the_server_resets_a_connection_and_new_ones_work() {
    let mut lab = Cluster::with(2, "");
    let job = lab.gated("-w ws2", "work");
    let (_command, address) = forward(&lab, &format!("{job} {} 0", serve("127.0.0.1:0", echo)));
    let mut stream = TcpStream::connect(&address).unwrap();
    assert_echoes(&stream, 1);
    lab.kill_server();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    lab.start();
    until("the port works again", || ask(&address, b"abc") == b"abc");
}

#[test]
fn a_port_is_never_forwarded_to_itself() {
    let lab = Cluster::with(2, "");
    let (job, port) = (lab.gated("-w ws1", "here"), free_port());
    let (_command, address) = forward(&lab, &format!("{job} {port}"));
    await_note(&lab, "port", "needs no forwarding");
    assert_eq!(serve(&address, echo), port);

    let job = lab.gated("-w ws2", "there");
    let (_command, address) = forward(&lab, &format!("{job} {}", free_port()));
    assert_eq!(ask(&address, b"abc"), b"");
    await_note(&lab, "port", "give another LOCAL");
}

#[test]
fn bad_input_names_its_cause_and_holds_no_card() {
    let lab = Lab::workstation();
    let (job, taken) = (lab.gated("", "work"), serve("127.0.0.1:0", echo));
    lab.run(&format!("port {job} 6006 {taken}")).fails(1, &format!("port {taken} is taken"));
    lab.run("port 1 0").fails(2, "0 is not in 1..");
    lab.run("port nosuch 6006").fails(1, "no job named");
    lab.run(&format!("jupyter --gpus 1 --port {taken}")).fails(1, "is taken");
    lab.run("jupyter --attach 1").fails(1, "did not start job 1");
    lab.run("jupyter --attach 1 --gpus 1").fails(2, "takes no job options");
    lab.run("jupyter --attach").fails(1, "`rota jupyter --gpus 1` starts one");
    lab.run("kernel python3 --gpus 1").fails(2, "would hide this one");
    lab.run("kernel list").fails(2, "`jupyter kernelspec list`");
    lab.run("kernel remove big").fails(2, "`jupyter kernelspec remove big`");
    lab.run("kernel big small").fails(2, "leave out `small`");
    lab.run("kernel ../big").fails(2, "letters, digits");
    let without = |line| Output::of(lab.command(line).env("PATH", lab.path("bin")));
    without("jupyter --gpus 1").fails(1, "pip install jupyterlab");
    without("kernel big --gpus 1").fails(1, "pip install ipykernel");
    lab.open("work");
    lab.await_state(job, "completed");
    lab.run("port 1 6006").fails(1, "job 1 has ended as completed");
    assert_eq!((lab.list("queue").len(), lab.list("history").len()), (0, 1));
}

#[test]
fn other_users_and_admins_get_neither_into_the_job_nor_through_its_port() {
    let Some(lab) = Lab::shared(&format!("cluster.admins = ['cora']\n{WORKSTATION}")) else {
        return;
    };
    let job = lab.submit_as("ann", "-- sleep 600");
    let line = format!("port {job} {} 0", serve("127.0.0.1:0", echo));
    for user in ["bo", "cora"] {
        lab.run_as(user, &line).fails(1, "may enter");
    }
    for line in [&line, "jupyter --attach 1"] {
        lab.run(line).fails(1, "only its owner (ann) may enter");
    }
    let _command = Lasting::start(&lab, lab.command_as("ann", &line), "port");
    let address = lab.await_line("port.out").replace(':', "/");
    let answer_to = |user| {
        let script = format!("exec 3<>/dev/tcp/{address}; echo hello >&3; head -n 1 <&3");
        Output::of(Command::new("bash").args(["-c", &script]).uid(people::uid(user))).out
    };
    assert_eq!([answer_to("ann"), answer_to("bo")], ["hello\n", ""]);
    await_note(&lab, "port", "this port is only for you");
}

#[test]
fn a_port_does_not_start_a_detached_job() {
    let lab = Lab::workstation();
    let mut shell = Lasting::start(&lab, lab.command("run --pty --hold -- sleep 600"), "shell");
    await_note(&lab, "shell", "job 1 is waiting");
    shell.end_by(Signal::KILL);
    until("it is detached", || lab.show(1)["detached"] == true);
    lab.ok("release 1");
    let _port = Lasting::start(&lab, lab.command("port 1 6006 0"), "port");
    await_note(&lab, "port", "nobody waits for it");
    assert_eq!(lab.show(1)["runs"], json!([]));
}

#[test]
fn a_detached_jupyter_is_found_whatever_its_name_and_shows_no_internals() {
    let lab = Lab::workstation();
    lab.write("bin/jupyter-lab", "#!/bin/sh\n");
    fs::set_permissions(lab.path("bin/jupyter-lab"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = lab.command("jupyter --port 0 --hold --name mine");
    command.env("PATH", lab.path("bin"));
    let mut first = Lasting::start(&lab, command, "first");
    await_note(&lab, "first", "job 1 is waiting");
    first.end_by(Signal::KILL);
    until("it is detached", || lab.show(1)["detached"] == true);
    lab.gated("--name jupyter", "other");

    assert!(!lab.ok("queue").contains("/tmp/rota-jupyter"));
    assert!(lab.ok("show 1").contains("`rota jupyter --attach 1`"));
    lab.run("attach 1").fails(1, "`rota jupyter --attach 1`");
    let _second = Lasting::start(&lab, lab.command("jupyter --attach --port 0"), "second");
    await_note(&lab, "second", "job 1 is waiting");
}

/// Keeps Jupyter's files in the lab.
fn at_home(lab: &Lab, mut command: Command) -> Command {
    command.env("HOME", lab.path("")).env_remove("XDG_DATA_HOME");
    command
}

#[test]
#[ignore = "it needs JupyterLab, Chromium and web/node_modules"]
fn a_cell_runs_in_chromium_through_rota_jupyter() {
    let lab = Cluster::with(2, "");
    let settings = "c.ServerApp.port = 9999\nc.ServerApp.base_url = '/mine/'\n\
                    c.LabApp.news_url = None\nc.LabApp.extension_manager = 'readonly'\n\
                    c.LabApp.check_for_updates_class = 'jupyterlab.NeverCheckForUpdate'";
    lab.write(".jupyter/jupyter_server_config.py", settings);
    for node in NODES {
        let job = lab.gated(&format!("-w {node} --gpus 2"), "busy") + 1;
        let start = |options: &str| {
            let mut command = at_home(&lab, lab.command(&format!("jupyter --port 0 {options}")));
            command.env("SSH_CONNECTION", "192.0.2.9 50000 192.0.2.1 22");
            command.env("JUPYTERLAB_WORKSPACES_DIR", lab.path(&format!("{node}-workspaces")));
            Lasting::start(&lab, command, "lab")
        };
        let mut first = start(&format!("-w {node} --gpus 2"));
        await_note(&lab, "lab", "is waiting");
        lab.open("busy");
        until("there is an address", || {
            assert!(is_alive(first.0.id()), "{}", lab.run(&format!("logs {job}")).err);
            lab.read("lab.out").ends_with('\n')
        });
        await_note(&lab, "lab", "ssh -N -L");

        first.end_by(Signal::HUP);
        let mut second = start("--attach");
        let address = lab.await_line("lab.out");
        let mut browser = Command::new("node");
        browser.arg(checkout().join("tests/fixtures/run_cell.cjs")).arg(&address);
        browser.arg("import os; print(os.environ['ROTA_JOB_ID'], os.environ['ROTA_GPUS'])");
        assert_eq!(Output::of(&mut browser).ok().trim(), format!("{job} 0,1"));

        let (_, token) = address.split_once("token=").unwrap();
        let (log, shown) = (lab.run(&format!("logs {job}")), lab.show(job));
        let seen = format!("{}{}{shown}", log.out, log.err);
        assert!(!seen.contains(token) && !seen.contains("http+unix"), "{seen}");
        let folder = shown["command"][1].as_str().unwrap();
        assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);
        assert_eq!(second.end_by(Signal::INT), Some(130));
        assert_eq!(lab.show(job)["state"], "cancelled");
    }
}

#[test]
#[ignore = "it needs JupyterLab"]
fn a_jupyter_whose_terminal_closes_while_it_waits_never_starts() {
    let lab = Lab::workstation();
    let mut command = Lasting::start(&lab, at_home(&lab, lab.command("jupyter --hold")), "lab");
    await_note(&lab, "lab", "is waiting");
    command.end_by(Signal::HUP);
    assert_eq!(lab.show(1)["state"], "cancelled");
}

#[test]
#[ignore = "it needs ipykernel"]
fn a_kernel_with_bad_options_is_not_installed() {
    let lab = Lab::workstation();
    let install = |line| Output::of(&mut at_home(&lab, lab.command(line)));
    install("kernel big --vram 900G").fails(1, "900G");
    install("kernel big --retries 2").fails(2, "only Jupyter starts a kernel again");
    install("kernel big --array 1-2").fails(2, "this is one job");
    install("kernel big --mount /tmp").fails(2, "leave out --image and --mount");
    assert!(!lab.path(".local/share/jupyter/kernels").exists());
    lab.write(".local/share/jupyter/kernels/mine/kernel.json", "{}");
    install("kernel mine").fails(1, "is not Rota's");
    lab.write("site/kernels/Theirs/kernel.json", "{}");
    let mut hidden = at_home(&lab, lab.command("kernel theirs"));
    Output::of(hidden.env("JUPYTER_PATH", lab.path("site"))).fails(1, "site/kernels/Theirs");
    install("kernel big").ok();
    install("kernel big --gpus 1").ok();
}

#[test]
#[ignore = "it needs ipykernel"]
fn a_kernel_waits_runs_is_interrupted_restarts_and_frees_its_cards() {
    let mut lab = Cluster::with(2, "");
    for node in NODES {
        lab.gated(&format!("-w {node} --gpus 2"), "busy");
        Output::of(&mut at_home(&lab, lab.command(&format!("kernel big --gpus 2 -w {node}")))).ok();
        let mut editor = at_home(&lab, lab.command_of("python3", ""));
        editor.arg(checkout().join("tests/fixtures/kernel_client.py")).arg(node);
        let mut editor = Lasting::start(&lab, editor, "editor");
        until("a cell waits for a restart", || {
            assert!(is_alive(editor.0.id()), "{}", lab.read("editor.err"));
            lab.path("restart").exists()
        });
        lab.kill_server();
        lab.write("stopped", "");
        until("the cell has printed", || !lab.path("stopped").exists());
        lab.start();
        lab.await_node("ws2", "up");
        lab.open("restart");
        assert_eq!(editor.await_exit(), None, "{}", lab.read("editor.err"));
        until("the killed editor's job has ended", || lab.list("queue").is_empty());
    }
}
