//! Finding the answers in a folder as a teacher gets it, with whatever else lies there.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde::Deserialize;

use crate::render::course::Unmarked;
use crate::sys;

const MAX_BYTES: u64 = 20 << 20;
/// The key that every file of answers opens with. Its value is the version of the format.
const MARKER: &str = "rota_answers";
const VERSION: u64 = 1;

/// What **Download answers** saves.
#[derive(Deserialize)]
pub struct Answers {
    course: String,
    pub student: String,
    #[serde(deserialize_with = "timestamp")]
    pub saved: Timestamp,
    /// By the id of their step.
    pub answers: BTreeMap<String, Answer>,
    #[serde(skip)]
    pub file: String,
}

#[derive(Deserialize, PartialEq)]
pub struct Answer {
    /// A time for an exercise, and a scenario for a lesson.
    pub answer: String,
    /// The hash of the exercise that the student saw.
    pub numbers: Option<String>,
}

#[derive(Default)]
pub struct Collected {
    pub answers: Vec<Answers>,
    pub unmarked: Vec<Unmarked>,
}

enum Fault {
    Stray(&'static str),
    /// The file holds somebody's answers, or may.
    Lost(String),
}

fn timestamp<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Timestamp, D::Error> {
    let text = String::deserialize(from)?;
    text.parse().map_err(|_| serde::de::Error::custom("`saved` is no date and time"))
}

/// Looks into folders too, since a course's web site often gives each student one.
pub fn collect(top: &Path, course: &str) -> Result<Collected> {
    fs::metadata(top)
        .map_err(|error| anyhow!("cannot read {}: {}", top.display(), sys::reason(&error)))?;
    let (mut collected, mut paths) = (Collected::default(), vec![top.to_owned()]);
    while let Some(path) = paths.pop() {
        let within = path.strip_prefix(top).ok().filter(|rest| !rest.as_os_str().is_empty());
        let file = within.unwrap_or(&path).display().to_string();
        let fault = if !path.is_dir() {
            match read(&path, course) {
                Ok(answers) => {
                    collected.answers.push(Answers { file, ..answers });
                    continue;
                }
                Err(fault) => fault,
            }
        } else if path.is_symlink() && path != top {
            Fault::Lost("it is a link to a folder, which is not followed".into())
        } else {
            match fs::read_dir(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
                Ok(mut entries) => {
                    // These are what file managers leave behind, such as .DS_Store and ._answers.json.
                    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
                    entries.sort_by_key(|entry| std::cmp::Reverse(entry.file_name()));
                    paths.extend(entries.iter().map(fs::DirEntry::path));
                    continue;
                }
                Err(error) => unreadable(error),
            }
        };
        collected.unmarked.push(match fault {
            Fault::Stray(why) => Unmarked { file, why: why.into(), holds_answers: false },
            Fault::Lost(why) => Unmarked { file, why, holds_answers: true },
        });
    }
    Ok(collected)
}

fn unreadable(error: std::io::Error) -> Fault {
    Fault::Lost(format!("it cannot be read: {}", sys::reason(&error)))
}

/// Goes by what a file holds, since mail and web sites rename files.
fn read(path: &Path, course: &str) -> Result<Answers, Fault> {
    const STRAY: Fault = Fault::Stray("it holds no answers");
    if !fs::metadata(path).map_err(unreadable)?.is_file() {
        return Err(STRAY);
    }
    let mut bytes = Vec::new();
    let file = fs::File::open(path).map_err(unreadable)?;
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    let is_too_large = bytes.len() as u64 > MAX_BYTES;
    let text = rota_core::text::decode(bytes).unwrap_or_default();
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if ["zip", "gz", "tgz", "tar", "7z", "rar"].contains(&&*ending) {
        return Err(Fault::Lost("it is an archive; unpack it".into()));
    }
    if ending != "json" && !text.contains(MARKER) {
        return Err(STRAY);
    }
    if is_too_large {
        return Err(Fault::Lost(format!("it is larger than {}M", MAX_BYTES >> 20)));
    }
    let damaged = |error| Fault::Lost(format!("it is damaged or cut short ({error})"));
    let json: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(damaged)?;
    match json.get(MARKER) {
        None => return Err(STRAY),
        Some(version) if version.as_u64() == Some(VERSION) => {}
        Some(_) => return Err(Fault::Lost("it is from a newer version of Rota".into())),
    }
    let answers: Answers = serde_json::from_value(json).map_err(damaged)?;
    if answers.student.trim().is_empty() {
        return Err(Fault::Lost("it names no student".into()));
    }
    if answers.course != course {
        let Answers { student, course, .. } = answers;
        return Err(Fault::Lost(format!(
            "it has {student}'s answers to another course, `{course}`"
        )));
    }
    Ok(answers)
}
