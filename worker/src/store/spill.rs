//! A worker's folder on disk, and the checksummed files in it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use overhand_buffer::BufferMut;
use overhand_protocol::{Failure, code};
use parking_lot::Mutex;

const PREFIX: &str = "overhand-spill-";
/// A file is removed only with its last buffer, so a new one is begun at this size.
const FILE_BYTES: u64 = 1 << 30;
/// Or at this share of all that is spilled, so that a large job has few files open.
const FILE_SHARE: u64 = 8;

/// Where a worker spills. The folder is made on first use, and locked for as long as it is used.
pub struct SpillFolder {
    parent: PathBuf,
    limit_bytes: u64,
    used_bytes: AtomicU64,
    files_made: AtomicU64,
    made: Mutex<Option<(PathBuf, File)>>,
}

impl SpillFolder {
    /// Also removes what dead workers left in `parent`.
    pub fn new(parent: Option<PathBuf>, limit_bytes: Option<u64>) -> Arc<Self> {
        let temporary =
            std::env::var_os("TMPDIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        let parent = parent.or(temporary).unwrap_or("/var/tmp".into());
        for entry in parent.read_dir().into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && let Ok(lock) = File::options().write(true).open(entry.path().join("lock"))
                && lock.try_lock().is_ok()
            {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Arc::new(Self {
            parent,
            limit_bytes: limit_bytes.unwrap_or(u64::MAX),
            used_bytes: AtomicU64::new(0),
            files_made: AtomicU64::new(0),
            made: Mutex::new(None),
        })
    }

    /// Removes the folder. Buffers that are still in use can be read until they are dropped.
    pub fn remove(&self) {
        if let Some((path, _lock)) = self.made.lock().take() {
            let _ = fs::remove_dir_all(path);
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Ordering::Relaxed)
    }

    pub fn is_used(&self) -> bool {
        self.files_made.load(Ordering::Relaxed) > 0
    }

    fn new_path(&self) -> io::Result<PathBuf> {
        let mut made = self.made.lock();
        let (folder, _) = match &mut *made {
            Some(made) => made,
            None => made.insert(make_folder(&self.parent)?),
        };
        Ok(folder.join(format!("{}.spill", self.files_made.fetch_add(1, Ordering::Relaxed))))
    }

    fn no_room(&self, cause: impl std::fmt::Display) -> Failure {
        let what = format!(
            "memory is full, and spilling to {} failed: {cause}; add workers, raise --memory-limit, or choose another --local-directory",
            self.parent.display()
        );
        Failure::new(code::NO_ROOM, what).at(Some(self.parent.clone()))
    }
}

impl Drop for SpillFolder {
    fn drop(&mut self) {
        self.remove();
    }
}

fn make_folder(parent: &Path) -> io::Result<(PathBuf, File)> {
    fs::create_dir_all(parent)?;
    if let Some(place) =
        rustix::fs::statfs(parent).ok().and_then(|found| poor_place(found.f_type as u32))
    {
        tracing::warn!(
            "spilling to {}, which is {place}; name a local disk with --local-directory",
            parent.display()
        );
    }
    let folder = parent.join(format!("{PREFIX}{}-{:08x}", std::process::id(), fastrand::u32(..)));
    DirBuilder::new().mode(0o700).create(&folder)?;
    // Locked before it has its name, so that no other worker can find it free.
    let lock = File::create_new(folder.join("lock.new"))?;
    let _ = lock.try_lock();
    fs::rename(folder.join("lock.new"), folder.join("lock"))?;
    Ok((folder, lock))
}

/// By the magic numbers of tmpfs and ramfs; and of NFS, Lustre, GPFS, Ceph, BeeGFS and SMB.
fn poor_place(magic: u32) -> Option<&'static str> {
    match magic {
        0x0102_1994 | 0x8584_58f6 => Some("in memory"),
        0x6969 | 0x0bd0_0bd0 | 0x4750_4653 | 0x00c3_6400 | 0x1983_0326 | 0xff53_4d42
        | 0xfe53_4d42 => Some("on the network"),
        _ => None,
    }
}

struct SpillFile {
    folder: Arc<SpillFolder>,
    path: PathBuf,
    file: File,
    len: AtomicU64,
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        self.folder.used_bytes.fetch_sub(*self.len.get_mut(), Ordering::Relaxed);
    }
}

/// Appends one job's buffers to files, which go with the last of their buffers.
pub struct Spiller {
    folder: Arc<SpillFolder>,
    current: Mutex<std::sync::Weak<SpillFile>>,
    written_bytes: AtomicU64,
}

/// A buffer on disk.
#[derive(Clone)]
pub struct Spilled {
    file: Arc<SpillFile>,
    offset: u64,
    len: usize,
    checksum: u32,
}

impl Spiller {
    pub fn new(folder: Arc<SpillFolder>) -> Self {
        Self { folder, current: Mutex::default(), written_bytes: AtomicU64::new(0) }
    }

    /// The bytes that have been written since the last call.
    pub fn take_written_bytes(&self) -> u64 {
        self.written_bytes.swap(0, Ordering::Relaxed)
    }

    /// Writes a buffer at once, as consecutive parts of these lengths.
    pub fn write(&self, mut bytes: &[u8], lengths: &[usize]) -> Result<Vec<Spilled>, Failure> {
        let folder = &self.folder;
        let len = bytes.len() as u64;
        let file = self.file().map_err(|error| folder.no_room(error))?;
        let within = |used: u64| Some(used + len).filter(|used| *used <= folder.limit_bytes);
        if folder.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).is_err() {
            return Err(folder.no_room("--spill-limit is reached"));
        }
        let mut offset = file.len.fetch_add(len, Ordering::Relaxed);
        file.file.write_all_at(bytes, offset).map_err(|error| folder.no_room(error))?;
        self.written_bytes.fetch_add(len, Ordering::Relaxed);
        let parts = lengths.iter().map(|&len| {
            let checksum = crc32fast::hash(bytes.split_off(..len).unwrap_or_default());
            offset += len as u64;
            Spilled { file: file.clone(), offset: offset - len as u64, len, checksum }
        });
        Ok(parts.collect())
    }

    fn file(&self) -> io::Result<Arc<SpillFile>> {
        let mut current = self.current.lock();
        let full = FILE_BYTES.max(self.folder.used_bytes.load(Ordering::Relaxed) / FILE_SHARE);
        if let Some(file) = current.upgrade().filter(|file| file.len.load(Ordering::Relaxed) < full)
        {
            return Ok(file);
        }
        let path = self.folder.new_path()?;
        let file = Arc::new(SpillFile {
            folder: self.folder.clone(),
            file: File::create_new(&path)?,
            path,
            len: AtomicU64::new(0),
        });
        *current = Arc::downgrade(&file);
        Ok(file)
    }
}

/// A spilled buffer as plain numbers, which can be written to disk themselves: its place among some
/// [`SpillFiles`], its offset, its length and its checksum. It is encoded without names.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct SpillAddress(usize, u64, usize, u32);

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
        SpillAddress(file, spilled.offset, spilled.len, spilled.checksum)
    }

    pub fn at(&self, SpillAddress(file, offset, len, checksum): SpillAddress) -> Spilled {
        Spilled { file: self.0[file].clone(), offset, len, checksum }
    }
}

impl Spilled {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Waits for the disk.
    pub fn read(&self) -> Result<Bytes, Failure> {
        let path = &self.file.path;
        let failed = |cause: String| {
            Failure::new(code::NO_ROOM, format!("the spill file {} {cause}", path.display()))
                .at(Some(path.clone()))
        };
        let mut buffer =
            BufferMut::new(self.len).map_err(|error| failed(format!("cannot be read: {error}")))?;
        self.file
            .file
            .read_exact_at(&mut buffer, self.offset)
            .map_err(|error| failed(format!("cannot be read: {error}")))?;
        if crc32fast::hash(&buffer) != self.checksum {
            return Err(failed("is damaged: its checksum is wrong; check the disk".to_owned()));
        }
        Ok(buffer.freeze())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_is_noticed_and_a_file_goes_with_its_last_buffer() {
        let parent = tempfile::tempdir().unwrap();
        let spiller = Spiller::new(SpillFolder::new(Some(parent.path().into()), Some(8)));
        let parts = spiller.write(b"abcdef", &[2, 4]).unwrap();
        assert_eq!(spiller.write(b"ghi", &[3]).err().unwrap().code, code::NO_ROOM);
        let path = parts[0].file.path.clone();
        fs::write(&path, b"abcdeX").unwrap();
        assert_eq!(parts[0].read().unwrap(), &b"ab"[..]);
        assert!(parts[1].read().unwrap_err().message.contains("checksum"));
        drop(parts);
        assert!(!path.exists() && spiller.write(b"ghi", &[3]).is_ok());
    }

    #[test]
    fn only_unlocked_folders_are_cleaned_up() {
        let parent = tempfile::tempdir().unwrap();
        let ((live, _lock), (dead, _)) = (
            make_folder(parent.path()).unwrap(),
            make_folder(parent.path()).map(|(path, _)| (path, ())).unwrap(),
        );
        SpillFolder::new(Some(parent.path().into()), None);
        assert!(live.exists() && !dead.exists());
    }
}
