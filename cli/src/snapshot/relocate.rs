//! Pointing a launch at the snapshot's copy, wherever it names the project. Call it as the job's user.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::workdir::{PYTHON, VARIABLE};
use crate::payload::{Snapshot, Workdir, set_default, set_variables};
use crate::wire::run::Launch;

struct Relocation<'a> {
    snapshot: &'a Snapshot,
    workdir: &'a Workdir,
    /// The copy's path, without links.
    real: PathBuf,
}

pub fn relocate(launch: &mut Launch, snapshot: &Snapshot, workdir: &Workdir) {
    let copy = Path::new(&workdir.path);
    let to = Relocation { snapshot, workdir, real: copy.canonicalize().unwrap_or(copy.into()) };
    for path in [&mut launch.folder].into_iter().chain(&mut launch.script_copy) {
        if let Some(inside) = snapshot.within(copy, path.as_ref()) {
            *path = inside.into();
        }
    }
    for word in launch.words.iter_mut().chain(&mut launch.input_file) {
        if let Some(new) = to.word(word) {
            *word = new;
        }
    }
    let errors = launch.error_file.iter_mut().map(|(file, _)| file);
    for file in launch.output_file.iter_mut().chain(errors) {
        *file = snapshot.output_in(workdir, std::mem::take(file).into()).into();
    }

    let environment = &mut launch.environment;
    let mut python_path = vec![copy.with_file_name(PYTHON)];
    for (name, value) in environment.iter_mut() {
        if name.as_bytes().ends_with(b"PATH") || name == "PWD" || name == "SLURM_SUBMIT_DIR" {
            let items = std::env::split_paths(value).map(|item| to.copied(&item).unwrap_or(item));
            let items: Vec<PathBuf> = items.collect();
            if name == "PYTHONPATH" && !value.is_empty() {
                python_path.extend(items.iter().cloned());
            }
            *value = std::env::join_paths(items).unwrap_or(value.clone());
        }
    }
    let python_path = std::env::join_paths(python_path).map(|list| ("PYTHONPATH", list));
    let ours = python_path.into_iter().chain([(VARIABLE, workdir.path.clone())]);
    set_variables(environment, ours.collect());
    // `uv run` would install the copy into the project's own environment, in the project's place.
    let named = environment.iter().rfind(|(name, _)| name == "UV_PROJECT_ENVIRONMENT");
    let venv = copy.join(named.map_or(OsStr::new(".venv"), |(_, path)| path));
    if venv.canonicalize().is_ok_and(|venv| !venv.starts_with(&to.real)) {
        set_default(environment, "UV_NO_SYNC", "1");
    }
}

impl Relocation<'_> {
    /// The copy's own path for a whole path in the project. What is reached in place has none.
    fn copied(&self, path: &Path) -> Option<PathBuf> {
        let within = |path: &Path| self.snapshot.within(&self.workdir.path, path);
        if !path.is_absolute() {
            return None;
        }
        let inside = within(path).or_else(|| within(&path.canonicalize().ok()?))?;
        let nearest = inside.ancestors().find_map(|above| above.canonicalize().ok())?;
        nearest.starts_with(&self.real).then_some(inside)
    }

    /// Where the project is at hand, only its files are replaced, so that a folder that is named for
    /// results gets them.
    fn word(&self, word: &OsStr) -> Option<OsString> {
        let (option, path) = split_option(word);
        let inside = self.copied(path)?;
        let mut new = option.to_owned();
        new.push(&inside);
        if word.as_bytes().ends_with(b"/") {
            new.push("/");
        }
        (!self.workdir.has_project || inside.is_file()).then_some(new)
    }
}

/// A word may be a path, or `option=path`.
pub fn split_option(word: &OsStr) -> (&OsStr, &Path) {
    let bytes = word.as_bytes();
    let first = bytes.iter().position(|byte| b"/=".contains(byte));
    let (option, path) =
        bytes.split_at(first.filter(|&at| bytes[at] == b'=').map_or(0, |at| at + 1));
    (OsStr::from_bytes(option), Path::new(OsStr::from_bytes(path)))
}
