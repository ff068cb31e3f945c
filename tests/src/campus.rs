//! A real Slurm on loopback, and an sshd in front of it.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::{Output, checkout, has, has_root, until};

pub struct Campus {
    folder: tempfile::TempDir,
    sshd: Option<Child>,
}

fn starter() -> PathBuf {
    checkout().join("../shared/slurm/slurm-up.sh")
}

/// The first of three in a row, below those that the kernel hands out.
fn free_ports(seed: u16) -> u16 {
    let first = 20_000 + (std::process::id() % 1000) as u16 * 10 + seed;
    (first..)
        .step_by(10)
        .find(|&port| (port..port + 4).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()))
        .unwrap()
}

impl Campus {
    /// It forgets an ended job within seconds. `sbatch` notes each call in `calls`, and waits at the
    /// files `before` and `after` while they exist. `squeue` fails while `down` does.
    pub fn up(has_accounting: bool) -> Option<Campus> {
        let is_there = starter().exists()
            && ["slurmctld", "slurmdbd", "mariadbd", "sshd"]
                .iter()
                .all(|name| Path::new("/usr/sbin").join(name).exists());
        if !has_root() || !has(is_there, "Slurm, sshd and ../shared/slurm") {
            return None;
        }
        let campus = Campus {
            folder: tempfile::Builder::new().prefix("rota-campus-").tempdir().unwrap(),
            sshd: None,
        };
        campus.write("etc/extra.conf", "MinJobAge=2\n");
        let root = campus.path("").display().to_string();
        let pause = |gate: &str| {
            format!("while [ -e {root}{gate} ]; do echo >{root}{gate}.reached; sleep 0.05; done")
        };
        let sbatch = format!(
            "echo \"$@\" >>{root}calls\n{}\n{root}bin/sbatch \"$@\" >{root}reply.$$ || exit\n{}\ncat {root}reply.$$",
            pause("before"),
            pause("after")
        );
        let squeue = format!(
            "[ -e {root}down ] && echo 'Unable to contact slurm controller' >&2 && exit 1\nexec {root}bin/squeue \"$@\""
        );
        campus.write("watched/sbatch", &format!("#!/bin/sh\n{sbatch}\n"));
        campus.write("watched/squeue", &format!("#!/bin/sh\n{squeue}\n"));
        campus.write("home/work/.keep", "");
        let port = free_ports(5 * u16::from(has_accounting)).to_string();
        let options = ["--port", &port, "--profile", "fast", "--users", "root", "--no-accounting"];
        Output::of(
            campus.starter("up").args(&options[..options.len() - usize::from(has_accounting)]),
        )
        .ok();
        Some(campus)
    }

    /// A `setup` line that leads to it.
    pub fn setup(&self) -> String {
        let root = self.path("").display().to_string();
        format!("echo Welcome; . {root}env.sh; export PATH={root}watched:$PATH HOME={root}home")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    /// One of Slurm's own commands.
    pub fn run(&self, line: &str) -> Output {
        let words = crate::words(line);
        Output::of(Command::new(self.path("bin").join(words[0])).args(&words[1..]))
    }

    /// Returns the `via` to it. That has no key, so it works only while [`Campus::log_in`] lasts.
    pub fn start_sshd(&mut self) -> Vec<String> {
        let (root, port) = (self.path("").display().to_string(), free_ports(5));
        for key in ["host_key", "key"] {
            Output::of(
                Command::new("ssh-keygen")
                    .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                    .arg(self.path(key)),
            )
            .ok();
        }
        self.write("sshd_config", &format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {root}host_key\nAuthorizedKeysFile {root}key.pub\nStrictModes no\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\n"
        ));
        self.write("ssh_config", &format!(
            "Host campus\nHostName 127.0.0.1\nPort {port}\nUserKnownHostsFile {root}known_hosts\nStrictHostKeyChecking accept-new\n\
             IdentityFile none\nIdentityAgent none\nControlMaster auto\nControlPath {root}master\n"
        ));
        std::fs::create_dir_all("/run/sshd").unwrap();
        self.sshd = Command::new("/usr/sbin/sshd")
            .args(["-D", "-f"])
            .arg(self.path("sshd_config"))
            .spawn()
            .ok();
        until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        ["ssh", "-F", &format!("{root}ssh_config"), "campus"].map(String::from).into()
    }

    pub fn log_in(&self) {
        assert!(self.ssh(&["-fN", "-i", self.path("key").to_str().unwrap()]));
    }

    pub fn log_out(&self) {
        assert!(self.ssh(&["-O", "exit"]));
    }

    fn ssh(&self, options: &[&str]) -> bool {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(self.path("ssh_config")).args(options).arg("campus");
        ssh.stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .is_ok_and(|status| status.success())
    }

    fn starter(&self, verb: &str) -> Command {
        let mut command = Command::new("unshare");
        command
            .args(["--uts", "sh", "-c", "hostname localhost && exec bash \"$@\"", "sh"])
            .arg(starter())
            .arg(verb)
            .arg(self.path(""));
        command
    }
}

impl Drop for Campus {
    fn drop(&mut self) {
        if let Some(mut sshd) = self.sshd.take() {
            self.ssh(&["-O", "exit"]);
            let _ = (sshd.kill(), sshd.wait());
        }
        let _ = self.starter("down").output();
    }
}
