//! Writes buffers to a worker's spill folder, with checksums, and compressed where that pays.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use overhand_buffer::BufferMut;
use overhand_protocol::{Failure, code};
use parking_lot::Mutex;

use super::compression;
use super::folder::{NoRoom, SpillFile, SpillFolder};

/// A file is removed only with its last buffer, so a new one is begun at this size.
const FILE_BYTES: u64 = 1 << 30;
/// Or at this share of all that is spilled, so that a large job has few files open.
const FILE_SHARE: u64 = 8;

/// Appends one job's buffers to files, which go with the last of their buffers.
pub struct Spiller {
    folder: Arc<SpillFolder>,
    /// Its files are emptied as soon as any other lacks room.
    is_expendable: bool,
    current: Mutex<Weak<SpillFile>>,
    written_bytes: Arc<AtomicU64>,
}

/// A buffer on disk.
#[derive(Clone)]
pub struct Spilled {
    file: Arc<SpillFile>,
    extent: Extent,
}

/// Where a buffer lies in its file. It is encoded without names.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
#[serde(from = "(u64, usize, usize, u32)", into = "(u64, usize, usize, u32)")]
struct Extent {
    offset: u64,
    /// Less than `len` if it is compressed.
    stored_len: usize,
    len: usize,
    /// Of the stored bytes.
    checksum: u32,
}

impl From<(u64, usize, usize, u32)> for Extent {
    fn from((offset, stored_len, len, checksum): (u64, usize, usize, u32)) -> Self {
        Self { offset, stored_len, len, checksum }
    }
}

impl From<Extent> for (u64, usize, usize, u32) {
    fn from(extent: Extent) -> Self {
        (extent.offset, extent.stored_len, extent.len, extent.checksum)
    }
}

impl Spiller {
    pub fn new(folder: Arc<SpillFolder>) -> Self {
        let current = Mutex::default();
        Self { folder, is_expendable: false, current, written_bytes: Arc::default() }
    }

    /// A spiller for buffers that the worker can do without.
    pub fn expendable(folder: Arc<SpillFolder>) -> Self {
        Self { is_expendable: true, ..Self::new(folder) }
    }

    /// Another spiller, whose bytes count with this one's.
    pub fn with_own_files(&self) -> Self {
        Self { written_bytes: self.written_bytes.clone(), ..Self::new(self.folder.clone()) }
    }

    /// The bytes that have been written since the last call.
    pub fn take_written_bytes(&self) -> u64 {
        self.written_bytes.swap(0, Ordering::Relaxed)
    }

    /// Writes a buffer at once, as consecutive parts of these lengths.
    pub fn write(&self, bytes: &[u8], lengths: &[usize]) -> Result<Vec<Spilled>, NoRoom> {
        let compressed = compression::compress(bytes, lengths, self.folder.is_scarce());
        let (mut stored, stored_lengths) = match &compressed {
            Some(compressed) => (compressed.bytes(), &compressed.lengths[..]),
            None => (bytes, lengths),
        };
        let (file, mut offset) = match self.append(stored) {
            Err(_) if !self.is_expendable => {
                self.folder.discard_expendable();
                self.append(stored)?
            }
            appended => appended?,
        };
        self.written_bytes.fetch_add(stored.len() as u64, Ordering::Relaxed);
        let mut parts = Vec::with_capacity(lengths.len());
        for (&len, &stored_len) in lengths.iter().zip(stored_lengths) {
            let checksum = crc32fast::hash(stored.split_off(..stored_len).unwrap_or_default());
            let extent = Extent { offset, stored_len, len, checksum };
            parts.push(Spilled { file: file.clone(), extent });
            offset += stored_len as u64;
        }
        Ok(parts)
    }

    fn append(&self, bytes: &[u8]) -> Result<(Arc<SpillFile>, u64), NoRoom> {
        let file = self.file()?;
        let offset = file.append(bytes)?;
        Ok((file, offset))
    }

    fn file(&self) -> Result<Arc<SpillFile>, NoRoom> {
        let mut current = self.current.lock();
        let full = FILE_BYTES.max(self.folder.used_bytes() / FILE_SHARE);
        if let Some(file) = current.upgrade().filter(|file| file.len() < full) {
            return Ok(file);
        }
        let file = self.folder.create_file(self.is_expendable)?;
        *current = Arc::downgrade(&file);
        Ok(file)
    }
}

/// A spilled buffer as plain numbers, which can be written to disk themselves: its file's place among
/// some [`SpillFiles`], and where it lies in that.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct SpillAddress(usize, Extent);

/// Keeps the files of buffers that are known only by their addresses.
#[derive(Default)]
pub struct SpillFiles(Vec<Arc<SpillFile>>);

impl SpillFiles {
    pub fn address_of(&mut self, spilled: &Spilled) -> SpillAddress {
        let known = self.0.iter().rposition(|file| Arc::ptr_eq(file, &spilled.file));
        let file = known.unwrap_or_else(|| {
            self.0.push(spilled.file.clone());
            self.0.len() - 1
        });
        SpillAddress(file, spilled.extent)
    }

    pub fn at(&self, SpillAddress(file, extent): SpillAddress) -> Spilled {
        Spilled { file: self.0[file].clone(), extent }
    }
}

impl Spilled {
    pub fn len(&self) -> usize {
        self.extent.len
    }

    /// Waits for the disk.
    pub fn read(&self) -> Result<Bytes, Failure> {
        let Extent { offset, stored_len, len, checksum } = self.extent;
        let path = self.file.path();
        let failed = |cause: &dyn std::fmt::Display| {
            let what = format!("the spill file {} cannot be read: {cause}", path.display());
            Failure::new(code::NO_ROOM, what).at(Some(path.to_owned()))
        };
        let mut stored = BufferMut::new(stored_len).map_err(|error| failed(&error))?;
        self.file.read_at(&mut stored, offset).map_err(|error| failed(&error))?;
        if crc32fast::hash(&stored) != checksum {
            return Err(failed(&"its checksum is wrong; check the disk"));
        }
        if stored_len == len {
            return Ok(stored.freeze());
        }
        let mut buffer = BufferMut::new(len).map_err(|error| failed(&error))?;
        lz4_flex::decompress_into(&stored, &mut buffer).map_err(|error| failed(&error))?;
        Ok(buffer.freeze())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(limit_bytes: u64) -> (tempfile::TempDir, Arc<SpillFolder>) {
        let parent = tempfile::tempdir().unwrap();
        let folder = SpillFolder::new(Some(parent.path().into()), Some(limit_bytes));
        (parent, folder)
    }

    #[test]
    fn damage_is_noticed_and_a_files_room_is_free_after_its_last_buffer() {
        let (_parent, folder) = folder(8);
        let spiller = Spiller::new(folder);
        let parts = spiller.write(b"abcdef", &[2, 4]).unwrap();
        assert!(matches!(spiller.write(b"ghi", &[3]), Err(NoRoom::AtLimit(_))));
        std::fs::write(parts[0].file.path(), b"abcdeX").unwrap();
        assert_eq!(parts[0].read().unwrap(), &b"ab"[..]);
        assert!(parts[1].read().unwrap_err().message.contains("checksum"));
        drop(parts);
        assert!(spiller.write(b"ghi", &[3]).is_ok());
    }

    #[test]
    fn expendable_buffers_count_against_the_limit_and_give_way() {
        let (_parent, folder) = folder(8);
        let (needed, spare) = (Spiller::new(folder.clone()), Spiller::expendable(folder.clone()));
        let copy = spare.write(b"abcdef", &[6]).unwrap().remove(0);
        assert!(spare.write(b"ghi", &[3]).is_err() && copy.read().is_ok());
        let spilled = needed.write(b"ghi", &[3]).unwrap().remove(0);
        assert!(copy.read().is_err() && spare.write(b"j", &[1]).is_err());
        assert_eq!((spilled.read().unwrap(), folder.used_bytes()), ("ghi".into(), 3));
    }

    #[test]
    fn each_part_comes_back_whether_or_not_it_shrinks() {
        let (_parent, folder) = folder(1 << 30);
        let spiller = Spiller::new(folder);
        let mut noise = vec![0; 50_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let text = b"twelve bytes".repeat(10_000);
        for (parts, most_bytes) in [
            ([&text[..], &noise, &[], b"a"], 52_000),
            ([&noise[..], &noise[..9], &[], b"a"], 50_010),
        ] {
            let spilled = spiller.write(&parts.concat(), &parts.map(<[u8]>::len)).unwrap();
            assert!(spilled.iter().map(|part| part.read().unwrap()).eq(parts));
            assert!(spiller.take_written_bytes() <= most_bytes);
        }
    }
}
