//! Thin wrappers on Linux that several parts of the binary need.

pub mod cgroup;
pub mod clock;
pub mod device_filter;
pub mod disk;
pub mod folder;
pub mod groups;
pub mod inherited;
pub mod pipes;
pub mod processes;
#[cfg(test)]
pub mod simulated;
pub mod socket;
pub mod systemd;
pub mod terminal;
pub mod terminal_modes;
pub mod text_file;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The login name, or the number for a user that the system does not know.
pub fn user_name(uid: u32) -> String {
    try_user_name(uid).unwrap_or_else(|_| uid.to_string())
}

/// As [`user_name`], but a passing shortage is an error, so that nobody is taken for a number.
pub fn try_user_name(uid: u32) -> io::Result<String> {
    let user = looked_up(nix::unistd::User::from_uid(uid.into()))?;
    Ok(user.map_or_else(|| uid.to_string(), |user| user.name))
}

/// The user database gives many errors for a user whom it does not know.
pub fn looked_up<T>(answer: nix::Result<Option<T>>) -> io::Result<Option<T>> {
    answer
        .map_err(io::Error::from)
        .or_else(|error| if is_shortage(&error) { Err(error) } else { Ok(None) })
}

/// Whether the machine is out of descriptors, processes or memory for now.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN | libc::ENOMEM))
}

/// Root, a service's account, or `nobody`.
pub fn is_system_account(uid: u32) -> bool {
    const NOBODY: u32 = 65_534;
    let settings = fs::read_to_string("/etc/login.defs").unwrap_or_default();
    let least = settings.lines().find_map(|line| line.strip_prefix("UID_MIN")?.trim().parse().ok());
    uid == 0 || uid < least.unwrap_or(1000) || uid == NOBODY || uid == u32::MAX
}

pub fn host_memory() -> rota_core::units::Mib {
    let system = rustix::system::sysinfo();
    rota_core::units::Mib((system.totalram as u64 * u64::from(system.mem_unit)) >> 20)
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

/// `None` if the child had to be killed.
pub fn wait_at_most(mut child: Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    while began.elapsed() < limit {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    child.kill().and_then(|()| child.wait()).map(|_| None)
}

/// A folder's entries. One that cannot be read has none.
pub fn entries<P: AsRef<Path>>(folder: P) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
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

/// Replaces the file atomically and durably. It keeps its owner, its mode and any link to it; a new
/// one gets `mode`.
pub fn replace_file(path: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    ensure_folder(folder, 0o755)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    let old = path.metadata().ok();
    if let Some(old) = &old {
        // Only root can give a file away, and only root needs to.
        let _ = std::os::unix::fs::fchown(&new, Some(old.uid()), Some(old.gid()));
    }
    new.as_file()
        .set_permissions(old.map_or(fs::Permissions::from_mode(mode), |old| old.permissions()))?;
    new.write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    File::open(folder)?.sync_all()
}

/// Opens or makes a file for writing, and leaves what it holds.
pub fn open_to_overwrite(path: &Path) -> io::Result<File> {
    File::options().create(true).write(true).truncate(false).open(path)
}

/// The file's size, and up to 1M of it from `offset` on.
pub fn piece_of(file: &File, offset: u64) -> io::Result<(u64, Vec<u8>)> {
    let size = file.metadata()?.len();
    let mut piece = vec![0; size.saturating_sub(offset).min(1 << 20) as usize];
    let length = if piece.is_empty() { 0 } else { file.read_at(&mut piece, offset)? };
    piece.truncate(length);
    Ok((size, piece))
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

/// Locks a mutex, even one whose last holder panicked.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A list as the kernel and the vendors' masks take it: `0,1,4`.
pub fn comma_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// The system's words for an error, without its number.
pub fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

/// Runs work that may wait long on a user or a peer. It gets a thread of its own, since the runtime's
/// are few and every launch needs one.
pub fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> tokio::sync::oneshot::Receiver<T> {
    let (result, receiver) = tokio::sync::oneshot::channel();
    let _ = std::thread::Builder::new().spawn(move || drop(result.send(work())));
    receiver
}
