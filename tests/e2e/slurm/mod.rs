//! Slurm's commands with several users and nodes. `tests/slurm` compares their output with Slurm's.

mod options;
mod partitions;
mod recipes;
mod reports;
mod reservations;
mod scripts;
mod steps;

use std::os::unix::process::CommandExt;
use std::process::Command;

use rota_tests::*;

/// A shell command line with Slurm's commands on its path, as this uid if the tests run as root.
fn shell(lab: &Lab, uid: Option<u32>, line: &str) -> Command {
    if !lab.path("bin").exists() {
        if !lab.path("rota").exists() {
            lab.share_binary();
        }
        Output::of(&mut lab.command_of(lab.path("rota"), "slurm link bin")).ok();
    }
    let mut command = lab.command_of("/bin/bash", "-c");
    command
        .arg(line)
        .env("PATH", format!("{}:/usr/bin:/bin", lab.path("bin").display()))
        .env("ROTA", lab.path("rota"));
    if let Some(uid) = uid.filter(|_| rustix::process::geteuid().is_root()) {
        command.uid(uid).gid(uid);
    }
    command
}

pub fn sh(lab: &Lab, line: &str) -> Output {
    Output::of(&mut shell(lab, None, line))
}

fn sh_as(lab: &Lab, user: &str, line: &str) -> Output {
    Output::of(shell(lab, Some(people::uid(user)), line).current_dir(lab.path(user)))
}
