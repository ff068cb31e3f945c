//! Reading a script with the Lua files beside it. They are read once, so that an edit that is half
//! done never reaches a submission.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rota_core::policy::Program;
use rota_core::text::plain_lines;

use crate::sys::text_file;

const LARGEST_PROGRAM: u64 = 1 << 20;
/// The script may lie in a folder of much else.
const MAX_ENTRIES: usize = 5000;
const DEEPEST: usize = 4;

pub fn read(script: &Path) -> Result<Program> {
    let text = |path: &Path| text_file::read(path).map(|text| plain_lines(&text).into_owned());
    let (main, source) = (
        script.file_name().context("that is no file")?.to_string_lossy().into_owned(),
        text(script)?,
    );
    ensure!(source.len() as u64 <= LARGEST_PROGRAM, "{} is larger than 1M", script.display());
    let folder = script.parent().filter(|folder| *folder != Path::new("")).unwrap_or(".".as_ref());
    let (mut others, mut files) = (lua_files(folder), BTreeMap::from([(main.clone(), source)]));
    others.remove(&main);
    // A name may be made at run time, so all are taken if they fit; else those that are named.
    let all_fit = others.values().sum::<u64>() <= LARGEST_PROGRAM;
    let is_named = |files: &BTreeMap<String, String>, name: &str| {
        let stem = name.trim_end_matches(".lua").trim_end_matches("/init");
        all_fit
            || files
                .values()
                .any(|text| text.contains(stem) || text.contains(&stem.replace('/', ".")))
    };
    let mut room = LARGEST_PROGRAM;
    while let Some((name, size)) =
        others.iter().find(|&(name, &size)| size <= room && is_named(&files, name))
    {
        let name = name.clone();
        room -= size;
        others.remove(&name);
        // One that cannot be read is missed only if it is required.
        files.extend(text(&folder.join(&name)).ok().map(|source| (name, source)));
    }
    Ok(Program { main, files })
}

/// Each with its size, by its path from the folder.
fn lua_files(folder: &Path) -> BTreeMap<String, u64> {
    let (mut found, mut folders, mut seen) = (BTreeMap::new(), VecDeque::from([PathBuf::new()]), 0);
    while let Some(below) = folders.pop_front() {
        for entry in
            folder.join(&below).read_dir().into_iter().flatten().flatten().take(MAX_ENTRIES - seen)
        {
            seen += 1;
            let (path, is_hidden) = (
                below.join(entry.file_name()),
                entry.file_name().as_encoded_bytes().starts_with(b"."),
            );
            if is_hidden {
                continue;
            } else if path.extension().is_some_and(|kind| kind == "lua") {
                let file = entry.path().metadata().ok().filter(|file| file.is_file());
                found.extend(file.map(|file| (path.to_string_lossy().into_owned(), file.len())));
            } else if path.components().count() < DEEPEST
                && entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink())
            {
                folders.push_back(path);
            }
        }
    }
    found
}
