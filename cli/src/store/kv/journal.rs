//! The latest commits, ahead of sled. A commit to sled takes three trips to the disk and several
//! threads; one here is a single write into a file that has its blocks already.
//!
//! An entry is four bytes of length, a postcard batch, and a seal: the SHA-256 of the seal before it
//! and the batch. A salt comes before the first. sled gets a new salt with the batches that it takes
//! over, which voids their entries in that same commit. As the salt is secret, nothing that a user has
//! submitted can pass for an entry later.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::Batch;
use crate::wire::frame;

const BYTES: usize = 256 << 10;
const SEAL_BYTES: usize = 32;

/// The format version that is stored with the salt is also the journal's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub [u8; 16]);

pub struct Journal {
    file: File,
    /// The last seal or the salt; `None` until sled has had its first commit.
    last: Option<Vec<u8>>,
    end: usize,
}

impl Journal {
    /// Returns the journal, and all its entries merged into one batch.
    pub fn open(path: &Path, salt: Option<Salt>) -> Result<(Journal, Batch)> {
        let file =
            File::options().create(true).read(true).write(true).truncate(false).open(path)?;
        let mut bytes = Vec::with_capacity(BYTES);
        (&file).take(BYTES as u64).read_to_end(&mut bytes)?;
        file.write_all_at(&vec![0; BYTES - bytes.len()], bytes.len() as u64)?;
        // The last writer may have been killed before its own sync.
        file.sync_all()?;
        let (mut all, mut end) = (Batch::new(), 0);
        let mut last = salt.as_ref().map(|salt| &salt.0[..]);
        while let Some((body, seal)) = last.and_then(|last| unseal(last, &bytes[end..])) {
            all.extend(frame::decode::<Batch>(body)?);
            end += size_of::<u32>() + body.len() + SEAL_BYTES;
            last = Some(seal);
        }
        Ok((Journal { file, last: last.map(Vec::from), end }, all))
    }

    /// Says whether the journal had room for the batch.
    pub fn append(&mut self, batch: &Batch) -> Result<bool> {
        let min_bytes: usize =
            batch.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum();
        let Some(last) = &self.last else { return Ok(false) };
        if min_bytes >= BYTES - self.end {
            return Ok(false);
        }
        let mut entry = frame::encode(batch)?;
        let seal = seal(last, &entry[size_of::<u32>()..]);
        entry.extend(seal);
        if entry.len() > BYTES - self.end {
            return Ok(false);
        }
        self.file.write_all_at(&entry, self.end as u64)?;
        self.file.sync_data()?;
        (self.last, self.end) = (Some(seal.into()), self.end + entry.len());
        Ok(true)
    }

    /// Call it once sled has stored this salt, and all that the journal held.
    pub fn restart(&mut self, salt: Salt) {
        (self.last, self.end) = (Some(salt.0.into()), 0);
    }
}

fn seal(last: &[u8], body: &[u8]) -> [u8; SEAL_BYTES] {
    Sha256::new().chain_update(last).chain_update(body).finalize().into()
}

/// The body and the seal of the entry that these bytes begin with.
fn unseal<'a>(last: &[u8], bytes: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((body, rest.get(..SEAL_BYTES).filter(|found| *found == seal(last, body))?))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const SALT: Option<Salt> = Some(Salt([7; 16]));

    fn batch(key: u8) -> Batch {
        [(vec![key], Some(vec![8, 9])), (vec![key, 0], None)].into()
    }

    fn written(keys: &[u8]) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (mut journal, _) = Journal::open(file.path(), SALT).unwrap();
        assert!(keys.iter().all(|&key| journal.append(&batch(key)).unwrap()));
        file
    }

    #[test]
    fn its_bytes_stay_as_released() {
        let bytes = fs::read(written(&[5, 5]).path()).unwrap();
        let (length, body) = (&[11, 0, 0, 0][..], [2, 1, 5, 1, 2, 8, 9, 2, 5, 0, 0]);
        let first = Sha256::digest([&[7; 16][..], &body].concat());
        let second = Sha256::digest([&first[..], &body].concat());
        assert!(
            bytes.starts_with(&[length, &body, &first, length, &body, &second, &[0; 99]].concat())
        );
        assert_eq!(bytes.len(), 262_144);
    }

    #[test]
    fn a_damaged_entry_is_written_over_and_none_behind_it_comes_back() {
        let length = 4 + 11 + SEAL_BYTES;
        for at in length..2 * length {
            let file = written(&[1, 2, 4]);
            let torn = !fs::read(file.path()).unwrap()[at];
            file.as_file().write_all_at(&[torn], at as u64).unwrap();
            let (mut journal, found) = Journal::open(file.path(), SALT).unwrap();
            assert_eq!(found, batch(1));
            journal.append(&batch(3)).unwrap();
            let (_, found) = Journal::open(file.path(), SALT).unwrap();
            assert_eq!(found, batch(1).into_iter().chain(batch(3)).collect());
        }
    }

    #[test]
    fn another_salt_voids_every_entry() {
        let file = written(&[1, 2]);
        for salt in [None, Some(Salt([8; 16]))] {
            assert_eq!(Journal::open(file.path(), salt).unwrap().1, Batch::new());
        }
    }
}
