//! The host's files and folders that a container sees.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

use super::reference::whole_path;
use crate::sys;

pub struct Mount {
    source: PathBuf,
    target: PathBuf,
    is_read_only: bool,
}

impl Mount {
    /// Reads `SRC[:DST[:ro]]`, with commas between several.
    pub fn list(text: &str) -> Result<Vec<Mount>> {
        text.split(',').map(Mount::parse).collect()
    }

    fn parse(text: &str) -> Result<Mount> {
        let mut parts: Vec<&str> = text.split(':').collect();
        let has_flag = parts.len() > 1;
        let flag = parts.pop_if(|last| has_flag && ["ro", "rw"].contains(last));
        let (source, target) = match parts[..] {
            [source] if !source.is_empty() => (whole_path(source)?, whole_path(source)?),
            [source, target] if !source.is_empty() && target.starts_with('/') => {
                (whole_path(source)?, target.into())
            }
            _ => bail!("`{text}` is no mount; write it as /data, ./data:/data or /data:/data:ro"),
        };
        ensure!(target != Path::new("/"), "a mount at / would hide the image; name another folder");
        ensure!(
            source.to_str().is_some_and(|path| !path.contains([',', ':'])),
            "cannot mount {}, since its path has a comma or a colon",
            source.display()
        );
        Ok(Mount { source, target, is_read_only: flag == Some("ro") })
    }

    pub fn check(&self) -> Result<()> {
        self.source.metadata().map(drop).map_err(|error| {
            let why = sys::reason(&error);
            anyhow!("cannot mount {}: {why}; make it, or check its path", self.source.display())
        })
    }

    /// The user's mounts, and those of the `shown` paths that they leave room for. A folder comes
    /// before what is mounted inside it.
    pub fn all(shown: Vec<PathBuf>, asked: Option<&str>) -> Result<Vec<Mount>> {
        let mut all = asked.map(Mount::list).transpose()?.unwrap_or_default();
        all.iter().try_for_each(Mount::check)?;
        for path in shown {
            let is_covered = |mount: &Mount| {
                mount.target == path
                    || mount.source == mount.target
                        && !mount.is_read_only
                        && path.starts_with(&mount.target)
            };
            let is_below_root = path.is_absolute() && path.parent().is_some();
            if is_below_root && path.exists() && !all.iter().any(is_covered) {
                all.push(Mount { source: path.clone(), target: path, is_read_only: false });
            }
        }
        all.sort_by(|a, b| a.target.cmp(&b.target));
        Ok(all)
    }

    /// The value of Apptainer's `--mount`, which is a line of CSV.
    pub fn for_apptainer(&self) -> String {
        let [source, target] =
            [&self.source, &self.target].map(|path| path.to_string_lossy().replace('"', "\"\""));
        let flag = if self.is_read_only { ",ro" } else { "" };
        format!("type=bind,\"source={source}\",\"destination={target}\"{flag}")
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let flag = if self.is_read_only { ":ro" } else { "" };
        write!(f, "{}:{}{flag}", self.source.display(), self.target.display())
    }
}
