//! Unix users for a root server. They exist only in the server's own mount namespace, so the
//! machine's user database is left alone.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::{Lab, Output, binary, has_root};

const NAMES: [&str; 4] = ["ann", "bo", "cora", "gus"];
const FIRST_UID: u32 = 61_001;
/// A group that ann is in besides her own.
pub const RENDER_GID: u32 = 61_100;

pub fn uid(user: &str) -> u32 {
    FIRST_UID + NAMES.iter().position(|&name| name == user).unwrap() as u32
}

impl Lab {
    /// A running root server, with a folder for each user that only they can enter.
    pub fn shared(config: &str) -> Option<Lab> {
        let mut lab = has_root().then(|| Lab::idle(config))?;
        lab.add_people();
        lab.start();
        Some(lab)
    }

    /// Gives a server that has not yet started its own users and groups.
    pub fn add_people(&mut self) {
        let lines =
            |line: fn(&str, u32) -> String| NAMES.map(|name| line(name, uid(name))).concat();
        self.write(
            "passwd",
            lines(|name, uid| format!("{name}:x:{uid}:{uid}::/:/bin/sh\n"))
                + "root:x:0:0::/:/bin/sh\n",
        );
        self.write(
            "group",
            lines(|name, uid| format!("{name}:x:{uid}:\n"))
                + &format!("render:x:{RENDER_GID}:ann\n"),
        );
        for name in NAMES {
            fs::create_dir(self.path(name)).unwrap();
            fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o700)).unwrap();
            chown(self.path(name), Some(uid(name)), Some(uid(name))).unwrap();
        }
        self.share_binary();
        let with_users =
            "mount --bind passwd /etc/passwd && mount --bind group /etc/group && exec \"$@\"";
        self.server_prefix =
            ["unshare", "--mount", "sh", "-c", with_users, "sh"].map(String::from).into();
    }

    /// The checkout may be closed to other users.
    pub fn share_binary(&self) {
        if fs::hard_link(binary(), self.path("rota")).is_err() {
            self.install(binary(), "rota");
        }
    }

    pub fn command_as(&self, user: &str, line: &str) -> Command {
        let mut command = self.command_of(self.path("rota"), line);
        command
            .uid(uid(user))
            .gid(uid(user))
            .current_dir(self.path(user))
            .env("PATH", "/usr/bin:/bin");
        command
    }

    pub fn run_as(&self, user: &str, line: &str) -> Output {
        Output::of(&mut self.command_as(user, line))
    }

    #[track_caller]
    pub fn submit_as(&self, user: &str, line: &str) -> u64 {
        self.run_as(user, &format!("submit {line}")).ok().trim_end().parse().unwrap()
    }

    /// Says who is in a group of a [`Lab::shared`], and makes the group if need be.
    pub fn set_group(&self, group: &str, gid: u32, members: &[&str]) {
        self.replace_entry("group", group, &format!("{group}:x:{gid}:{}\n", members.join(",")));
    }

    pub fn set_primary_group(&self, user: &str, gid: u32) {
        self.replace_entry("passwd", user, &format!("{user}:x:{}:{gid}::/:/bin/sh\n", uid(user)));
    }

    pub fn delete_user(&self, user: &str) {
        self.replace_entry("passwd", user, "");
    }

    /// The file is written in place, since the server's namespace has that very file mounted.
    fn replace_entry(&self, file: &str, name: &str, entry: &str) {
        let old = self.read(file);
        let others = old.split_inclusive('\n').filter(|line| line.split(':').next() != Some(name));
        let new = others.collect::<String>() + entry;
        let file = fs::File::options().write(true).open(self.path(file)).unwrap();
        file.write_all_at(new.as_bytes(), 0).and_then(|()| file.set_len(new.len() as u64)).unwrap();
    }

    /// Runs a command as root, where it sees the server's users and groups.
    pub fn run_with_users(&self, line: &str) -> Output {
        let mut command = self.command_of(&self.server_prefix[0], "");
        Output::of(command.args(&self.server_prefix[1..]).arg(binary()).args(crate::words(line)))
    }
}
