//! The files that a job's start opens or makes: its output, its input and the copy of its script.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::OFlags;

use super::spawn::{Failure, Identity, OUTPUT_TAKEN, failure, node_fault};
use crate::payload::{interpreter, set_variables};
use crate::wire::run::{Launch, RunFiles};

/// A named pipe that has no other end must fail, not hang the supervisor.
const NEVER_WAIT: i32 = libc::O_NONBLOCK | libc::O_NOCTTY;

/// What becomes of an output file that is there already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Append,
    Truncate,
    Refuse,
}

/// A script's copy in the user's own folder. It is removed when this is dropped.
pub struct ScriptCopy {
    path: PathBuf,
    identity: Identity,
}

impl Existing {
    pub fn truncate_if(is_so: bool) -> Existing {
        if is_so { Existing::Truncate } else { Existing::Append }
    }
}

/// Opens an output file, and makes its folders. Call it as the user.
pub fn open_output(path: &Path, existing: Existing) -> Result<File, Failure> {
    let open = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let flags = match existing {
            Existing::Append => NEVER_WAIT,
            Existing::Truncate => NEVER_WAIT | libc::O_TRUNC,
            Existing::Refuse => NEVER_WAIT | libc::O_EXCL,
        };
        let file = File::options().create(true).append(true).custom_flags(flags).open(path)?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(file)
    };
    open().map_err(|error: io::Error| match error.kind() {
        ErrorKind::AlreadyExists
            if existing == Existing::Refuse && path.symlink_metadata().is_ok() =>
        {
            (OUTPUT_TAKEN, String::new())
        }
        _ => failure(&format!("cannot write the output to {}", path.display()), &error),
    })
}

/// Opens an input file. Call it as the user.
pub fn open_input(path: &Path) -> Result<File, Failure> {
    let open = || {
        let file = File::options().read(true).custom_flags(NEVER_WAIT).open(path)?;
        rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
        Ok(file)
    };
    open()
        .map_err(|error| failure(&format!("cannot read the input from {}", path.display()), &error))
}

/// Writes the job's script, if it has one, and gives the words that run the job. The copy goes
/// beside the original where it can, so that the script finds its neighbours.
pub fn place_script(
    launch: &mut Launch,
    files: &RunFiles,
    identity: &Identity,
) -> Result<(Vec<OsString>, Option<ScriptCopy>), Failure> {
    let Some(script) = launch.script.take() else {
        return Ok((in_image(launch, launch.words.clone(), None), None));
    };
    let mut copy = None;
    if let Some(path) = launch.script_copy.as_ref().map(PathBuf::from) {
        let write = || {
            // An earlier run's copy is still there if its machine went down.
            let _ = fs::remove_file(&path);
            Ok(write_script(&path, &script).inspect_err(|_| drop(fs::remove_file(&path))).is_ok())
        };
        if identity.run(write)? {
            copy = Some(ScriptCopy { path, identity: identity.clone() });
        } else if let Some(folder) = path.parent() {
            let known = launch.environment.iter().rfind(|(name, _)| name == "PYTHONPATH");
            let folders = known.into_iter().flat_map(|(_, list)| std::env::split_paths(list));
            if let Ok(list) = std::env::join_paths([folder.into()].into_iter().chain(folders)) {
                set_variables(&mut launch.environment, vec![("PYTHONPATH", list)]);
            }
        }
    }
    if copy.is_none() {
        write_script(&files.script(), &script)
            .and_then(|file| identity.give(&file))
            .map_err(|error| node_fault("cannot spool the script", &error))?;
    }
    // The interpreter is named, since the copy may be on a disk that allows no execution.
    let mut words = interpreter(&script);
    words.push(copy.as_ref().map_or_else(|| files.script(), |copy| copy.path.clone()).into());
    words.extend(launch.words.iter().skip(1).cloned());
    let shown = copy.as_ref().and_then(|copy| copy.path.parent().map(Into::into));
    Ok((in_image(launch, words, Some(shown.unwrap_or_else(|| files.script()))), copy))
}

/// `shown` is what the container must see of the host to find the job's script.
fn in_image(launch: &Launch, words: Vec<OsString>, shown: Option<PathBuf>) -> Vec<OsString> {
    if launch.image_prefix.is_empty() {
        return words;
    }
    let shown = shown.as_deref().map(crate::image::showing);
    launch.image_prefix.iter().cloned().chain(shown).chain(["--".into()]).chain(words).collect()
}

fn write_script(path: &Path, script: &[u8]) -> io::Result<File> {
    let mut file = File::options().write(true).create_new(true).mode(0o700).open(path)?;
    file.write_all(script).map(|()| file)
}

impl Drop for ScriptCopy {
    /// A folder that hangs must not hold up the job's end.
    fn drop(&mut self) {
        let (path, identity) = (self.path.clone(), self.identity.clone());
        let (done, removed) = std::sync::mpsc::channel();
        let remove = move || done.send(identity.run(|| Ok(fs::remove_file(&path).is_ok())));
        if std::thread::Builder::new().spawn(remove).is_ok() {
            let _ = removed.recv_timeout(Duration::from_secs(2));
        }
    }
}
