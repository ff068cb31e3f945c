//! Thin wrappers on Linux that several parts of the binary need.

pub mod clock;
pub mod inherited;
pub mod processes;
pub mod socket;
pub mod terminal;
pub mod text_file;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The login name, or the number for a user that the system does not know.
pub fn user_name(uid: u32) -> String {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name)
}

pub fn host_name() -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    let name: String =
        rustix::system::uname().nodename().to_string_lossy().chars().map(plain).collect();
    if name.is_empty() { "localhost".into() } else { name }
}

/// This very program, even after its file has been replaced by an upgrade.
pub fn this_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("rota");
    command
}

/// Makes a folder with exactly this mode, unless it exists, and makes its entry durable.
pub fn ensure_folder(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = path.parent().unwrap_or(path);
    if parent != path {
        ensure_folder(parent, mode)?;
    }
    match fs::DirBuilder::new().mode(mode).create(path) {
        Err(_) if path.is_dir() => return Ok(()),
        made => made?,
    }
    fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    File::open(parent).map_or(Ok(()), |parent| parent.sync_all())
}

/// Whether the path, or its nearest folder that exists, is on NFS.
pub fn is_on_nfs(path: &Path) -> bool {
    let found = path.ancestors().find_map(|folder| rustix::fs::statfs(folder).ok());
    found.is_some_and(|found| found.f_type == rustix::fs::NFS_SUPER_MAGIC)
}

/// The bytes that an ordinary user may still write to the disk that holds this path.
pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}

/// The system's words for an error, without its number.
pub fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}
