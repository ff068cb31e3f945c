//! Telling whether two machines see the very same folder at a path, without writing to it.
//!
//! A folder on a machine's own disk is another's only if that one mounts it. A network file system
//! shows the same inode numbers everywhere. Those could be equal by chance, so the folder's birth
//! time must agree too, and one of a few entries.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

const MAX_ENTRIES: usize = 4;

/// The `statfs` types of ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs, ramfs, overlayfs, FAT, exFAT
/// and NTFS.
const LOCAL_TYPES: [u32; 12] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x2fc1_2fc1,
    0xf2f5_2010,
    0xca45_1a4e,
    0x0102_1994,
    0x8584_58f6,
    0x794c_7630,
    0x4d44,
    0x2011_bab0,
    0x7366_746e,
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FolderId {
    /// For a folder that is yet to be made, how far above it the one described is.
    pub levels_up: u32,
    /// A device number means something only within one boot of one kernel.
    pub boot_id: String,
    pub device: u64,
    pub inode: u64,
    pub is_local: bool,
    /// In seconds, where the file system tells.
    pub born: Option<u64>,
    /// Some names in the folder, each with its inode number.
    pub entries: Vec<(OsString, u64)>,
}

impl FolderId {
    pub fn of(path: &Path, levels_up: u32) -> io::Result<FolderId> {
        let folder = above(path, levels_up);
        let found = folder.join(".").metadata()?;
        let born = found.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let listed = super::entries(folder).take(MAX_ENTRIES);
        let mut entries: Vec<(OsString, u64)> =
            listed.map(|entry| (entry.file_name(), entry.ino())).collect();
        // An editor replaces a file when it saves, and a small folder may have no other.
        if (1..MAX_ENTRIES).contains(&entries.len())
            && let Ok(parent) = folder.join("..").metadata()
            && parent.dev() == found.dev()
        {
            entries.push(("..".into(), parent.ino()));
        }
        Ok(FolderId {
            levels_up,
            boot_id: super::clock::Clock::new().boot_id,
            device: found.dev(),
            inode: found.ino(),
            is_local: LOCAL_TYPES.contains(&(rustix::fs::statfs(folder)?.f_type as u32)),
            born: born.map(|since| since.as_secs()).filter(|&seconds| seconds > 0),
            entries,
        })
    }

    /// Whether this machine has that folder at this path.
    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        let here = FolderId::of(path, self.levels_up)?;
        let folder = above(path, self.levels_up);
        let inode_of =
            |name: &OsString| folder.join(name).symlink_metadata().ok().map(|found| found.ino());
        Ok(self.is_same(&here, inode_of))
    }

    fn is_same(&self, here: &FolderId, inode_of: impl Fn(&OsString) -> Option<u64>) -> bool {
        if self.inode != here.inode
            || self.born.zip(here.born).is_some_and(|(one, other)| one != other)
        {
            false
        } else if self.is_local && here.is_local {
            (&self.boot_id, self.device) == (&here.boot_id, here.device)
        } else {
            let mut entries = self.entries.iter();
            self.entries.is_empty() || entries.any(|(name, inode)| inode_of(name) == Some(*inode))
        }
    }
}

fn above(path: &Path, levels: u32) -> &Path {
    path.ancestors().nth(levels as usize).unwrap_or(Path::new("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(machine: &str, is_local: bool, born: Option<u64>) -> FolderId {
        let entries = vec![("train.py".into(), 12), ("data".into(), 13)];
        FolderId {
            levels_up: 0,
            boot_id: machine.into(),
            device: 1,
            inode: 11,
            is_local,
            born,
            entries,
        }
    }

    #[test]
    fn a_mount_of_the_folder_is_the_same_and_a_cloned_disk_is_not() {
        let (served, data_is_left) =
            (on("ws1", true, Some(5)), |name: &OsString| (name == "data").then_some(13));
        assert!(served.is_same(&on("ws2", false, None), data_is_left));
        assert!(on("ws2", false, None).is_same(&on("ws3", false, None), data_is_left));
        assert!(!served.is_same(&on("ws2", true, Some(5)), data_is_left));
    }

    #[test]
    fn a_mounted_folder_stays_the_same_when_its_only_file_is_saved_anew() {
        let folder = tempfile::tempdir().unwrap();
        let (script, saved) = (folder.path().join("job.sh"), folder.path().join("job.sh~"));
        std::fs::write(&script, "old").unwrap();
        let mounted = FolderId { is_local: false, ..FolderId::of(folder.path(), 0).unwrap() };
        std::fs::write(&saved, "new").unwrap();
        std::fs::rename(saved, script).unwrap();
        assert!(mounted.is_at(folder.path()).unwrap());
    }

    #[test]
    fn an_inode_number_that_is_equal_by_chance_does_not_suffice() {
        let mounted = on("ws2", false, Some(5));
        assert!(!mounted.is_same(&on("ws3", true, None), |_| Some(99)));
        assert!(!mounted.is_same(&on("ws3", true, Some(6)), |_| Some(12)));
    }
}
