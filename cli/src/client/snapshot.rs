//! The submitter's part in `--snapshot`.

use std::ffi::OsStr;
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

/// The Python environment that the job's program is in, or else the one that is active for it.
fn environment_of(payload: &Payload, capture: &Capture) -> Option<PathBuf> {
    let Payload { command, script, environment, .. } = payload;
    let value =
        |name: &str| environment.iter().rfind(|(set, _)| set == name).map(|(_, value)| value);
    let holder_of = |program: &OsStr| {
        let program = find_program(program, command.folder.as_ref(), environment).ok()?;
        if let Some((path, Entry::Ignored(Ignored::Environment))) = capture.entry_for(&program) {
            return Some(Path::new(&capture.snapshot.root).join(path));
        }
        let mut active =
            ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(value).map(PathBuf::from);
        active.find(|path| path.is_absolute() && program.starts_with(path))
    };
    let words = script.as_deref().map_or_else(|| command.words.clone(), interpreter);
    // conda activates its base in every shell, whatever the job is to run.
    let is_chosen = value("VIRTUAL_ENV").is_some()
        || value("CONDA_DEFAULT_ENV").is_none_or(|name| name != "base");
    let program = words.iter().find(|word| !Path::new(word).ends_with("env"))?;
    holder_of(program).or_else(|| if is_chosen { holder_of("python".as_ref()) } else { None })
}

/// Warns of code that the job would take from outside its snapshot.
pub fn notes_on_code(payload: &Payload, capture: &Capture) -> Vec<String> {
    let Payload { command, script, sweep, .. } = payload;
    let mut notes = Vec::new();
    for (at, word) in command.words.iter().enumerate().skip(usize::from(script.is_some())) {
        let is_script = |kind: &OsStr| ["py", "sh", "R", "jl"].iter().any(|known| kind == *known);
        let is_script = Path::new(word).extension().is_some_and(is_script);
        let whole = Path::new(&command.folder).join(word);
        let is_live = match capture.entry_for(&whole) {
            Some((_, Entry::Ignored(Ignored::Environment))) => false,
            Some((_, Entry::Ignored(_))) => whole.is_file() && (is_script || at == 0),
            _ if is_script => {
                whole.canonicalize().is_ok_and(|path| !path.starts_with(&capture.snapshot.root))
            }
            _ => false,
        };
        if is_live {
            notes.push(format!(
                "warning: {} is outside the project or ignored by git, so the snapshot does not hold it",
                printable(&word.to_string_lossy())
            ));
        }
    }
    let lines = sweep.iter().flat_map(|axis| &axis.values).map(String::as_bytes);
    let words = command.words.iter().map(|word| word.as_encoded_bytes());
    let mut texts = words.chain(lines).chain(script.as_deref()).map(String::from_utf8_lossy);
    if let Some(path) = texts.find_map(|text| live_path_in(&text, capture)) {
        notes.push(format!(
            "warning: {} leads to the live project and not to the snapshot; name code by a relative path, or from $ROTA_SNAPSHOT",
            printable(&path)
        ));
    }
    notes
}

/// A whole path in the text that names the snapshot's own files and is not replaced at the launch, as a
/// word that is the path of one file is.
fn live_path_in(text: &str, capture: &Capture) -> Option<String> {
    let is_live = |word: &&str| {
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home));
        let path = match in_home {
            Some(rest) => std::env::home_dir().unwrap_or_default().join(rest),
            None if word.starts_with('/') => PathBuf::from(word),
            None => return false,
        };
        let Ok(path) = path.canonicalize() else { return false };
        match capture.entry_for(&path) {
            Some((_, Entry::File { .. })) => {
                in_home.is_some() || text.contains(char::is_whitespace)
            }
            Some((_, entry)) => *entry == Entry::Folder,
            None => path == capture.snapshot.root,
        }
    };
    let mut words = text.split(|c: char| c.is_whitespace() || "\"';&|=()".contains(c));
    words.find(is_live).map(Into::into)
}

/// Says what the job will not find on those of its nodes that lack the project.
pub fn note_on_missing(client: &Client, job: JobId, capture: &Capture) -> Option<String> {
    let job = client.detail(job.into()).ok()?.job;
    let spec = &job.spec;
    let lacking = spec.lacking_folder.iter();
    let nodes: Vec<_> = lacking
        .filter(|node| spec.lacks_folder_on(node) && spec.request.allows_node(node))
        .collect();
    let environment = capture.snapshot.environment.as_ref().map_or(String::new(), |path| {
        format!(" It runs only on nodes that have {}.", printable(&path.to_string_lossy()))
    });
    if nodes.is_empty() {
        return None;
    }
    let missing = match listed(capture.missing_elsewhere()) {
        none if none.is_empty() => none,
        names => format!(" What git ignores will be missing there: {names}."),
    };
    Some(format!(
        "warning: the job may run on {}, without this folder.{missing} What it writes stays there \
         until `rota fetch {}`.{environment} To keep it off, add --exclude {}.",
        listed(&nodes),
        job.origin(),
        sys::comma_list(&nodes)
    ))
}
