//! The copies in which this node runs snapshot jobs: where each goes, and when it is made and released.

use std::collections::BTreeMap;
use std::os::unix::fs::lchown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rota_core::job::{Finish, RunId};
use tokio::time::timeout;

use super::errand::{Errand, NOT_COPIED};
use super::needs::with_timeout;
use super::state::SharedState;
use crate::payload::Workdir;
use crate::snapshot::relocate::relocate;
use crate::snapshot::workdir::prepare_base;
use crate::supervisor::spawn::{Failure, Identity, SHORTAGE, node_fault, unlaunched};
use crate::sys::{self, locked, socket};
use crate::wire::link::{Checkout, Connection, Needs, Report};
use crate::wire::run::Launch;

const STEP_TIMEOUT: Duration = Duration::from_secs(20);
const COPY_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Copies {
    /// Holds the copies of users who have no folder of their own on this node.
    last_resort: PathBuf,
    state: Arc<SharedState>,
    /// The runs that wait for the server to connect.
    waiting: Mutex<BTreeMap<RunId, mpsc::Sender<UnixStream>>>,
}

impl Copies {
    pub fn new(home: &Path, state: Arc<SharedState>) -> Arc<Copies> {
        Arc::new(Copies { last_resort: home.join("work"), state, waiting: Mutex::default() })
    }

    /// Makes the copy, and gives the launch that runs in it. `checkout` learns where the copy is.
    pub async fn check_out(
        self: &Arc<Self>,
        run: RunId,
        checkout: &mut Checkout,
        mut launch: Launch,
    ) -> Result<Launch, Finish> {
        let (copies, wanted, ids) = (self.clone(), checkout.clone(), (launch.uid, launch.gid));
        let home = launch.environment.iter().rfind(|(name, _)| name == "HOME");
        let home = home.map(|(_, path)| PathBuf::from(path));
        let place = with_timeout(move || Ok(copies.place(&wanted, home, ids))).await?;
        let workdir = checkout.workdir.insert(place.map_err(unlaunched)?).clone();

        let (sender, connections) = mpsc::channel();
        locked(&self.waiting).insert(run, sender);
        self.state.report(Report::CheckingOut { run, workdir: workdir.clone() });
        let Checkout { snapshot, holder, .. } = checkout.clone();
        let make = move || {
            let server =
                connections.recv_timeout(STEP_TIMEOUT).or(Err((SHORTAGE, NOT_COPIED.into())))?;
            let identity = Identity::new(ids.0, ids.1);
            let errand =
                Errand::CheckOut { snapshot: snapshot.clone(), workdir: workdir.clone(), holder };
            errand.run(&identity, Some(server), Some(COPY_TIMEOUT))?;
            identity.run(|| {
                relocate(&mut launch, &snapshot, &workdir);
                Ok(launch)
            })
        };
        let made =
            timeout(2 * COPY_TIMEOUT, sys::on_own_thread(make)).await.ok().and_then(Result::ok);
        locked(&self.waiting).remove(&run);
        made.unwrap_or(Err((SHORTAGE, NOT_COPIED.into()))).map_err(unlaunched)
    }

    /// Takes the server's answer to a [`Report::CheckingOut`].
    pub async fn connect(&self, run: RunId, server: Connection) {
        let waiting = locked(&self.waiting).remove(&run);
        if let Some(waiting) = waiting
            && let Ok((server, passing)) = socket::bridge(server)
        {
            let _ = waiting.send(server);
            passing.await;
        }
    }

    /// Call it before the run's end is reported, since the run's id may then be used again.
    pub async fn release(&self, Checkout { snapshot, workdir, holder, .. }: Checkout, user: Needs) {
        let Some(workdir) = workdir else { return };
        let released = sys::on_own_thread(move || {
            let (uid, gid) = user.ids_here()?;
            let errand = Errand::Release { snapshot, workdir, holder };
            errand.run(&Identity::new(uid, gid), None, Some(COPY_TIMEOUT))
        });
        let _ = timeout(STEP_TIMEOUT, released).await;
    }

    /// The copy goes on the project's own disk if it can, where other nodes may see it too.
    fn place(
        &self,
        Checkout { snapshot, name, folder, folder_id, workdir, .. }: &Checkout,
        home: Option<PathBuf>,
        (uid, gid): (u32, u32),
    ) -> Result<Workdir, Failure> {
        let identity = Identity::new(uid, gid);
        let inside = |base: PathBuf, has_project| Workdir {
            path: base.join(name).join(snapshot.folder_name()).into(),
            has_project,
        };
        let (found, has_project) = identity.run(|| {
            // An earlier run's checkpoints are there.
            let base_of =
                |known: &Workdir| Path::new(&known.path).ancestors().nth(2).map(Path::is_dir);
            if let Some(known) = workdir.as_ref().filter(|known| base_of(known) == Some(true)) {
                return Ok((Some(known.clone()), known.has_project));
            }
            let root = PathBuf::from(&snapshot.root);
            let has_project = match folder_id {
                Some(id) => id.is_at(folder.as_ref()).unwrap_or(false),
                None => root.is_dir(),
            };
            let mut bases = has_project.then_some(root).into_iter().chain(home);
            let base = bases.find_map(|base| prepare_base(&base));
            Ok((base.map(|base| inside(base, has_project)), has_project))
        })?;
        if let Some(found) = found {
            return Ok(found);
        }
        let own = self.last_resort.join(uid.to_string());
        sys::ensure_folder(&self.last_resort, 0o711)
            .and_then(|()| sys::ensure_folder(&own, 0o700))
            .and_then(|()| lchown(&own, Some(uid), None))
            .map_err(|error| node_fault("cannot make a folder for the snapshot", &error))?;
        let base = identity.run(|| Ok(prepare_base(&own)))?;
        let base = base.ok_or_else(|| (1, format!("cannot write to {}", own.display())))?;
        Ok(inside(base, has_project))
    }
}
