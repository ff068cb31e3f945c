//! What Rota asks of systemd and logind, through their own commands.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::cgroup;

/// D-Bus would have a command wait for 25 or 90 seconds when systemd or logind does not answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const MOVE_TIMEOUT: Duration = Duration::from_secs(5);

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn has_logind() -> bool {
    // Installing systemd makes the folder, even where it never runs. elogind has a seat in it.
    let seats = Path::new("/run/systemd/seats");
    seats.is_dir() && (is_running() || seats.join("seat0").exists())
}

pub fn is_shutting_down() -> bool {
    is_running() && answer(Command::new("systemctl").arg("is-system-running")) == "stopping"
}

/// Those of the units that systemd has yet to finish starting or stopping.
pub fn unsettled<'a>(units: &[&'a str]) -> Vec<&'a str> {
    let jobs =
        answer(Command::new("systemctl").args(["list-jobs", "--no-legend", "--full"]).args(units));
    units.iter().copied().filter(|&unit| jobs.split_whitespace().any(|word| word == unit)).collect()
}

/// The few lines that the command prints, or nothing if it is missing or too slow.
fn answer(command: &mut Command) -> String {
    let mut ask = || {
        let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().ok()?;
        let output = child.stdout.take()?;
        super::wait_at_most(child, ANSWER_TIMEOUT).ok()??;
        std::io::read_to_string(output).ok()
    };
    ask().unwrap_or_default().trim().into()
}

/// A scope lasts as long as any process in it, so a new one must not take the name of an old one.
pub fn new_scope_name(prefix: &str) -> String {
    format!("{prefix}-{:08x}.scope", u32::from_le_bytes(super::random_bytes().unwrap_or_default()))
}

/// systemd-tmpfiles leaves a locked folder alone, with all that is in it. The lock lasts as long as
/// this process and those that it forks.
pub fn keep_from_ageing(folder: &Path) {
    if let Ok(folder) = File::open(folder)
        && folder.try_lock_shared().is_ok()
    {
        std::mem::forget(folder);
    }
}

/// The file whose presence makes logind treat the user as logged in. Its name is escaped as in C.
/// `None` while the user database does not know the user.
pub fn linger_file(uid: u32) -> Option<PathBuf> {
    let escape = |byte: u8| match byte {
        b' '..=b'~' => byte.escape_ascii().to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let user = nix::unistd::User::from_uid(uid.into()).ok()??;
    let name: String = user.name.bytes().map(escape).collect();
    Some(Path::new("/var/lib/systemd/linger").join(name))
}

/// Where a process of this user's runs, as far as that bears on a logout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In one of the user's logins. Unless logind kills it, it keeps that login open.
    OwnLogin,
    /// In a scope that ends with a desktop or with someone else's login.
    OtherScope,
    /// In a unit of the user's service manager that is meant to last, which takes linger.
    UserManager,
    Elsewhere,
}

impl Place {
    pub fn of(pid: u32) -> Place {
        Place::in_group(&cgroup::path_of(pid).unwrap_or_default(), super::own_uid())
    }

    fn in_group(path: &str, uid: u32) -> Place {
        let Some(path) = path.strip_prefix("user.slice/") else { return Place::Elsewhere };
        let unit = path.rsplit('/').next().unwrap_or_default();
        if path.starts_with(&format!("user-{uid}.slice/session-")) {
            Place::OwnLogin
        } else if unit.ends_with(".scope") && !unit.starts_with("rota-") {
            Place::OtherScope
        } else {
            Place::UserManager
        }
    }

    /// Whether a logout would end the process, even with linger.
    pub fn ends_at_logout(self) -> bool {
        self == Place::OtherScope || self == Place::OwnLogin && logind_kills()
    }
}

fn logind_kills() -> bool {
    let mut ask = Command::new("busctl");
    ask.args(["get-property", "org.freedesktop.login1", "/org/freedesktop/login1"]);
    ask.args(["org.freedesktop.login1.Manager", "KillUserProcesses", "KillOnlyUsers"]);
    let own_name = || format!("\"{}\"", super::user_name(super::own_uid()));
    let settings = answer(&mut ask);
    settings.starts_with("b true") || settings.contains(&own_name())
}

/// Moves this process to a scope of the user's service manager, as `systemd-run --user` would. If that
/// fails, the process stays where it is.
pub fn leave_login() {
    let (name, pid) = (new_scope_name("rota"), std::process::id());
    let mut call = Command::new("busctl");
    // A shell may name another bus, such as one that conda or a VNC desktop has started.
    call.env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path=/run/user/{}/bus", super::own_uid()));
    call.args(["--user", "call", "org.freedesktop.systemd1"]);
    call.args(["/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]);
    call.args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &name, "fail", "3"]);
    call.args(["PIDs", "au", "1", &pid.to_string(), "CollectMode", "s", "inactive-or-failed"]);
    // systemd does not stop a delegated scope when one of its processes runs out of memory.
    if answer(call.args(["Delegate", "b", "true", "0"])).is_empty() {
        return;
    }
    let deadline = Instant::now() + MOVE_TIMEOUT;
    let has_moved = || cgroup::path_of(pid).is_some_and(|path| path.ends_with(&name));
    while !has_moved() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(test)]
#[test]
fn a_cgroup_tells_what_a_logout_does() {
    let manager = "user.slice/user-1000.slice/user@1000.service/app.slice";
    for (path, place) in [
        ("user.slice/user-1000.slice/session-3.scope".into(), Place::OwnLogin),
        ("user.slice/user-10001.slice/session-3.scope".into(), Place::OtherScope),
        (format!("{manager}/vte-spawn-1.scope"), Place::OtherScope),
        (format!("{manager}/rota-0badf00d.scope"), Place::UserManager),
        (format!("{manager}/mine.service"), Place::UserManager),
        ("system.slice/cron.service".into(), Place::Elsewhere),
        (String::new(), Place::Elsewhere),
    ] {
        assert_eq!(Place::in_group(&path, 1000), place, "{path}");
    }
}
