//! Whether this machine has a job's user and folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::User;
use rota_core::job::{Finish, Hindrance};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Node;
use crate::supervisor::files::{Existing, open_output};
use crate::supervisor::spawn::{Failure, Identity, SHORTAGE, check_folder, failure};
use crate::sys;
use crate::wire::link::{Needs, Report};

/// The user database and the folder may both be on a network that hangs.
const PATIENCE: Duration = Duration::from_secs(20);
pub const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// After this many looks the server is told anyway, and asks again if a job still waits.
const MAX_LOOKS: u32 = 300;

/// A submission is waiting for the answer.
const INSPECTION_TIMEOUT: Duration = Duration::from_millis(1500);

/// Why a job cannot start here.
pub enum Lack {
    /// Its user or its folder.
    Missing(String),
    Hindered(Hindrance),
}

impl Lack {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Lack::Missing(why) | Lack::Hindered(Hindrance::Shortage(why)) => Some(why),
            Lack::Hindered(_) => None,
        }
    }
}

impl From<Failure> for Lack {
    fn from((code, why): Failure) -> Lack {
        if code == SHORTAGE { Lack::Hindered(Hindrance::Shortage(why)) } else { Lack::Missing(why) }
    }
}

impl From<Lack> for Finish {
    fn from(lack: Lack) -> Finish {
        match lack {
            Lack::Missing(why) => Finish::Declined(why),
            Lack::Hindered(hindrance) => Finish::PutOff(hindrance),
        }
    }
}

impl Needs {
    /// The uid and gid that the job has here. It may block.
    pub fn ids_here(&self) -> Result<(u32, u32), Failure> {
        let user = &*self.user;
        let find = || {
            if let Some((uid, gid)) = self.ids
                && sys::try_user_name(uid)? == user
            {
                return Ok(Some((uid, gid)));
            }
            if let Some(found) = sys::looked_up(User::from_name(user))? {
                return Ok(Some((found.uid.as_raw(), found.gid.as_raw())));
            }
            // A user whom no database knows goes by their number.
            let Ok(uid) = user.parse() else { return Ok(None) };
            Ok((sys::try_user_name(uid)? == user).then_some((uid, uid)))
        };
        let why = match find().map_err(|error| failure("cannot look up its user", &error))? {
            None => format!("it has no user {user}"),
            Some((uid, _)) if !crate::daemon::serves(uid) => {
                format!("it runs only the jobs of {}", sys::user_name(sys::own_uid()))
            }
            Some((uid, _))
                if self.vouched && sys::own_uid() == 0 && sys::is_system_account(uid) =>
            {
                format!("{user} is a system account there")
            }
            Some(ids) => return Ok(ids),
        };
        Err((1, why))
    }

    fn check(&self) -> Result<(u32, u32), Lack> {
        let (uid, gid) = self.ids_here()?;
        Identity::new(uid, gid)
            .run(|| {
                if let Some(id) = &self.folder_id {
                    match id.is_at(self.folder.as_ref()) {
                        Ok(true) => {}
                        Err(error) if sys::is_shortage(&error) => {
                            return Err(failure("cannot look at the job's folder", &error));
                        }
                        _ => return Ok(Err(Lack::Hindered(Hindrance::OtherFolder))),
                    }
                }
                check_folder(&self.folder).map(|()| Ok((uid, gid)))
            })
            .map_err(|(code, why)| (code, format!("{} {why}", self.user)))?
    }
}

pub(super) async fn patiently<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Lack> + Send + 'static,
) -> Result<T, Lack> {
    let done = timeout(PATIENCE, spawn_blocking(work)).await;
    done.ok().and_then(Result::ok).unwrap_or_else(|| {
        Err((SHORTAGE, "its user database or file system does not answer".into()).into())
    })
}

pub(super) async fn ids(needs: Needs, with_folder: bool) -> Result<(u32, u32), Lack> {
    patiently(move || if with_folder { needs.check() } else { Ok(needs.ids_here()?) }).await
}

/// Empties the output now, since on a shared disk it may hold another node's by the launch. Returns
/// a port that is free.
pub(super) async fn prepare(
    needs: Needs,
    empty: Option<OsString>,
    unused_name: Option<OsString>,
) -> Result<u16, Lack> {
    patiently(move || {
        let (uid, gid) = needs.check()?;
        let exists = |path: &&OsString| Path::new(path).symlink_metadata().is_ok();
        let is_taken = Identity::new(uid, gid).run(|| {
            // If this fails, so does the launch, with the reason.
            let _ =
                empty.iter().find(exists).map(|path| open_output(path.as_ref(), Existing::Emptied));
            Ok(unused_name.iter().any(|path| exists(&path)))
        })?;
        if is_taken {
            return Err(Lack::Hindered(Hindrance::OutputTaken));
        }
        let bound = TcpListener::bind(("0.0.0.0", 0)).and_then(|listener| listener.local_addr());
        Ok(bound.map_err(|error| failure("it has no free port", &error))?.port())
    })
    .await
}

impl Node {
    /// Reports which of these folders it has. One that hangs is looked at by one thread only.
    pub(super) async fn inspect(self: Arc<Node>, mut folders: Vec<(u64, Needs)>) {
        folders.retain(|&(key, _)| self.memory().inspections.insert(key));
        let look = |(key, needs): (u64, Needs)| {
            let node = self.clone();
            spawn_blocking(move || {
                let found = needs.check();
                node.memory().inspections.remove(&key);
                match found {
                    Err(Lack::Hindered(Hindrance::Shortage(_))) => None,
                    found => {
                        Some((key, !matches!(found, Err(Lack::Hindered(Hindrance::OtherFolder)))))
                    }
                }
            })
        };
        let (looks, deadline) = (
            folders.into_iter().map(look).collect::<Vec<_>>(),
            Instant::now() + INSPECTION_TIMEOUT,
        );
        let mut is_there = BTreeMap::new();
        for look in looks {
            is_there.extend(timeout_at(deadline, look).await.ok().and_then(Result::ok).flatten());
        }
        self.report(Report::Inspected(is_there));
    }

    /// Tells the server when what a job was declined for is there.
    pub(super) fn watch_lack(self: &Arc<Node>, needs: &Needs, lack: &Lack) {
        if let Some(reason) = lack.reason() {
            self.watch(Some(needs.clone()), reason, LOOK_AGAIN);
        }
    }

    /// Tells the server to try again after a pause, and once these needs are met.
    pub(super) fn watch(self: &Arc<Node>, needs: Option<Needs>, reason: &str, mut pause: Duration) {
        if !self.memory().lacks.insert(reason.into()) {
            return;
        }
        let (node, reason) = (self.clone(), reason.to_owned());
        tokio::spawn(async move {
            for _ in 0..MAX_LOOKS {
                sleep(std::mem::replace(&mut pause, LOOK_AGAIN)).await;
                let Some(needs) = needs.clone() else { break };
                // One look at a time, however long it hangs.
                let is_lacking = move || needs.check().is_err_and(|lack| lack.reason().is_some());
                if matches!(spawn_blocking(is_lacking).await, Ok(false)) {
                    break;
                }
            }
            node.memory().lacks.remove(&reason);
            node.report(Report::Supplied(reason));
        });
    }
}
