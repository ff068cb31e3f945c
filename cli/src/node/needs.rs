//! Whether this machine has a job's user and folder.

use std::ffi::OsString;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::User;

use super::Node;
use crate::supervisor::spawn::{Identity, check_folder, open_output};
use crate::sys;
use crate::wire::link::{Needs, Report};

/// The user database and the folder may both be on a network that hangs.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// After this many looks the server is told anyway, and asks again if a job still waits.
const MOST_LOOKS: u32 = 300;

impl Needs {
    /// The uid and gid that the job has here. It may block.
    pub fn ids_here(&self) -> Result<(u32, u32), String> {
        let user = &*self.user;
        let by_name = || {
            User::from_name(user)
                .ok()
                .flatten()
                .map(|found| (found.uid.as_raw(), found.gid.as_raw()))
        };
        // A user whom no database knows goes by their number.
        let by_number = || {
            user.parse().ok().map(|uid| (uid, uid)).filter(|&(uid, _)| sys::user_name(uid) == user)
        };
        let given = self.ids.filter(|&(uid, _)| sys::user_name(uid) == user);
        match given.or_else(by_name).or_else(by_number) {
            None => Err(format!("it has no user {user}")),
            Some((uid, _)) if !crate::daemon::serves(uid) => {
                Err(format!("it runs only the jobs of {}", sys::user_name(sys::own_uid())))
            }
            Some((uid, _))
                if self.vouched && sys::own_uid() == 0 && sys::is_system_account(uid) =>
            {
                Err(format!("{user} is a system account there"))
            }
            Some(ids) => Ok(ids),
        }
    }

    fn check(&self) -> Result<(u32, u32), String> {
        let (uid, gid) = self.ids_here()?;
        Identity::new(uid, gid)
            .run(|| check_folder(&self.folder))
            .map_err(|(_, why)| format!("{} {why}", self.user))?;
        Ok((uid, gid))
    }
}

pub(super) async fn patiently<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let done = tokio::time::timeout(PATIENCE, tokio::task::spawn_blocking(work)).await;
    done.ok()
        .and_then(Result::ok)
        .unwrap_or_else(|| Err("its user database or file system does not answer".into()))
}

pub(super) async fn ids(needs: Needs, with_folder: bool) -> Result<(u32, u32), String> {
    patiently(move || if with_folder { needs.check() } else { needs.ids_here() }).await
}

/// Empties the output now, since on a shared disk it may hold another node's by the launch. Returns
/// a port that is free.
pub(super) async fn prepare(needs: Needs, empty: Option<OsString>) -> Result<u16, String> {
    patiently(move || {
        let (uid, gid) = needs.check()?;
        // If this fails, so does the launch, with the reason.
        let _ = empty.map(|path| {
            Identity::new(uid, gid).run(|| {
                std::path::Path::new(&path)
                    .exists()
                    .then(|| open_output(path.as_ref(), true))
                    .transpose()
            })
        });
        let bound = TcpListener::bind(("0.0.0.0", 0)).and_then(|listener| listener.local_addr());
        bound
            .map(|address| address.port())
            .map_err(|error| format!("it has no free port: {}", sys::reason(&error)))
    })
    .await
}

impl Node {
    /// Tells the server when what a job was declined for is there.
    pub(super) fn watch_lack(self: &Arc<Node>, needs: Needs, reason: &str) {
        if !self.memory().lacks.insert(reason.into()) {
            return;
        }
        let (node, reason) = (self.clone(), reason.to_owned());
        tokio::spawn(async move {
            for _ in 0..MOST_LOOKS {
                tokio::time::sleep(LOOK_AGAIN).await;
                // One look at a time, however long it hangs.
                let needs = needs.clone();
                if tokio::task::spawn_blocking(move || needs.check())
                    .await
                    .is_ok_and(|found| found.is_ok())
                {
                    break;
                }
            }
            node.memory().lacks.remove(&reason);
            node.report(Report::Supplied(reason));
        });
    }
}
