//! The submitter's part in `--snapshot`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rota_core::job::JobId;
use rota_core::words::{listed, printable};

use super::Client;
use crate::payload::{Payload, find_program, interpreter};
use crate::snapshot::capture::{Capture, Changed};
use crate::snapshot::{Entry, Ignored};
use crate::sys;

const TRIES: u32 = 3;

/// Sends the job's project to the server, and records the snapshot in the payload.
pub fn take(client: &Client, payload: &mut Payload, has_image: bool) -> Result<Capture> {
    let folder = Path::new(&payload.command.folder);
    let folder = folder.canonicalize().map_err(|error| {
        anyhow!("cannot take a snapshot of {}: {}", folder.display(), sys::reason(&error))
    })?;
    let mut tries = 0;
    let mut capture = loop {
        tries += 1;
        let capture = Capture::of(&folder)?;
        match capture.send(&client.upload(capture.snapshot.listing)?) {
            Err(why) if why.is::<Changed>() && tries < TRIES => {}
            Err(why) if why.is::<std::io::Error>() => {
                return Err(why).context("the server went away during the snapshot; submit again");
            }
            sent => break sent.map(|()| capture)?,
        }
    };
    if !has_image {
        capture.snapshot.environment = environment_of(payload, &capture).map(Into::into);
    }
    payload.command.folder = folder.into();
    payload.command.snapshot = Some(capture.snapshot.clone());
    Ok(capture)
}

/// The Python environment that the job's program is in, if it is in one.
fn environment_of(payload: &Payload, capture: &Capture) -> Option<PathBuf> {
    let Payload { command, script, environment, .. } = payload;
    let words = script.as_deref().map_or_else(|| command.words.clone(), interpreter);
    let program = words.iter().find(|word| !Path::new(word).ends_with("env"))?;
    let program = find_program(program, command.folder.as_ref(), environment).ok()?;
    let in_project = match capture.entry_for(&program) {
        Some((path, Entry::Ignored(Ignored::Environment))) => {
            Some(Path::new(&capture.snapshot.root).join(path))
        }
        _ => None,
    };
    let active =
        environment.iter().filter(|(name, _)| name == "VIRTUAL_ENV" || name == "CONDA_PREFIX");
    let mut active = active.map(|(_, path)| PathBuf::from(path));
    in_project.or_else(|| active.find(|path| path.is_absolute() && program.starts_with(path)))
}

/// Warns of code that the job would take from outside its snapshot.
pub fn notes_on_scripts(payload: &Payload, capture: &Capture) -> Vec<String> {
    let words = payload.command.words.iter().skip(usize::from(payload.script.is_some()));
    let scripts = words.map(Path::new).filter(|word| {
        word.extension()
            .is_some_and(|kind| ["py", "sh", "R", "jl"].iter().any(|known| kind == *known))
    });
    let is_live = |word: &&Path| {
        let whole = Path::new(&payload.command.folder).join(word).canonicalize();
        whole.is_ok_and(|path| !matches!(capture.entry_for(&path), Some((_, Entry::File { .. }))))
    };
    let note = |word: &Path| {
        format!(
            "warning: {} is outside the project or ignored by git, so the snapshot does not hold it",
            printable(&word.to_string_lossy())
        )
    };
    let mut notes: Vec<String> = scripts.filter(is_live).map(note).collect();
    // A word that is a path is replaced at the launch. A path within a shell's text is not.
    let lines = payload.sweep.iter().flat_map(|axis| &axis.values).map(String::as_bytes);
    let words = payload.command.words.iter().map(|word| word.as_encoded_bytes());
    let mut texts =
        words.chain(lines).chain(payload.script.as_deref()).filter(|text| text.contains(&b' '));
    let root = capture.snapshot.root.to_string_lossy();
    let names_code = |text: &[u8]| {
        let text = String::from_utf8_lossy(text);
        text.match_indices(&*root).any(|(at, _)| {
            let path = text[at..].split([' ', '\n', '"', '\'', ';']).next().unwrap_or_default();
            let entry = capture.entry_for(path.as_ref());
            Path::new(path) == capture.snapshot.root
                || matches!(entry, Some((_, Entry::File { .. })))
        })
    };
    if texts.any(names_code) {
        notes.push(format!(
            "warning: the job names {} by its whole path, which leads to the live files and not to \
             the snapshot; use a relative path, or $ROTA_SNAPSHOT",
            printable(&root)
        ));
    }
    notes
}

/// Says what the job will not find on those of its nodes that lack the project.
pub fn note_on_missing(client: &Client, job: JobId, capture: &Capture) -> Option<String> {
    let missing = capture.missing_elsewhere();
    if missing.is_empty() {
        return None;
    }
    let job = client.detail(job.into()).ok()?.job;
    let spec = &job.spec;
    let lacking = spec.lacking_folder.iter();
    let nodes: Vec<_> = lacking
        .filter(|node| spec.lacks_folder_on(node) && spec.request.allows_node(node))
        .collect();
    let environment = capture.snapshot.environment.as_ref().map_or(String::new(), |path| {
        format!(" It runs only on nodes that have {}.", printable(&path.to_string_lossy()))
    });
    (!nodes.is_empty()).then(|| {
        format!(
            "warning: the job may run on {}, without this folder. What git ignores will be missing \
             there: {}.{environment} To keep it off, add --exclude {}.",
            listed(&nodes),
            listed(missing),
            sys::comma_list(&nodes)
        )
    })
}
