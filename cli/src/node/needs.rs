//! Whether this machine has a job's user, folder and image.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::unistd::User;
use rota_core::job::{Finish, PutOffReason};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::pulls::Pulls;
use super::state::SharedState;
use crate::supervisor::files::{Existing, open_output};
use crate::supervisor::spawn::{Failure, Identity, SHORTAGE, check_folder, failure, unlaunched};
use crate::sys::{self, locked};
use crate::wire::link::{Needs, Report};

/// The user database and the folder may both be on a network that hangs.
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
pub const RECHECK_PAUSE: Duration = Duration::from_secs(2);
/// After this many checks the server is told anyway, and asks again if a job still waits.
const MAX_RECHECKS: u32 = 300;

/// A submission is waiting for the answer.
const INSPECTION_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct NeedsChecker {
    state: Arc<SharedState>,
    /// The reasons for declining jobs that are being checked again.
    watched: Mutex<BTreeSet<String>>,
    /// The keys of the folders that are being inspected.
    inspections: Mutex<BTreeSet<u64>>,
    pulls: Pulls,
}

/// Why a job cannot start here.
pub enum Unmet {
    /// The job's user or folder is not here.
    Missing(String),
    Hindered(PutOffReason),
    /// No other node would do better, so the job fails.
    Failed(String),
}

impl Unmet {
    pub fn put_off_reason(&self) -> Option<PutOffReason> {
        if let Unmet::Hindered(reason) = self { Some(reason.clone()) } else { None }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Unmet::Missing(why) | Unmet::Hindered(PutOffReason::Shortage(why)) => Some(why),
            Unmet::Hindered(_) | Unmet::Failed(_) => None,
        }
    }
}

impl From<Failure> for Unmet {
    fn from((code, why): Failure) -> Unmet {
        if code == SHORTAGE {
            Unmet::Hindered(PutOffReason::Shortage(why))
        } else {
            Unmet::Missing(why)
        }
    }
}

impl From<Unmet> for Finish {
    fn from(unmet: Unmet) -> Finish {
        match unmet {
            Unmet::Missing(why) => Finish::Declined(why),
            Unmet::Hindered(reason) => Finish::PutOff(reason),
            Unmet::Failed(why) => unlaunched((1, why)),
        }
    }
}

impl Needs {
    /// The uid and gid that the job has here. This may block.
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
            // They submitted the job here, so their directory may only be down, and the job waits.
            None if self.ids.is_some() => {
                return Err((SHORTAGE, format!("its user database does not know {user} just now")));
            }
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

    fn check(&self, pulls: &Pulls) -> Result<(u32, u32), Unmet> {
        let ids = self.check_folders()?;
        if let Some(image) = &self.image {
            pulls.check(image, ids)?;
        }
        Ok(ids)
    }

    fn check_folders(&self) -> Result<(u32, u32), Unmet> {
        let (uid, gid) = self.ids_here()?;
        Identity::new(uid, gid)
            .run(|| {
                if let Some(id) = &self.folder_id {
                    match id.is_at(self.folder.as_ref()) {
                        Ok(true) => {}
                        Err(error) if sys::is_shortage(&error) => {
                            return Err(failure("cannot look at the job's folder", &error));
                        }
                        _ => return Ok(Err(Unmet::Hindered(PutOffReason::OtherFolder))),
                    }
                }
                if let Some(path) = &self.environment
                    && !Path::new(path).join("bin").is_dir()
                {
                    return Err((1, format!("has no Python environment {} there", path.display())));
                }
                check_folder(&self.folder).map(|()| Ok((uid, gid)))
            })
            .map_err(|(code, why)| (code, format!("{} {why}", self.user)))?
    }
}

pub async fn with_timeout<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Unmet> + Send + 'static,
) -> Result<T, Unmet> {
    let done = timeout(CHECK_TIMEOUT, spawn_blocking(work)).await;
    done.ok().and_then(Result::ok).unwrap_or_else(|| {
        Err((SHORTAGE, "its user database or file system does not answer".into()).into())
    })
}

impl NeedsChecker {
    pub fn new(state: Arc<SharedState>) -> Arc<NeedsChecker> {
        Arc::new(NeedsChecker {
            state,
            watched: Mutex::default(),
            inspections: Mutex::default(),
            pulls: Pulls::default(),
        })
    }

    /// The uid and gid for a launch.
    pub async fn ids(
        self: &Arc<Self>,
        needs: &Needs,
        with_folder: bool,
    ) -> Result<(u32, u32), Unmet> {
        let with_folder = with_folder || needs.image.is_some();
        let pulls = self.pulls.clone();
        match needs.ids {
            Some(ids) if ids.0 == sys::own_uid() && !needs.vouched && !with_folder => Ok(ids),
            _ if with_folder => self.check_or_watch(needs, move |needs| needs.check(&pulls)).await,
            _ => self.check_or_watch(needs, |needs| Ok(needs.ids_here()?)).await,
        }
    }

    /// Empties the output now, since on a shared disk it may hold another node's by the launch.
    /// Returns a port that is free.
    pub async fn prepare(
        self: &Arc<Self>,
        needs: Needs,
        empty: Option<OsString>,
        unused_name: Option<OsString>,
    ) -> Result<u16, Unmet> {
        let pulls = self.pulls.clone();
        let prepare = move |needs: &Needs| {
            let (uid, gid) = match needs.check(&pulls) {
                // This answer cannot fail a job. The launch checks again, and does.
                Err(Unmet::Failed(_)) => needs.ids_here()?,
                checked => checked?,
            };
            let exists = |path: &OsString| Path::new(path).symlink_metadata().is_ok();
            let is_taken = Identity::new(uid, gid).run(|| {
                if let Some(path) = empty.filter(exists) {
                    // If this fails, so does the launch, with the reason.
                    let _ = open_output(path.as_ref(), Existing::Truncate);
                }
                Ok(unused_name.as_ref().is_some_and(exists))
            })?;
            if is_taken {
                return Err(Unmet::Hindered(PutOffReason::OutputTaken));
            }
            let bound = TcpListener::bind(("0.0.0.0", 0)).and_then(|port| port.local_addr());
            Ok(bound.map_err(|error| failure("it has no free port", &error))?.port())
        };
        self.check_or_watch(&needs, prepare).await
    }

    /// Reports which of these folders the node has. A folder that hangs holds only one thread.
    pub async fn inspect(self: Arc<Self>, mut folders: Vec<(u64, Needs)>) {
        folders.retain(|&(key, _)| locked(&self.inspections).insert(key));
        let mut checks = Vec::new();
        for (key, needs) in folders {
            let checker = self.clone();
            checks.push(spawn_blocking(move || {
                let found = needs.check_folders();
                locked(&checker.inspections).remove(&key);
                (key, found)
            }));
        }
        let deadline = Instant::now() + INSPECTION_TIMEOUT;
        let mut is_there = BTreeMap::new();
        for check in checks {
            let Ok(Ok((key, found))) = timeout_at(deadline, check).await else { continue };
            match found {
                Err(Unmet::Hindered(PutOffReason::Shortage(_))) => continue,
                Err(Unmet::Hindered(PutOffReason::OtherFolder)) => is_there.insert(key, false),
                _ => is_there.insert(key, true),
            };
        }
        self.state.report(Report::Inspected(is_there));
    }

    /// Runs a check that may block. If a need is unmet, the server is told once it is met.
    async fn check_or_watch<T: Send + 'static>(
        self: &Arc<Self>,
        needs: &Needs,
        check: impl FnOnce(&Needs) -> Result<T, Unmet> + Send + 'static,
    ) -> Result<T, Unmet> {
        let copy = needs.clone();
        let outcome = with_timeout(move || check(&copy)).await;
        if let Some(reason) = outcome.as_ref().err().and_then(Unmet::reason) {
            self.watch(Some(needs.clone()), reason, RECHECK_PAUSE);
        }
        outcome
    }

    /// Tells the server to try again after a pause, and once these needs are met.
    pub fn watch(self: &Arc<Self>, needs: Option<Needs>, reason: &str, mut pause: Duration) {
        if !locked(&self.watched).insert(reason.into()) {
            return;
        }
        let checker = self.clone();
        let reason = reason.to_owned();
        tokio::spawn(async move {
            for _ in 0..MAX_RECHECKS {
                sleep(std::mem::replace(&mut pause, RECHECK_PAUSE)).await;
                let Some(needs) = needs.clone() else { break };
                // One check at a time, however long it hangs.
                let (pulls, told) = (checker.pulls.clone(), reason.clone());
                // Once the reason is another, the server must hear that one.
                let is_lacking =
                    move || needs.check(&pulls).is_err_and(|unmet| unmet.reason() == Some(&told));
                if matches!(spawn_blocking(is_lacking).await, Ok(false)) {
                    break;
                }
            }
            locked(&checker.watched).remove(&reason);
            checker.state.report(Report::Supplied(reason));
        });
    }
}
