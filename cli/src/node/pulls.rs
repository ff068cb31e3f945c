//! The images that this node is pulling. A job whose image is not here yet goes back to the queue, so
//! that it holds no card meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rota_core::job::RunId;

use super::errand::Errand;
use super::needs::Unmet;
use crate::image::{self, cache::Entry};
use crate::supervisor::spawn::{Identity, SHORTAGE, failure};
use crate::sys::locked;
use crate::wire::link::ImageNeeds;

const MAX_PULLS_PER_USER: usize = 2;
/// A job may wait long for a card before it hears that its pull has failed.
const FAILURE_LIFETIME: Duration = Duration::from_secs(7 * 86_400);

/// A user, and the path in their cache.
type Key = (u32, PathBuf);

#[derive(Clone, Default)]
pub struct Pulls(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// Each pull, with the jobs that wait for it.
    running: BTreeMap<Key, BTreeSet<RunId>>,
    /// A failure is told only to the jobs that waited, so a later job tries afresh.
    failed: BTreeMap<(Key, RunId), (String, Instant)>,
}

impl Pulls {
    /// Fails unless the image can be run now, and starts its pull if that would help. This may block.
    pub fn check(&self, needs: &ImageNeeds, (uid, gid): (u32, u32)) -> Result<(), Unmet> {
        let ImageNeeds { image, mounts, environment, asker } = needs;
        let apptainer =
            image::find_apptainer().ok_or(Unmet::Missing(image::NO_APPTAINER.into()))?;
        let identity = Identity::new(uid, gid);
        let find = || {
            image::check_files(image, mounts.as_deref())?;
            Entry::find(image, environment).map(|entry| (entry.is_ready(), entry))
        };
        let (is_ready, entry) = identity.run(|| find().map_err(|why| (1, format!("{why:#}"))))?;
        if is_ready {
            return Ok(());
        }
        let key = (uid, entry.path.clone());
        let mut table = locked(&self.0);
        if let Some((why, _)) = table.failed.get(&(key.clone(), *asker)) {
            return Err(Unmet::Failed(why.clone()));
        }
        if !table.running.contains_key(&key) {
            if table.running.keys().filter(|(user, _)| *user == uid).count() >= MAX_PULLS_PER_USER {
                return Err((SHORTAGE, format!("it pulls other images before {image}")).into());
            }
            let (pulls, key) = (self.clone(), key.clone());
            let errand = Errand::Pull {
                image: image.clone(),
                environment: environment.clone(),
                apptainer: apptainer.into(),
            };
            let pull = move || {
                let filled = errand.run(&identity, None, None);
                pulls.finish(key, filled.err().map(|(_, why)| why));
            };
            let started = std::thread::Builder::new().spawn(pull);
            started.map_err(|error| failure("cannot start a thread", &error))?;
        }
        table.running.entry(key).or_default().insert(*asker);
        Err((SHORTAGE, format!("it is pulling the image {image}")).into())
    }

    fn finish(&self, key: Key, failure: Option<String>) {
        let mut table = locked(&self.0);
        table.failed.retain(|_, (_, since)| since.elapsed() < FAILURE_LIFETIME);
        let askers = table.running.remove(&key).unwrap_or_default();
        let Some(why) = failure else { return };
        for asker in askers {
            table.failed.insert((key.clone(), asker), (why.clone(), Instant::now()));
        }
    }
}
