//! The ways to name an image.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::sys;

const REGISTRIES: [&str; 3] = ["docker://", "oras://", "library://"];
const ARCHIVES: [&str; 2] = ["docker-archive:", "oci-archive:"];
const FILE_ENDINGS: [&str; 8] =
    [".sif", ".simg", ".sqsh", ".squashfs", ".tar", ".tar.gz", ".tgz", ".def"];

#[derive(Debug, PartialEq, Eq)]
pub enum Reference {
    /// With its scheme.
    Remote(String),
    /// A whole path, with one of [`ARCHIVES`] before it if that was typed.
    Local { scheme: &'static str, path: PathBuf },
}

/// What a reference has been found to be.
pub enum Source {
    Folder(PathBuf),
    /// A SIF or squashfs file.
    Packed(PathBuf),
    Archive {
        scheme: &'static str,
        path: PathBuf,
    },
    Registry(String),
}

impl Reference {
    /// A bare word is a file if it looks like one, or if it is an image here. Otherwise it is Docker's
    /// name, so a project's own `ubuntu/` folder does not hide `ubuntu`.
    pub fn typed(text: &str) -> Result<Reference> {
        let local = |scheme, path: &str| {
            let path = whole_path(path)?;
            Ok(Reference::Local { scheme, path })
        };
        for scheme in ARCHIVES {
            if let Some(path) = text.strip_prefix(scheme) {
                return local(scheme, path);
            }
        }
        let path = Path::new(text);
        if text.starts_with(['/', '.', '~'])
            || !text.contains("://") && text.ends_with('/')
            || !text.contains("://") && FILE_ENDINGS.iter().any(|ending| text.ends_with(ending))
            || path.is_file()
            || is_root_folder(path)
        {
            return local("", text);
        }
        let scheme = REGISTRIES.into_iter().find(|scheme| text.starts_with(scheme));
        // Pyxis writes `REGISTRY#NAME`.
        let name = text[scheme.map_or(0, str::len)..].replacen('#', "/", 1);
        ensure!(
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
                && !name.contains("//"),
            "`{text}` is no image; name a SIF file, a folder, a Docker archive, or an image in a \
             registry, as pytorch/pytorch:2.5"
        );
        Ok(Reference::Remote(format!("{}{name}", scheme.unwrap_or(REGISTRIES[0]))))
    }

    pub fn source(self) -> Result<Source> {
        let (scheme, path) = match self {
            Reference::Remote(address) => return Ok(Source::Registry(address)),
            Reference::Local { scheme, path } => (scheme, path),
        };
        let shown = path.display().to_string();
        if path.is_dir() {
            ensure!(is_root_folder(&path), "the folder {shown} is no image, since it has no bin");
            return Ok(Source::Folder(path));
        }
        let head = head_of(&path).map_err(|error| {
            anyhow!("cannot read the image {shown}: {}; check its path", sys::reason(&error))
        })?;
        let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|it| it.starts_with(magic));
        if has(32, b"SIF_MAGIC") || has(0, b"hsqs") {
            Ok(Source::Packed(path))
        } else if has(257, b"ustar") || has(0, b"\x1f\x8b") {
            Ok(Source::Archive {
                scheme: if scheme.is_empty() { ARCHIVES[0] } else { scheme },
                path,
            })
        } else {
            bail!("{shown} is no image; make one with `apptainer build` or `docker save`")
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Reference::Remote(address) => f.write_str(address),
            Reference::Local { scheme, path } => write!(f, "{scheme}{}", path.display()),
        }
    }
}

/// No shell expands the `~` in `--image=~/x.sif` or in an `#SBATCH` line.
pub fn whole_path(text: &str) -> Result<PathBuf> {
    let path = match text.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => text.into(),
    };
    let whole = std::path::absolute(path).with_context(|| format!("`{text}` is no path"))?;
    // One file must have one name in the cache, whichever folder it was named from.
    let goes_up = whole.components().any(|part| part == Component::ParentDir);
    Ok(if goes_up { whole.canonicalize().unwrap_or(whole) } else { whole.components().collect() })
}

fn is_root_folder(path: &Path) -> bool {
    let has = |name| path.join(name).symlink_metadata().is_ok();
    !path.as_os_str().is_empty() && ["bin", "usr/bin", ".singularity.d"].into_iter().any(has)
}

/// Nothing is read from a named pipe or a device, which could block.
fn head_of(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    if path.metadata()?.is_file() {
        File::open(path)?.take(512).read_to_end(&mut head)?;
    }
    Ok(head)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_an_image_has_one_form_that_reads_back() {
        for (typed, form) in [
            ("pytorch/pytorch:2.5", "docker://pytorch/pytorch:2.5"),
            ("nvcr.io#nvidia/pytorch:24.01", "docker://nvcr.io/nvidia/pytorch:24.01"),
            ("docker://nvcr.io#nvidia/cuda@sha256:ab", "docker://nvcr.io/nvidia/cuda@sha256:ab"),
            ("oras://host/tool.sif", "oras://host/tool.sif"),
            ("/data/./a b.sif", "/data/a b.sif"),
            ("oci-archive:/a.tar", "oci-archive:/a.tar"),
        ] {
            assert_eq!(Reference::typed(typed).unwrap().to_string(), form);
            assert_eq!(Reference::typed(form).unwrap().to_string(), form);
        }
        for typed in ["", "--fakeroot", "a b", "https://host/a", "docker://", "$(id)"] {
            assert!(Reference::typed(typed).is_err(), "{typed}");
        }
    }
}
