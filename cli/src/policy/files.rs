//! Reading a script with the Lua files beside it. They are read once, so that an edit that is half
//! done never reaches a submission.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rota_core::policy::Program;
use rota_core::text::plain_lines;

use crate::sys::text_file;

const MAX_PROGRAM_BYTES: u64 = 1 << 20;
/// The script may lie in a folder of much else.
const MAX_ENTRIES: usize = 5000;
const MAX_DEPTH: usize = 4;

pub fn read(script: &Path) -> Result<Program> {
    let text = |path: &Path| text_file::read(path).map(|text| plain_lines(&text).into_owned());
    let main = script.file_name().context("that is no file")?.to_string_lossy().into_owned();
    let source = text(script)?;
    ensure!(source.len() as u64 <= MAX_PROGRAM_BYTES, "{} is larger than 1M", script.display());
    let folder = script.parent().filter(|folder| *folder != Path::new("")).unwrap_or(".".as_ref());
    let mut files = BTreeMap::from([(main.clone(), source)]);
    let mut others = lua_files(folder);
    others.remove(&main);
    // A name may be made at run time, so all are taken if they fit; else those that are named.
    let all_fit = others.values().sum::<u64>() <= MAX_PROGRAM_BYTES;
    let is_named = |files: &BTreeMap<String, String>, name: &str| {
        let stem = name.trim_end_matches(".lua").trim_end_matches("/init");
        all_fit
            || files
                .values()
                .any(|text| text.contains(stem) || text.contains(&stem.replace('/', ".")))
    };
    let mut room = MAX_PROGRAM_BYTES;
    while let Some((name, size)) =
        others.iter().find(|&(name, &size)| size <= room && is_named(&files, name))
    {
        let name = name.clone();
        room -= size;
        others.remove(&name);
        // A file that cannot be read is missed only if it is required.
        if let Ok(source) = text(&folder.join(&name)) {
            files.insert(name, source);
        }
    }
    Ok(Program { main, files })
}

/// The size of each Lua file, by its path from the folder.
fn lua_files(folder: &Path) -> BTreeMap<String, u64> {
    let mut found = BTreeMap::new();
    let mut folders = VecDeque::from([PathBuf::new()]);
    let mut seen = 0;
    while let Some(below) = folders.pop_front() {
        for entry in crate::sys::entries(&folder.join(&below)).take(MAX_ENTRIES - seen) {
            seen += 1;
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let path = below.join(entry.file_name());
            if path.extension().is_some_and(|kind| kind == "lua") {
                if let Ok(file) = entry.path().metadata()
                    && file.is_file()
                {
                    found.insert(path.to_string_lossy().into_owned(), file.len());
                }
            } else if path.components().count() < MAX_DEPTH
                && entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink())
            {
                folders.push_back(path);
            }
        }
    }
    found
}
