//! `ssh rota-12`, with OpenSSH's own programs and no key.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

use rota_tests::cluster::Cluster;
use rota_tests::sshd::{Sshd, has_openssh};
use rota_tests::*;

/// Two nodes, and the lines for ssh in the file `config`.
fn lab() -> Option<Cluster> {
    let lab = has_openssh().then(|| Cluster::with(2, ""))?;
    lab.write("config", lab.ok("ssh-config"));
    Some(lab)
}

/// One of OpenSSH's programs, in a login that knows nothing of Rota.
fn client(lab: &Lab, program: &str, line: &str) -> Command {
    let mut command = lab.command_of(program, &format!("-F config {line}"));
    command.env_clear().env("PATH", "/usr/bin:/bin");
    command
}

fn ssh(lab: &Lab, line: &str, script: &str) -> Output {
    Output::of(client(lab, "ssh", line).arg(script))
}

fn piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn noise(length: u32) -> Vec<u8> {
    (0..length).map(|nth| (nth.wrapping_mul(2_654_435_761) >> 24) as u8).collect()
}

/// An sshd without root cannot give a terminal to the group `tty` unless the kernel has.
fn has_terminals() -> bool {
    let is_usual = fs::read_to_string("/proc/mounts").unwrap().contains("gid=5,");
    has(is_usual || rustix::process::geteuid().is_root(), "devpts with gid=5")
}

#[test]
fn a_command_and_a_terminal_have_the_jobs_cgroup_variables_and_folder() {
    const ODD: &str = "two words, 'single', \"double\", \\ $HOME `id` %h\nand a second line";
    let Some(lab) = lab() else { return };
    lab.gated("--constraint ws1 --gpus 1", "other");
    for (node, card) in [("ws1", 1), ("ws2", 0)] {
        lab.write("my work/tmp/.keep", "");
        let gate = format!("{node}-gate");
        let line =
            format!("submit --constraint {node} --gpus 1 --name Big.{node} :: {}", lab.gate(&gate));
        let mut submit = lab.command(&line);
        submit.current_dir(lab.path("my work")).env("ODD", ODD).env("PATH", "/venv:/usr/bin:/bin");
        let job = Output::of(submit.env("TMPDIR", lab.path("my work/tmp"))).ok();
        let pid = lab.await_line(&format!("my work/{gate}.pid"));
        let cgroup = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();

        let script = r#"echo "$ODD" $ROTA_NODE $CUDA_VISIBLE_DEVICES $PATH; pwd; ls "$TMPDIR"
                        cat /proc/self/cgroup; env | grep ROTA_SSH; echo error >&2; exit 7"#;
        let folder = lab.path("my work").display().to_string();
        let expected = format!("{ODD} {node} {card} /venv:/usr/bin:/bin\n{folder}\n{cgroup}");
        for host in [format!("rota-{job}"), format!("rota-Big.{node}")] {
            let Output { code, out, err } = ssh(&lab, &host, script);
            assert_eq!((code, &*out, &*err), (7, &*expected, "error\n"));
        }
        if has_terminals() {
            let mut shell = piped(&mut client(&lab, "ssh", &format!("-tt rota-{job}")));
            shell.stdin.take().unwrap().write_all(b"echo $ROTA_NODE:$(tty); exit 3\n").unwrap();
            let ended = shell.wait_with_output().unwrap();
            assert!(String::from_utf8_lossy(&ended.stdout).contains(&format!("{node}:/dev/pts/")));
            assert_eq!(ended.status.code(), Some(3));
        }
    }
}

#[test]
fn scp_sftp_and_rsync_copy_to_and_from_the_jobs_folder() {
    let Some(lab) = lab() else { return };
    let has_rsync = has(Command::new("rsync").arg("--version").output().is_ok(), "rsync");
    let data = noise(1 << 20);
    lab.write("data", &data);
    for node in ["ws1", "ws2"] {
        let job = lab.gated(&format!("--constraint {node}"), &format!("{node}-gate"));
        let copy = |program, line: String| Output::of(&mut client(&lab, program, &line)).ok();
        copy("scp", format!("-o RekeyLimit=100K data rota-{job}:{node}.1"));
        lab.write("batch", format!("get {node}.1 {node}.2\n"));
        copy("sftp", format!("-b batch rota-{job}"));
        assert!(fs::read(lab.path(&format!("{node}.2"))).unwrap() == data);
        if has_rsync {
            let mut rsync = lab.command_of("rsync", &format!("data rota-{job}:{node}.3 -e"));
            Output::of(rsync.arg("ssh -F config")).ok();
            assert!(fs::read(lab.path(&format!("{node}.3"))).unwrap() == data);
        }
    }
}

/// VS Code feeds a script to a shell, and reaches its server through a forwarded port.
#[test]
fn ports_are_forwarded_beside_a_shell_without_a_terminal() {
    let Some(lab) = lab() else { return };
    let job = lab.gated("--constraint ws2", "gate");
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = service.local_addr().unwrap().port();
    let address = cluster::own_loopback();
    let line = format!("-T -L {address}:7001:127.0.0.1:{port} -D {address}:7002 rota-{job}");
    let mut shell = piped(&mut client(&lab, "ssh", &line));
    shell.stdin.as_ref().unwrap().write_all(b"echo $ROTA_NODE\n").unwrap();
    assert_eq!(
        BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
        "ws2"
    );

    let direct = TcpStream::connect((&*address, 7001)).unwrap();
    service.accept().unwrap().0.write_all(b"direct").unwrap();
    assert_eq!(std::io::read_to_string(direct).unwrap(), "direct");
    let mut socks = TcpStream::connect((&*address, 7002)).unwrap();
    socks.write_all(&[&[4, 1][..], &port.to_be_bytes(), &[127, 0, 0, 1, 0]].concat()).unwrap();
    service.accept().unwrap().0.write_all(b"socks").unwrap();
    socks.read_exact(&mut [0; 8]).unwrap();
    assert_eq!(std::io::read_to_string(socks).unwrap(), "socks");
    assert!(shell.wait().unwrap().success());
}

#[test]
fn a_vs_code_server_outside_the_job_is_pointed_out() {
    let Some(lab) = lab() else { return };
    lab.write(".vscode-server/out/server-main.js", lab.gate("editor"));
    let [first, second] = ["first", "second"].map(|gate| lab.gated("", gate));
    ssh(&lab, &format!("rota-{first}"), "sh .vscode-server/out/server-main.js >/dev/null 2>&1 &")
        .ok();
    let warning = format!("(process {}) runs outside this job", lab.at_gate("editor"));
    assert!(!ssh(&lab, &format!("rota-{first}"), "bash").err.contains(&warning));
    assert!(ssh(&lab, &format!("rota-{second}"), "bash").err.contains(&warning));
}

#[test]
fn a_connection_outlasts_the_server_and_ends_with_the_job() {
    let Some(mut lab) = lab() else { return };
    for node in ["ws1", "ws2"] {
        let job = lab.gated(&format!("--constraint {node}"), &format!("{node}-gate"));
        let mut cat = piped(&mut client(&lab, "ssh", &format!("rota-{job} cat")));
        let (mut input, mut output) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
        let (data, mut echoed) = (noise(6 << 20), vec![0; 6 << 20]);
        let sent = data.clone();
        let feeding = std::thread::spawn(move || input.write_all(&sent).map(|()| input));
        for (nth, part) in echoed.chunks_mut(2 << 20).enumerate() {
            output.read_exact(part).unwrap();
            match nth {
                0 => lab.kill_server(),
                1 => lab.stop_server(),
                _ => break,
            }
            lab.start();
        }
        assert!(echoed == data);
        let _input = feeding.join().unwrap().unwrap();
        lab.await_node("ws2", "up");
        lab.ok(&format!("cancel {job}"));
        assert!(!cat.wait_with_output().unwrap().status.success());
        lab.await_state(job, "cancelled");
    }
}

#[test]
fn a_client_that_is_killed_leaves_no_sshd() {
    let Some(lab) = lab() else { return };
    for node in ["ws1", "ws2"] {
        let job = lab.gated(&format!("--constraint {node}"), &format!("{node}-gate"));
        let mut client = client(&lab, "ssh", &format!("rota-{job}"));
        let mut client = piped(client.arg(format!("echo $PPID > {node}.sshd; cat")));
        let sshd = lab.await_line(&format!("{node}.sshd")).parse().unwrap();
        client.kill().and_then(|()| client.wait()).unwrap();
        until("sshd has gone", || !is_alive(sshd));
        assert_eq!(lab.show(job)["state"], "running");
    }
}

#[test]
fn a_laptop_without_rota_goes_through_a_lab_machine() {
    let Some(lab) = lab() else { return };
    let _sshd = Sshd::start(&lab);
    std::os::unix::fs::symlink("home", lab.path("100% (my) home")).unwrap();
    let mut print = lab.command("ssh-config --via lab");
    lab.write("config", Output::of(print.env("ROTA_HOME", lab.path("100% (my) home"))).ok());
    // This stands for the laptop's own lines for the lab machine.
    lab.write("script", "#!/bin/sh\nexec /usr/bin/ssh -F login \"$@\"\n");
    fs::create_dir(lab.path("laptop")).unwrap();
    lab.install("script", "laptop/ssh");
    lab.gated("--constraint ws2 --name Train", "gate");
    let laptop =
        |line| Output::of(client(&lab, "/usr/bin/ssh", line).env("PATH", lab.path("laptop")));
    assert_eq!(laptop("rota-Train echo $ROTA_NODE").ok(), "ws2\n");
    laptop("rota-99 true").fails(255, "there is no job 99");

    lab.run("ssh-config --via lab;id").fails(2, "give HOST or USER@HOST");
    Output::of(print.env("ROTA_HOME", "/a$b")).fails(1, "a plainer name");
}

#[test]
fn a_job_that_cannot_be_entered_says_why() {
    let Some(lab) = lab() else { return };
    let refused =
        |host: &str, saying| ssh(&lab, &format!("rota-{host}"), "true").fails(255, saying);
    let running = lab.gated("--name same", "gate");
    let waiting = lab.submit(&format!("-d afterok:{running} --name same -- true"));
    refused(&waiting.to_string(), "is waiting (dependency)");
    lab.ok(&format!("cancel {waiting}"));
    refused(&waiting.to_string(), "is cancelled; only a running job");
    assert_eq!(ssh(&lab, "rota-same", "echo $ROTA_JOB_ID").ok(), format!("{running}\n"));
    ssh(&lab, "someone@rota-same", "true").fails(255, "only its owner");
    refused("server", "add `!rota-server`");

    let array = lab.gated("--array 2-3", "tasks");
    refused(&array.to_string(), "name one of its tasks");
    until("the task runs", || lab.show(format!("{array}_3"))["state"] == "running");
    assert_eq!(ssh(&lab, &format!("rota-{array}_3"), "echo $ROTA_ARRAY_INDEX").ok(), "3\n");
}

#[test]
fn a_machine_with_a_name_like_a_jobs_keeps_its_own_lines() {
    let lab = Lab::idle("");
    lab.write(
        ".ssh/config",
        "Host rota-server\r\n  hostname=ws1\r\nHost rota-12\r\n  ForwardAgent yes\r\n",
    );
    let lines =
        Output::of(lab.command("ssh-config --via ann@rota-gate").env("HOME", lab.path(""))).ok();
    assert!(lines.contains("\nHost rota-* !rota-gate !rota-server\n"), "{lines}");
}

/// A shell command among the mounts of a shared lab's server, where its users are known.
fn among_users(lab: &Lab, user: &str, script: &str) -> Output {
    let line = format!("--mount -t {} setpriv --reuid {user}", lab.server_pid());
    let mut command = lab.command_of("nsenter", &format!("{line} env -C"));
    Output::of(command.arg(lab.path("")).args(["sh", "-c", script]).env("PATH", "/usr/bin:/bin"))
}

fn shared_lab() -> Option<Lab> {
    let lab = has_openssh().then(|| Lab::shared(WORKSTATION))??;
    lab.write("config", lab.run_as("ann", "ssh-config").ok());
    Some(lab)
}

#[test]
fn only_the_jobs_own_user_gets_in() {
    let Some(lab) = shared_lab() else { return };
    let job = lab.submit_as("ann", &format!("--name work :: {}", lab.gate("gate")));
    let line = format!("ssh -F config rota-{job} 'id -un; touch made'");
    assert_eq!(among_users(&lab, "ann", &line).ok(), "ann\n");
    assert_eq!(lab.path("ann/made").metadata().unwrap().uid(), people::uid("ann"));
    for user in ["bo", "root"] {
        for host in [format!("rota-{job}"), format!("ann@rota-{job}")] {
            let line = format!("ssh -F config {host} true");
            among_users(&lab, user, &line).fails(255, "only its owner (ann) may enter");
        }
    }
    among_users(&lab, "bo", "ssh -F config rota-work true").fails(255, "you have no job named");
}

#[test]
fn a_locked_password_and_a_missing_home_keep_nobody_out() {
    let Some(lab) = shared_lab() else { return };
    let users =
        lab.read("passwd").replace("::/:", "::/nowhere:") + "sshd:x:100:65534::/:/bin/false\n";
    fs::write(lab.path("passwd"), users).unwrap();
    lab.write("shadow", "root:!:19000::::::\nann:!:19000::::::\n");
    let mounts = "chmod 600 shadow && mount --bind shadow /etc/shadow && mount -t tmpfs -o mode=755 none /run
                  mount -t devpts -o newinstance,gid=5,mode=620,ptmxmode=666 none /dev/pts";
    among_users(&lab, "root", mounts).ok();
    let jobs = [lab.submit_as("ann", &format!(":: {}", lab.gate("gate"))), lab.gated("", "roots")];
    for (user, job) in ["ann", "root"].into_iter().zip(jobs) {
        let said =
            among_users(&lab, user, &format!("ssh -F config -tt rota-{job} 'id -un; tty'")).ok();
        assert!(said.contains(&format!("{user}\r\n/dev/pts/")), "{said}");
    }
}

#[test]
fn a_node_without_sshd_or_a_login_for_the_user_says_so() {
    let Some(lab) = shared_lab() else { return };
    let job = lab.submit_as("ann", &format!(":: {}", lab.gate("gate")));
    let line = format!("ssh -F config rota-{job} true");
    fs::write(lab.path("passwd"), lab.read("passwd").replace("/bin/sh", "/bin/gone")).unwrap();
    let line = format!("SHELL=/bin/sh {line}");
    among_users(&lab, "ann", &line).fails(255, "needs an account with a login shell");
    among_users(&lab, "root", "mount -t tmpfs none /usr/sbin").ok();
    among_users(&lab, "ann", &line).fails(255, "ws1 has no sshd; ask an admin to install");
}
