//! Which server a command talks to, and where that server keeps things.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rota_core::config::{Config, Source};

use crate::sys;

const SYSTEM_CONFIG: &str = "etc/rota/rota.toml";
const SYSTEM_HOME: &str = "var/lib/rota";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Named by `ROTA_HOME`.
    Named,
    System,
    /// The user's own, which starts on demand.
    Own,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub kind: Kind,
    pub home: PathBuf,
    pub config: PathBuf,
}

impl Instance {
    pub fn system(root: &Path) -> Instance {
        Instance {
            kind: Kind::System,
            home: root.join(SYSTEM_HOME),
            config: root.join(SYSTEM_CONFIG),
        }
    }

    pub fn find() -> Result<Instance> {
        if let Some(home) = env::var_os("ROTA_HOME").filter(|home| !home.is_empty()) {
            let home = std::path::absolute(home).context("cannot resolve ROTA_HOME")?;
            return Ok(Instance { kind: Kind::Named, config: home.join("rota.toml"), home });
        }
        let system = Instance::system(Path::new("/"));
        if system.config.exists() || system.is_node() {
            return Ok(system);
        }
        Instance::own()
    }

    pub fn own() -> Result<Instance> {
        let mut state = xdg_folder("XDG_STATE_HOME", ".local/state")?.join("rota");
        if sys::is_on_nfs(&state) {
            state = private_folder(Path::new("/var/tmp"))?;
        }
        let config = xdg_folder("XDG_CONFIG_HOME", ".config")?.join("rota/rota.toml");
        Ok(Instance { kind: Kind::Own, home: state.join(sys::host_name()), config })
    }

    /// Other users must be able to reach the socket of a server that serves them.
    pub fn create_home(&self) -> Result<()> {
        let mode = if sys::own_uid() == 0 && self.kind != Kind::Own { 0o755 } else { 0o700 };
        sys::ensure_folder(&self.home, mode)
            .with_context(|| format!("cannot make {}", self.home.display()))
    }

    pub fn socket(&self) -> PathBuf {
        self.home.join("rota.sock")
    }

    /// A node's name and key, and the way to its server.
    pub fn membership(&self) -> PathBuf {
        self.home.join("membership.json")
    }

    pub fn is_node(&self) -> bool {
        self.membership().exists()
    }

    /// Where `rota import` builds the state that is to replace the present one.
    pub fn imported_state(&self) -> PathBuf {
        self.home.join("imported")
    }

    pub fn log(&self) -> PathBuf {
        self.home.join("server.log")
    }

    /// Everything that knows job ids, so that moving this one folder aside is a fresh start.
    pub fn state(&self) -> PathBuf {
        self.home.join("state")
    }

    /// The text of the configuration, which is empty if there is no file.
    pub fn config_text(&self) -> Result<String> {
        let absent =
            self.config.symlink_metadata().is_err_and(|e| e.kind() == std::io::ErrorKind::NotFound);
        if absent { Ok(String::new()) } else { sys::text_file::read(&self.config) }
    }

    /// A file that is there while the server does not accept this node's key.
    pub fn removal_mark(&self) -> PathBuf {
        self.home.join("removed")
    }

    /// Why this machine is a node no longer, if that is so.
    pub fn removal(&self) -> Option<String> {
        (self.is_node() && self.removal_mark().exists()).then(|| {
            format!(
                "this machine has been removed from its cluster; to use Rota here on its own, stop its service and delete {}",
                self.membership().display()
            )
        })
    }

    /// The configuration, and its text.
    pub fn read_config(&self) -> Result<(Config, String)> {
        let text = self.config_text()?;
        Ok((Config::read(&Source::new(&self.config.display().to_string(), &text))?, text))
    }
}

pub fn xdg_folder(variable: &str, below_home: &str) -> Result<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let default =
        || env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(below_home));
    named.or_else(default).context("you have no home folder; set HOME, or ROTA_HOME")
}

/// A folder in a place where anyone could have made one of that name first.
fn private_folder(parent: &Path) -> Result<PathBuf> {
    let folder = parent.join(format!("rota-{}", sys::own_uid()));
    sys::ensure_folder(&folder, 0o700)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != sys::own_uid() || found.mode() & 0o077 != 0 {
        bail!(
            "your home is on NFS, and {} is not a private folder of yours; \
             remove it, or set XDG_STATE_HOME to a folder on a local disk",
            folder.display()
        );
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_shared_place_is_used_only_if_the_folder_is_private() {
        let parent = tempfile::tempdir().unwrap();
        let folder = private_folder(parent.path()).unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        assert!(private_folder(parent.path()).is_err());
        fs::remove_dir(&folder).unwrap();
        symlink(parent.path(), &folder).unwrap();
        assert!(private_folder(parent.path()).is_err());
    }
}
