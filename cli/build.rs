//! Embeds the lessons, and the playground, compressed, if it has been built. Without them the binary
//! still builds.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use flate2::Compression;
use flate2::write::GzEncoder;

fn main() -> io::Result<()> {
    let (site, out) =
        (Path::new("../web/dist"), PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()));
    // Cargo runs this on every build if a watched path is missing.
    let watched =
        [site, Path::new("../web"), Path::new("build.rs")].into_iter().find(|path| path.exists());
    watched.iter().for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));

    let mut entries = String::new();
    for (nth, file) in files_in(site)?.iter().enumerate() {
        let (mut encoder, packed) =
            (GzEncoder::new(Vec::new(), Compression::best()), out.join(format!("site-{nth}.gz")));
        encoder.write_all(&fs::read(file)?)?;
        fs::write(&packed, encoder.finish()?)?;
        entries += &format!(
            "({:?}, include_bytes!({packed:?})),",
            file.strip_prefix(site).unwrap_or(file)
        );
    }
    fs::write(out.join("site.rs"), format!("&[{entries}]"))?;
    fs::write(out.join("lessons.rs"), lessons(Path::new("../web/lessons"))?)
}

/// Each lesson's name and text. A name leaves out the file's number, as it does on the page.
fn lessons(folder: &Path) -> io::Result<String> {
    if folder.exists() {
        println!("cargo::rerun-if-changed={}", folder.display());
    }
    let mut entries = String::new();
    for file in files_in(folder)? {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if let Some(name) = name.strip_suffix(".toml") {
            let name =
                name.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start_matches('-');
            entries += &format!("({name:?}, {:?}),", fs::read_to_string(&file)?);
        }
    }
    Ok(format!("&[{entries}]"))
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_in(&path)? } else { vec![path] });
    }
    files.sort();
    Ok(files)
}
