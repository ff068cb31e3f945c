//! A user's images, pulled or converted once. Call all of this as that user.
//!
//! An entry gets its name by a rename, so one that exists is whole. A lock beside it lets one process
//! make it, also among nodes that share the home folder.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};

use super::reference::{Reference, Source};
use crate::payload::{Environment, set_default};
use crate::snapshot::hex;
use crate::sys;
use crate::wire::tls::digest;

const PULL_TIMEOUT: Duration = Duration::from_secs(4 * 3600);

pub struct Entry {
    /// What Apptainer runs.
    pub path: PathBuf,
    /// What that is built from, unless it is the user's own file or folder.
    origin: Option<String>,
    is_unpacked: bool,
}

impl Entry {
    pub fn find(image: &str, environment: &Environment) -> Result<Entry> {
        // Apptainer mounts a file through FUSE. Without that, it would unpack it at every start.
        let is_unpacked = access("/dev/fuse", Access::READ_OK | Access::WRITE_OK).is_err();
        let own = |path| Ok(Entry { path, origin: None, is_unpacked });
        let (origin, file) = match Reference::typed(image)?.source()? {
            Source::Folder(path) => return own(path),
            Source::Packed(path) if !is_unpacked => return own(path),
            Source::Packed(path) => (path.display().to_string(), Some(path)),
            Source::Archive { scheme, path } => (format!("{scheme}{}", path.display()), Some(path)),
            Source::Registry(address) => (address, None),
        };
        let file = file.map(fs::metadata).transpose()?;
        let version = file.map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        let key = digest(format!("{origin} {version:?}").as_bytes());
        let label = origin.rsplit('/').next().unwrap_or_default().chars().take(60);
        let label: String =
            label.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        let ending = if is_unpacked { "" } else { ".sif" };
        let path = folder(environment)?.join(format!("{label}-{}{ending}", hex(&key[..8])));
        Ok(Entry { path, origin: Some(origin), is_unpacked })
    }

    pub fn is_ready(&self) -> bool {
        self.path.exists()
    }

    /// Makes the entry unless it is there, which may take long. Returns its path.
    pub fn fill(self, apptainer: &Path, environment: &Environment) -> Result<PathBuf> {
        let Some(origin) = self.origin.as_ref().filter(|_| !self.is_ready()) else {
            return Ok(self.path);
        };
        let cannot_write = || format!("cannot keep the image in {}", self.path.display());
        let lock = File::options().create(true).append(true).read(true).open(self.beside("lock"));
        let lock = lock.and_then(|file| file.lock().map(|()| file)).with_context(cannot_write)?;
        if !self.is_ready() {
            let work = self.beside("part");
            let _ = fs::remove_dir_all(&work);
            fs::create_dir(&work).with_context(cannot_write)?;
            let built = self.build(origin, &work, lock.try_clone()?, apptainer, environment);
            let _ = fs::remove_dir_all(&work);
            built.with_context(|| format!("cannot get the image {origin}"))?;
        }
        Ok(self.path)
    }

    fn beside(&self, ending: &str) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default().display();
        self.path.with_file_name(format!(".{name}.{ending}"))
    }

    /// Apptainer holds the lock too, as its input, since it outlives a node that is restarted.
    fn build(
        &self,
        origin: &str,
        work: &Path,
        lock: File,
        apptainer: &Path,
        environment: &Environment,
    ) -> Result<()> {
        let mut environment = environment.clone();
        environment.retain(|(name, _)| super::is_needed_to_pull(name));
        // The layers would otherwise be kept too, which doubles the room that an image takes.
        set_default(&mut environment, "APPTAINER_CACHEDIR", &work.join("layers").to_string_lossy());
        let (image, log) = (work.join("image"), work.join("log"));
        let mut command = super::apptainer_command(apptainer, &environment);
        command.arg("build").current_dir(work);
        if self.is_unpacked {
            command.args(["--sandbox", "--fix-perms"]);
        }
        command
            .arg(&image)
            .arg(origin)
            .stdin(lock)
            .stdout(Stdio::null())
            .stderr(File::create(&log)?);
        let Some(status) = sys::wait_at_most(command.spawn()?, PULL_TIMEOUT)? else {
            bail!("it did not arrive within four hours");
        };
        let log = fs::read(log)?;
        let said = String::from_utf8_lossy(&log);
        // Each step that gave up puts its own words before the cause.
        let cause = said.rsplit("FATAL:").next().unwrap_or_default();
        let cause = cause.rsplit("conveyor failed to get:").next().unwrap_or_default().trim();
        ensure!(status.success(), "{cause} (check its name, or use `apptainer registry login`)");
        Ok(fs::rename(image, &self.path)?)
    }
}

/// A user who has no home on this node gets a folder under `/var/tmp`.
fn folder(environment: &Environment) -> Result<PathBuf> {
    let value = |name: &str| {
        let (_, value) = environment.iter().rfind(|(set, _)| set == name)?;
        Some(Path::new(value)).filter(|path| path.is_absolute())
    };
    let home = value("HOME").filter(|home| home.is_dir()).map(|home| home.join(".cache"));
    for cache in value("XDG_CACHE_HOME").map(PathBuf::from).into_iter().chain(home) {
        let folder = cache.join("rota/images");
        if sys::ensure_folder(&folder, 0o700).is_ok() && access(&folder, Access::WRITE_OK).is_ok() {
            return Ok(folder);
        }
    }
    let uid = rustix::process::geteuid().as_raw();
    let folder = PathBuf::from(format!("/var/tmp/rota-images-{uid}"));
    let made = sys::ensure_folder(&folder, 0o700).and_then(|()| folder.symlink_metadata());
    ensure!(
        made.is_ok_and(|found| found.is_dir() && found.uid() == uid && found.mode() & 0o077 == 0),
        "there is no folder for your images; set XDG_CACHE_HOME to one that you can write to"
    );
    Ok(folder)
}
