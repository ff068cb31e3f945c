//! What Rota asks of systemd and logind, through their own commands.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::cgroup;

const MOVE_TIMEOUT: Duration = Duration::from_secs(5);

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn has_logind() -> bool {
    Path::new("/run/systemd/seats").is_dir()
}

pub fn is_shutting_down() -> bool {
    let state = || Command::new("systemctl").arg("is-system-running").output();
    is_running() && state().is_ok_and(|state| state.stdout.trim_ascii() == b"stopping")
}

/// What the command printed, or its complaint.
pub fn run(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("{program}: {}", super::reason(&error)))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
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
pub fn linger_file(uid: u32) -> PathBuf {
    let escape = |byte: u8| match byte {
        b' '..=b'~' => byte.escape_ascii().to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let name: String = super::user_name(uid).bytes().map(escape).collect();
    Path::new("/var/lib/systemd/linger").join(name)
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
    ask.args(["--timeout=5", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1"]);
    ask.args(["org.freedesktop.login1.Manager", "KillUserProcesses", "KillOnlyUsers"]);
    let own_name = || format!("\"{}\"", super::user_name(super::own_uid()));
    run(&mut ask).is_ok_and(|answer| answer.starts_with("b true") || answer.contains(&own_name()))
}

/// Moves this process to a scope of the user's service manager, as `systemd-run --user` would.
pub fn leave_login() -> Result<(), String> {
    let (name, pid) = (new_scope_name("rota"), std::process::id());
    let mut call = Command::new("busctl");
    // A shell may name another bus, such as one that conda or a VNC desktop has started.
    call.env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path=/run/user/{}/bus", super::own_uid()));
    call.args(["--user", "--timeout=5", "call", "org.freedesktop.systemd1"]);
    call.args(["/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]);
    call.args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &name, "fail", "3"]);
    call.args(["PIDs", "au", "1", &pid.to_string(), "CollectMode", "s", "inactive-or-failed"]);
    // systemd does not stop a delegated scope when one of its processes runs out of memory.
    run(call.args(["Delegate", "b", "true", "0"]))?;
    let deadline = Instant::now() + MOVE_TIMEOUT;
    while !cgroup::path_of(pid).is_some_and(|path| path.ends_with(&name)) {
        if Instant::now() > deadline {
            return Err(format!("systemd did not start {name}"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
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
