//! `rota install`: the system instance, under systemd. Running it again upgrades.
//!
//! Where Rota's package is installed, the program and the unit are the package's, and only the
//! rest is done here.

mod remove;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::nodes::Joining;
use crate::instance::Instance;
use crate::sys;

pub const FIRST_CONFIG: &str = include_str!("rota.toml");
const UNIT: &str = include_str!("rota.service");
const UNIT_PATH: &str = "etc/systemd/system/rota.service";
const PROGRAM: &str = "/usr/local/bin/rota";
const PACKAGED_UNIT_PATH: &str = "usr/lib/systemd/system/rota.service";
const PACKAGED: &str = "/usr/bin/rota";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    joining: Joining,
    /// Print what would be done, and do nothing
    #[arg(long, short = 'n', alias = "print")]
    dry_run: bool,
    /// Put the files under this folder, and start nothing
    #[arg(long, value_name = "FOLDER")]
    root: Option<PathBuf>,
    /// Remove the service and the program; the rules, the state and running jobs stay
    #[arg(long, conflicts_with_all = ["join", "server"])]
    remove: bool,
    /// Only lift `cards.logins = "deny"`, as the package does when it is removed
    #[arg(long, hide = true, exclusive = true)]
    allow_logins: bool,
}

struct InstallStep<'a> {
    what: String,
    work: Box<dyn FnOnce() -> Result<()> + 'a>,
}

fn step<'a>(what: String, work: impl FnOnce() -> Result<()> + 'a) -> InstallStep<'a> {
    InstallStep { what, work: Box::new(work) }
}

pub fn main(Arguments { joining, dry_run, root, remove, allow_logins }: Arguments) -> Result<()> {
    ensure!(
        dry_run || root.is_some() || sys::own_uid() == 0,
        "installing takes root: run `sudo rota install`, or look first with --dry-run"
    );
    let is_live = root.is_none();
    let root = std::path::absolute(root.unwrap_or("/".into()))?;
    let instance = Instance::system(&root);
    if allow_logins {
        return Ok(crate::node::logins::lift(&instance.home)?);
    }
    if remove {
        carry_out(remove::steps(&root, is_live)?, dry_run)?;
        let rules = instance.config.parent().unwrap_or(&root).display();
        note!("The lab's rules and state stay in {rules} and {}.", instance.home.display());
        return Ok(());
    }
    let token = joining.token()?;
    let is_node = token.is_some() || instance.is_node();
    ensure!(is_node || joining.server.is_none(), "--server is for a node; add --join TOKEN");
    let is_packaged = root.join(PACKAGED_UNIT_PATH).exists();
    ensure!(
        !is_packaged || std::env::current_exe()? == root.join(&PACKAGED[1..]).canonicalize()?,
        "Rota's package is installed here, and this is another copy; run `sudo {PACKAGED} install`, or first remove the package"
    );
    let program = if is_packaged { PACKAGED } else { PROGRAM };
    let unit = UNIT.replace(PACKAGED, PROGRAM);

    let mut steps = vec![step(format!("make {}", instance.home.display()), || {
        Ok(sys::ensure_folder(&instance.home, 0o755)?)
    })];
    if token.is_some() || joining.server.is_some() {
        let what = token.as_ref().map_or("note the server's new address".into(), |token| {
            format!("join the server as {}", token.node)
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let enrolling = crate::agent::enrol(&instance, token, joining.server);
        steps.push(step(what, move || runtime.block_on(enrolling).map(drop)));
    }
    if !is_node && instance.config.exists() {
        steps.push(step(format!("check and keep {}", instance.config.display()), || {
            instance.read_config().map(drop)
        }));
    } else if !is_node {
        steps.push(file(instance.config.clone(), FIRST_CONFIG, dry_run));
    }
    let (copy, unit_path) = (root.join(&PROGRAM[1..]), root.join(UNIT_PATH));
    if is_packaged {
        steps.extend(make_way_for_the_package(copy, unit_path));
    } else {
        steps.push(step(format!("copy this program to {}", copy.display()), move || {
            // Root must not run, or write to, what a link leads to: it may be a user's file.
            if copy.is_symlink() {
                fs::remove_file(&copy)?;
            }
            Ok(sys::replace_file(&copy, 0o755, &fs::read("/proc/self/exe")?)?)
        }));
        steps.push(file(unit_path, &unit, dry_run));
    }
    let has_systemd = sys::systemd::is_running();
    if is_live && (has_systemd || dry_run) {
        for line in ["daemon-reload", "reenable rota", "restart rota"] {
            steps.push(step(format!("run `systemctl {line}`"), move || systemctl(line)));
        }
    }

    carry_out(steps, dry_run)?;
    match (is_live && !dry_run, has_systemd, is_node) {
        (false, ..) => {}
        (_, false, _) => note!(
            "systemd is not running here, so nothing was started. Have this run at boot: {program} service"
        ),
        (_, _, true) => note!("This machine is a node. `rota nodes` lists them all."),
        _ => note!("Everyone here can now submit. `sudo rota invite NAME` adds another machine."),
    }
    Ok(())
}

fn carry_out(steps: Vec<InstallStep>, dry_run: bool) -> Result<()> {
    for InstallStep { what, work } in steps {
        if dry_run {
            say!("Would {what}");
        } else {
            work().with_context(|| format!("could not {what}"))?;
            note!("Done: {what}");
        }
    }
    Ok(())
}

/// What an earlier `rota install` left would hide the package's files.
fn make_way_for_the_package<'a>(copy: PathBuf, unit: PathBuf) -> Vec<InstallStep<'a>> {
    let mut steps = Vec::new();
    if fs::read_to_string(&unit).is_ok_and(|text| text.contains(&format!("ExecStart={PROGRAM} "))) {
        steps.push(step(format!("remove {}", unit.display()), move || Ok(fs::remove_file(unit)?)));
    }
    // Slurm's commands may be links to the copy.
    if copy.symlink_metadata().is_ok_and(|found| found.is_file()) {
        steps.push(step(format!("make {} a link to {PACKAGED}", copy.display()), move || {
            fs::remove_file(&copy)?;
            Ok(std::os::unix::fs::symlink(PACKAGED, copy)?)
        }));
    }
    steps
}

/// One unit serves both kinds of machine, so a package can own it.
pub fn service() -> Result<()> {
    let instance = Instance::system(Path::new("/"));
    if instance.is_node() {
        return match crate::agent::run(&instance, None, None) {
            // systemd would start a service that fails again and again.
            Err(why) if why.is::<crate::agent::Removed>() => {
                note!("rota: {why}");
                Ok(())
            }
            outcome => outcome,
        };
    }
    ensure!(instance.config.exists(), "this machine is not set up; run `sudo rota install`");
    crate::server::serve(instance, None, false)
}

fn file(path: PathBuf, text: &str, shown: bool) -> InstallStep<'_> {
    let indented = |line| format!("\n    {line}").trim_end_matches(' ').to_owned();
    let lines: String = if shown { text.lines().map(indented).collect() } else { String::new() };
    step(format!("write {}{lines}", path.display()), move || {
        Ok(sys::replace_file(&path, 0o644, text.as_bytes())?)
    })
}

fn systemctl(line: &str) -> Result<()> {
    match Command::new("systemctl").args(line.split(' ')).status()? {
        status if status.success() => Ok(()),
        status => bail!("{status}; see `journalctl -u rota`"),
    }
}
