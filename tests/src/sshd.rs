//! An ordinary sshd on loopback, which stands for a lab machine's own.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};

use crate::{Lab, Output, has, until};

const PROGRAM: &str = "/usr/sbin/sshd";

pub struct Sshd(Child);

pub fn has_openssh() -> bool {
    has(Path::new(PROGRAM).exists(), "OpenSSH's server")
}

impl Sshd {
    /// `ssh -F login lab` reaches it from the lab's folder, as whoever runs the tests.
    pub fn start(lab: &Lab) -> Sshd {
        let mut keygen = lab.command_of("ssh-keygen", "-q -t ed25519 -f key -N");
        Output::of(keygen.arg("")).ok();
        let key = lab.path("key").display().to_string();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        lab.write(
            "sshd_config",
            format!(
                "ListenAddress {address}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n\
                 AuthenticationMethods publickey\nPidFile none\nLogLevel QUIET\n"
            ),
        );
        lab.write(
            "login",
            format!(
                "Host lab\nHostName 127.0.0.1\nPort {}\nIdentityFile {key}\nIdentityAgent none\n\
                 StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n",
                address.port()
            ),
        );
        if rustix::process::geteuid().is_root() {
            std::fs::create_dir_all("/run/sshd").unwrap();
        }
        let sshd = Command::new(PROGRAM).args(["-D", "-f"]).arg(lab.path("sshd_config")).spawn();
        let sshd = Sshd(sshd.unwrap());
        until("sshd listens", || TcpStream::connect(address).is_ok());
        sshd
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
