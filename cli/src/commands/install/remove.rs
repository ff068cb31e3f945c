//! `rota install --remove`. As with the package, the lab's rules and state stay, and its jobs go on.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{InstallStep, PACKAGED_UNIT_PATH, PROGRAM, UNIT_PATH, step, systemctl};
use crate::instance::Instance;
use crate::node::logins;
use crate::sys::{socket, systemd};

pub fn steps(root: &Path, is_live: bool) -> Result<Vec<InstallStep<'static>>> {
    ensure!(
        !root.join(PACKAGED_UNIT_PATH).exists(),
        "Rota's package is installed here; remove it with `sudo apt remove rota`"
    );
    let (instance, unit) = (Instance::system(root), root.join(UNIT_PATH));
    let has_unit = is_live && systemd::is_running() && unit.exists();
    let run = |line| step(format!("run `systemctl {line}`"), move || systemctl(line));
    let mut steps = Vec::new();
    if has_unit {
        steps.extend(["stop rota", "disable rota"].map(run));
    }
    if is_live {
        steps.push(step("let logins open the cards".into(), move || {
            ensure!(
                socket::connect(&instance.socket()).is_err(),
                "Rota is still running here; `sudo rota stop` ends it"
            );
            Ok(logins::lift(&instance.home)?)
        }));
    }
    for file in [unit, root.join(&PROGRAM[1..])] {
        if file.symlink_metadata().is_ok() {
            let what = format!("remove {}", file.display());
            steps.push(step(what, move || Ok(fs::remove_file(file)?)));
        }
    }
    if has_unit {
        steps.push(run("daemon-reload"));
    }
    Ok(steps)
}
