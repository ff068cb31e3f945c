//! A server and its nodes as real processes. Each node has a folder of its name.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Lab, Output, Value, binary, until};

/// Who sits at the nodes when the tests run as root. No user database knows them.
pub const STUDENT: u32 = 61_501;

pub struct Cluster {
    lab: Lab,
    pub address: String,
    nodes: BTreeMap<String, Child>,
    /// By node, a command line that it is started through.
    pub prefixes: BTreeMap<String, Vec<String>>,
    pub node_env: Vec<(&'static str, OsString)>,
}

/// An address on loopback that no other test has, so its port stays free across restarts.
pub fn own_loopback() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(2);
    let process = std::process::id();
    format!(
        "127.{}.{}.{}",
        1 + process / 250 % 250,
        process % 250,
        NEXT.fetch_add(1, Ordering::Relaxed) % 250
    )
}

impl Cluster {
    /// Rules for ws1, the server, to wsN, with two cards each. `more` continues `[cluster]`.
    pub fn idle(size: usize, address: &str, more: &str) -> Cluster {
        let cards = (1..=size).map(|nth| format!("nodes.ws{nth} = {{ simulated = true, features = 'ws{nth}', gpus = [{{ type = 'a', vram = '24G', count = 2 }}] }}\n"));
        Cluster::of(
            address,
            &format!(
                "{}scheduler.grace = '1s'\n[cluster]\nlisten = '{address}'\n{more}",
                cards.collect::<String>()
            ),
        )
    }

    pub fn of(address: &str, config: &str) -> Cluster {
        Cluster::around(Lab::idle(config), address)
    }

    /// `lab` is not yet running, and its rules listen on `address`.
    pub fn around(lab: Lab, address: &str) -> Cluster {
        fs::set_permissions(lab.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        lab.share_binary();
        Cluster {
            lab,
            address: address.into(),
            nodes: BTreeMap::new(),
            prefixes: BTreeMap::new(),
            node_env: Vec::new(),
        }
    }

    /// A running server, and as many nodes as have joined it.
    pub fn with(size: usize, more: &str) -> Cluster {
        let mut cluster = Cluster::idle(size, &format!("{}:7682", own_loopback()), more);
        cluster.start();
        (2..=size).for_each(|nth| cluster.join(&format!("ws{nth}"), ""));
        cluster
    }

    pub fn token(&self, options: &str) -> String {
        self.ok(&format!("invite {options}")).trim().into()
    }

    pub fn join(&mut self, node: &str, options: &str) {
        self.start_node(node, &format!("--join {} {options}", self.token(node)));
        self.await_node(node, "up");
    }

    /// For a node of [`Cluster::idle`]'s rules.
    pub fn let_speak_for_everyone(&self, node: &str) {
        let table = format!("nodes.{node} = {{ ");
        let opened = format!("{table}speaks_for = 'everyone', ");
        self.write("home/rota.toml", self.read("home/rota.toml").replace(&table, &opened));
        self.ok("config reload");
    }

    /// As whoever runs the tests.
    pub fn command_on(&self, node: &str, line: &str) -> Command {
        let mut command = self.command_of(self.path("rota"), line);
        command.env("ROTA_HOME", self.path(node)).env("ROTA", self.path("rota"));
        command
    }

    /// As an ordinary user who sits at the node.
    pub fn user_on(&self, node: &str, line: &str) -> Command {
        let mut command = self.command_on(node, line);
        if rustix::process::geteuid().is_root() {
            command.uid(STUDENT).gid(STUDENT).env("PATH", "/usr/bin:/bin");
        }
        command
    }

    pub fn run_on(&self, node: &str, line: &str) -> Output {
        Output::of(&mut self.user_on(node, line))
    }

    pub fn start_node(&mut self, node: &str, options: &str) {
        let mut line = self
            .prefixes
            .get(node)
            .into_iter()
            .flatten()
            .map(Into::into)
            .chain([self.path("rota")]);
        let mut command = self.command_of(line.next().unwrap(), "");
        command
            .args(line)
            .arg("node")
            .args(options.split_whitespace())
            .env("ROTA_HOME", self.path(node))
            .envs(self.node_env.iter().cloned());
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path(&format!("{node}.log")))
            .unwrap();
        assert!(
            self.nodes
                .insert(node.into(), command.stdout(Stdio::null()).stderr(log).spawn().unwrap())
                .is_none()
        );
    }

    pub fn kill_node(&mut self, node: &str) {
        self.nodes.get_mut(node).unwrap().kill().unwrap();
        self.await_exit(node);
    }

    pub fn await_exit(&mut self, node: &str) -> Option<i32> {
        self.nodes.remove(node).unwrap().wait().unwrap().code()
    }

    pub fn node(&self, name: &str) -> Value {
        self.list("nodes").into_iter().find(|node| node["name"] == name).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_node(&self, name: &str, state: &str) {
        until(&format!("{name} is {state}"), || self.node(name)["state"] == state);
    }

    /// A new file in the place of the one that the nodes run, as an upgrade leaves it.
    pub fn replace_binary(&self) {
        self.install(binary(), "rota");
    }
}

impl Deref for Cluster {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Lab {
        &mut self.lab
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (name, node) in &mut self.nodes {
            let _ = node.kill().and_then(|()| node.wait());
            if std::thread::panicking() {
                eprintln!("{name}'s log:\n{}", self.lab.read(&format!("{name}.log")));
            }
        }
    }
}
