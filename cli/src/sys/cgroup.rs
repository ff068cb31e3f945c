//! A group in the cgroup v2 hierarchy.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Cgroup(pub PathBuf);

/// A process's group, from the top of the hierarchy: `system.slice/rota.service`.
pub fn path_of(pid: u32) -> Option<String> {
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    groups.lines().find_map(|line| line.strip_prefix("0::/")).map(Into::into)
}

impl Cgroup {
    pub fn of(pid: u32) -> Option<Cgroup> {
        Some(Cgroup::top()?.child(&path_of(pid)?))
    }

    pub fn top() -> Option<Cgroup> {
        let mounts = fs::read("/proc/self/mounts").ok()?;
        let mounts = String::from_utf8_lossy(&mounts);
        let mut each = mounts.lines().map(|line| line.split(' ').collect::<Vec<&str>>());
        each.find(|fields| fields.get(2) == Some(&"cgroup2")).map(|fields| Cgroup(fields[1].into()))
    }

    pub fn child(&self, name: &str) -> Cgroup {
        Cgroup(self.0.join(name))
    }

    pub fn exists(&self) -> bool {
        self.0.join("cgroup.controllers").exists()
    }

    /// Moves a process to the child group that is kept for Rota's own processes.
    pub fn take_as_supervisor(&self, pid: u32) -> io::Result<()> {
        let group = self.child("supervisors");
        group.make().and_then(|()| group.set("cgroup.procs", pid))
    }

    /// Makes the group, with a mode that lets jobs read their limits whatever the server's umask.
    pub fn make(&self) -> io::Result<()> {
        match fs::create_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|()| {
                fs::set_permissions(&self.0, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            }),
        }
    }

    pub fn set(&self, key: &str, value: impl ToString) -> io::Result<()> {
        File::options().write(true).open(self.0.join(key))?.write_all(value.to_string().as_bytes())
    }

    pub fn get(&self, key: &str) -> String {
        fs::read_to_string(self.0.join(key)).unwrap_or_default()
    }

    /// Tries to give the group's children this controller, and says whether they have it.
    pub fn enable_controller(&self, controller: &str) -> bool {
        let lists = |key| self.get(key).split_whitespace().any(|name| name == controller);
        lists("cgroup.subtree_control")
            || lists("cgroup.controllers")
                && self.set("cgroup.subtree_control", format!("+{controller}")).is_ok()
    }

    /// As [`Cgroup::enable_controller`], with the help of as many groups above as it takes.
    pub fn enable_from_above(&self, controller: &str) -> bool {
        let parent = || self.0.parent().map(|path| Cgroup(path.into())).filter(Cgroup::exists);
        self.enable_controller(controller)
            || parent().is_some_and(|parent| parent.enable_from_above(controller))
                && self.enable_controller(controller)
    }

    /// One of the counts in `memory.events`.
    pub fn memory_event(&self, name: &str) -> u64 {
        self.get("memory.events")
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or(0)
    }

    /// Kernels before 5.14 lack `cgroup.kill`, so callers also signal each process.
    pub fn kill(&self) {
        let _ = self.set("cgroup.kill", 1);
    }

    /// Kills what is left in the group, and removes it. A process that will not die keeps the group.
    pub fn remove(&self) {
        for pause_ms in [1, 2, 5, 20, 100, 400, 1500] {
            match fs::remove_dir(&self.0) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => self.kill(),
                _ => return,
            }
            std::thread::sleep(Duration::from_millis(pause_ms));
        }
    }
}
