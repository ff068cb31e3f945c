//! The containers that jobs start with `docker run` or `podman run`. An engine starts them, so they
//! do not descend from the job.
//!
//! Each run has a key that only this node can make. The options that the job gives to its engine put
//! the key in the container's environment, which other users cannot read. Even with the key, a process
//! counts only if it is root's or the job's user's, or if an engine of theirs has started it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek};
use std::os::unix::fs::DirEntryExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rota_core::hardware::Vendor;
use rota_core::job::RunId;
use rustix::process::{Pid, Signal};

use super::environment::VisibleCards;
use super::folders::Folders;
use super::process_scan::supervisors;
use crate::snapshot::hex;
use crate::sys::processes::{self, Table};
use crate::sys::{self, locked};
use crate::wire::run::RunFiles;
use crate::wire::tls::digest;

const KEY_VARIABLE: &str = "ROTA_CONTAINER_KEY";
/// Tells a container from whatever else has come by the job's environment.
pub const INSIDE_VARIABLE: &str = "ROTA_IN_CONTAINER";

const MONITORS: [&str; 2] = ["containerd-shim", "conmon"];

/// How long a container that its job has left behind may tidy up.
pub const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const DOCKER_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Containers {
    folders: Folders,
    secret: Vec<u8>,
    /// When Docker was asked of each container, by its id, and the key if it gave one.
    inspected: Mutex<BTreeMap<String, (Instant, Option<String>)>>,
    /// The processes that are known to be in no container, each with its inode number in `/proc`,
    /// which a later process of the same id does not have.
    outside: Mutex<BTreeSet<(u32, u64)>>,
}

/// A container's first process, or one that was started in it later.
pub struct Member {
    pub pid: Pid,
    pub run: RunId,
    /// The container's id, if the machine's own Docker runs it.
    docker_id: Option<String>,
}

impl Containers {
    pub fn new(state: &Path, folders: &Folders) -> io::Result<Containers> {
        let path = state.join("container-key");
        let mut secret = std::fs::read(&path).unwrap_or_default();
        if secret.len() != 32 {
            secret = sys::random_bytes::<32>()?.into();
            // On a full disk, the keys last only until the node restarts.
            let _ = sys::replace_file(&path, 0o600, &secret);
        }
        // Runs get their ids again once their files have been deleted.
        secret.extend(folders.identity().bytes());
        Ok(Containers {
            folders: folders.clone(),
            secret,
            inspected: Mutex::default(),
            outside: Mutex::default(),
        })
    }

    fn key(&self, run: RunId, uid: u32) -> String {
        let claim = format!("{}.{}.{uid}", run.job, run.attempt);
        let proof = digest(&[claim.as_bytes(), &self.secret].concat());
        format!("{claim}.{}", hex(&proof[..16]))
    }

    /// The run and the user that this node has given the key to.
    fn holder_of(&self, key: &str) -> Option<(RunId, u32)> {
        let (run, uid) = (RunFiles::run_of(key)?, key.split('.').nth(2)?.parse().ok()?);
        (self.key(run, uid) == key).then_some((run, uid))
    }

    /// The key is passed by its name, since anyone can read a command line.
    pub fn variables(
        &self,
        run: RunId,
        uid: u32,
        visible: &VisibleCards,
    ) -> Vec<(&'static str, String)> {
        let mut common = format!(
            "--init --label=rota.job={} --env={KEY_VARIABLE} --env={INSIDE_VARIABLE}=1 \
             --env=NVIDIA_VISIBLE_DEVICES",
            run.job
        );
        if visible.of(Vendor::Amd).next().is_some() {
            common += " --device=/dev/kfd";
        }
        for (_, info) in visible.of(Vendor::Amd).chain(visible.of(Vendor::Intel)) {
            let card = visible.sample.and_then(|sample| sample.card(&info.uuid));
            for device in card.iter().flat_map(|card| &card.devices) {
                let option = format!(" --device={}", device.display());
                if !common.contains(&option) {
                    common += &option;
                }
            }
        }
        let uuids: Vec<&str> = visible.of(Vendor::Nvidia).map(|(_, card)| &*card.uuid).collect();
        let (mut docker, mut podman) = (common.clone(), common);
        if !uuids.is_empty() {
            // Docker reads this value as CSV, so the quotes are a part of it.
            docker += &format!(" --gpus=\"device={}\"", uuids.join(","));
        }
        podman.extend(uuids.iter().map(|uuid| format!(" --device=nvidia.com/gpu={uuid}")));
        vec![
            (KEY_VARIABLE, self.key(run, uid)),
            ("ROTA_DOCKER_OPTIONS", docker),
            ("ROTA_PODMAN_OPTIONS", podman),
        ]
    }

    /// Those of the `candidates` that are in a run's container. Their descendants are too.
    pub fn among(&self, table: &Table, candidates: impl Iterator<Item = Pid>) -> Vec<Member> {
        candidates.filter_map(|pid| self.member(table, pid)).collect()
    }

    fn member(&self, table: &Table, pid: Pid) -> Option<Member> {
        table.get_alive(pid)?;
        let monitor = table.parent(pid).filter(|&parent| is_monitor(table, parent));
        let docker_id = monitor.and_then(docker_id);
        let key = match &docker_id {
            // Only root can read the environment of another user's process.
            Some(id) if sys::own_uid() != 0 => self.ask_docker(id)?,
            _ => processes::variable(pid, INSIDE_VARIABLE)
                .and_then(|_| processes::variable(pid, KEY_VARIABLE))?,
        };
        let (run, uid) = self.holder_of(&key)?;
        let is_trusted = |pid| processes::owner(pid).is_some_and(|owner| [0, uid].contains(&owner));
        (is_trusted(pid) || monitor.is_some_and(is_trusted)).then_some(Member {
            pid,
            run,
            docker_id,
        })
    }

    fn ask_docker(&self, id: &str) -> Option<String> {
        // An answer lapses, since Docker may have been too busy to give it.
        const LIFETIME: Duration = Duration::from_secs(60);
        locked(&self.inspected).retain(|_, (asked, _)| asked.elapsed() < LIFETIME);
        if let Some((_, known)) = locked(&self.inspected).get(id) {
            return known.clone();
        }
        let listed = docker(&["inspect", "--format={{json .Config.Env}}", id]);
        let variables: Vec<String> = serde_json::from_str(&listed.ok()?).unwrap_or_default();
        let value = |name: &str| {
            variables.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
        };
        let key = value(INSIDE_VARIABLE).and(value(KEY_VARIABLE)).map(String::from);
        locked(&self.inspected).insert(id.into(), (Instant::now(), key.clone()));
        key
    }

    /// Ends the containers of a run that is over. This blocks until they have gone.
    pub fn end_of(&self, run: RunId, grace: Duration) {
        if self.may_be_any() {
            self.end(grace, |_, other| other == run);
        }
    }

    /// Every run's end asks this, so it reads only of the processes that are new since it last did.
    fn may_be_any(&self) -> bool {
        /// A younger process may have yet to become a container's program.
        const SETTLED_SECS: u64 = 10;
        let now = sys::clock::uptime_ms().max(0) as u64 / 1000;
        let listed = sys::entries("/proc")
            .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino())));
        let known = locked(&self.outside).clone();
        let (mut outside, new): (BTreeSet<_>, BTreeSet<_>) =
            listed.partition(|key| known.contains(key));
        let mut is_any = false;
        for key in new {
            let Some((pid, stat)) =
                processes::pid(key.0).and_then(|pid| Some((pid, processes::stat(pid)?)))
            else {
                continue;
            };
            let parent = Pid::from_raw(stat.parent).and_then(processes::stat);
            if parent.is_some_and(|parent| MONITORS.contains(&&*parent.name))
                || processes::variable(pid, INSIDE_VARIABLE).is_some()
            {
                is_any = true;
            } else if stat.start_ticks / rustix::param::clock_ticks_per_second() + SETTLED_SECS
                < now
            {
                outside.insert(key);
            }
        }
        *locked(&self.outside) = outside;
        is_any
    }

    /// Ends the containers of the runs that ended while nobody looked after them.
    pub fn end_orphans(&self) {
        self.end(LEFTOVER_GRACE, |table, run| {
            supervisors(table, &self.folders).iter().all(|&(_, alive)| alive != run)
        });
    }

    fn end(&self, grace: Duration, is_over: impl Fn(&Table, RunId) -> bool) {
        let began = Instant::now();
        let mut has_had_term = false;
        while began.elapsed() < grace.saturating_add(KILL_TIMEOUT) {
            let table = Table::read();
            let mut members = self.among(&table, table.pids());
            members.retain(|member| is_over(&table, member.run));
            if members.is_empty() {
                return;
            }
            if !has_had_term || began.elapsed() >= grace {
                signal(&table, &members, if has_had_term { Signal::KILL } else { Signal::TERM });
            }
            has_had_term = true;
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

/// Docker is asked where it can be, since it would restart a container that only died. TERM goes to
/// a container's first process, which passes it on.
fn signal(table: &Table, members: &[Member], signal: Signal) {
    let pids: Vec<Pid> = members.iter().map(|member| member.pid).collect();
    let below = table.descendants(&pids);
    for member in members.iter().filter(|member| !below.contains(&member.pid)) {
        let was_asked = member.docker_id.as_ref().is_some_and(|id| {
            let said = docker(&["kill", &format!("--signal={}", signal.as_raw()), id]);
            said.is_ok_and(|said| !said.is_empty())
        });
        if !was_asked {
            processes::send(&[member.pid], signal);
        }
    }
    if signal == Signal::KILL {
        processes::send(&[pids, below].concat(), signal);
    }
}

/// Whether the process is of the kind that an engine keeps above each container.
pub fn is_monitor(table: &Table, pid: Pid) -> bool {
    table.get(pid).is_some_and(|stat| MONITORS.contains(&&*stat.name))
}

fn docker_id(monitor: Pid) -> Option<String> {
    let words = processes::arguments(monitor);
    let after = |option: &str| words.iter().skip_while(|word| *word != option).nth(1)?.to_str();
    let id = after("-id").filter(|id| id.chars().all(|c| c.is_ascii_hexdigit()))?;
    (after("-namespace")? == "moby" && processes::owner(monitor)? == 0).then(|| id.into())
}

/// What Docker's client prints, which is nothing if it is refused.
fn docker(words: &[&str]) -> io::Result<String> {
    let mut output = tempfile::tempfile()?;
    let mut command = Command::new("docker");
    command.args(words).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null());
    sys::wait_at_most(command.spawn()?, DOCKER_TIMEOUT)?;
    let mut text = String::new();
    output.rewind()?;
    output.read_to_string(&mut text)?;
    Ok(text.trim().into())
}
