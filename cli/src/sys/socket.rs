//! Unix sockets at paths of any length.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

use rustix::fs::{Mode, OFlags};

/// An address holds 108 bytes.
const MAX_ADDRESS_BYTES: usize = 100;

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    by_short_path(path, |path| UnixStream::connect(path))
}

/// Replaces whatever is at the path. Anyone who can reach the folder may connect, so the listener
/// must look at each peer's uid.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    let listener = by_short_path(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
    Ok(listener)
}

/// Whether a failure to connect shows that nothing listens there.
pub fn is_unanswered(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

fn by_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) if path.as_os_str().len() > MAX_ADDRESS_BYTES => {
            let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            act(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => act(path),
    }
}

/// A blocking socket that stands for an asynchronous connection, for work on another thread, and the
/// future that passes the bytes between them. Call it inside a runtime.
pub fn bridge(
    mut connection: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<(UnixStream, impl Future<Output = ()>)> {
    const STALL_TIMEOUT: Duration = Duration::from_secs(120);
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut ours = tokio::net::UnixStream::from_std(ours)?;
    theirs.set_read_timeout(Some(STALL_TIMEOUT))?;
    theirs.set_write_timeout(Some(STALL_TIMEOUT))?;
    Ok((
        theirs,
        async move { drop(tokio::io::copy_bidirectional(&mut ours, &mut connection).await) },
    ))
}

/// As [`bridge`], with a task of its own to pass the bytes.
pub fn blocking(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<UnixStream> {
    let (socket, passing) = bridge(connection)?;
    tokio::spawn(passing);
    Ok(socket)
}
