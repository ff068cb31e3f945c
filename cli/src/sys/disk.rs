//! How full a disk is.

use std::io;
use std::path::Path;

use rota_core::units::Mib;

/// The disk that holds a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub folder: String,
    pub free: Mib,
    pub size: Mib,
}

impl Disk {
    pub fn of(folder: &Path) -> io::Result<Disk> {
        let found = rustix::fs::statvfs(folder)?;
        let [free, size] =
            [found.f_bavail, found.f_blocks].map(|n| Mib(n.saturating_mul(found.f_frsize) >> 20));
        Ok(Disk { folder: folder.display().to_string(), free, size })
    }
}
