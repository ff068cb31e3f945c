//! Unix sockets at paths of any length, and who is at the other end of a loopback connection.

use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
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

/// A port on 127.0.0.1, and on ::1.
pub fn loopback(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

/// The user who owns the other end of a connection within this machine, unless they have closed it.
pub fn loopback_peer_uid(stream: &TcpStream) -> Option<u32> {
    /// A table that changes while it is read can skip a row.
    const READS: usize = 3;
    let ends = (stream.peer_addr().ok()?, stream.local_addr().ok()?);
    let owner = |row: &str| {
        let fields: Vec<&str> = row.split_whitespace().collect();
        let [_, from, to, _, _, _, _, uid, _, inode, ..] = fields[..] else { return None };
        // A socket that has been closed has no inode, and is listed as root's.
        if (table_address(from)?, table_address(to)?) != ends || inode == "0" {
            return None;
        }
        uid.parse().ok()
    };
    // An IPv6 socket can connect to an IPv4 address too.
    let mut tables = ["/proc/net/tcp", "/proc/net/tcp6"].iter().cycle().take(2 * READS);
    tables.find_map(|table| fs::read_to_string(table).ok()?.lines().find_map(owner))
}

/// An address as /proc/net/tcp has it: 32-bit words in the machine's byte order, then a port, in hex.
fn table_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for at in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    }
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some((host, u16::from_str_radix(port, 16).ok()?).into())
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
