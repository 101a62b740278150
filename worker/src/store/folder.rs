//! A worker's folder on disk, and the files in it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use overhand_protocol::{Failure, code};
use overhand_table::StorageCall;
use parking_lot::Mutex;

use crate::errors::store_error;

/// What calls to the spill disk are listed as. No other call has these verbs.
pub const SPILL_VERBS: [&str; 2] = [WRITE, READ];
const WRITE: &str = "spill to";
const READ: &str = "read back";
const PREFIX: &str = "overhand-spill-";
/// About what one core compresses in a second. A disk that takes less is worth sparing.
const SLOW_BYTES_PER_SECOND: f64 = 300e6;

/// Why bytes could not be kept.
#[derive(Debug)]
pub enum NoRoom {
    /// Memory and `--spill-limit` are used up. Nothing is wrong with the worker.
    AtLimit(Failure),
    /// The disk or the device is full, or broken.
    Failed(Failure),
}

impl From<NoRoom> for Failure {
    fn from((NoRoom::AtLimit(failure) | NoRoom::Failed(failure)): NoRoom) -> Self {
        failure
    }
}

/// All that has been written to a folder.
#[derive(Default)]
struct Written {
    bytes: u64,
    time: Duration,
}

/// Where a worker spills. The folder is made on first use, and locked for as long as it is used.
pub struct SpillFolder {
    parent: PathBuf,
    limit_bytes: u64,
    used_bytes: AtomicU64,
    files_made: AtomicU64,
    written: Mutex<Written>,
    /// The files that only save time, and give way to any other.
    expendable: Mutex<Vec<Weak<SpillFile>>>,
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
            written: Mutex::default(),
            expendable: Mutex::default(),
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

    /// Where the folder is made.
    pub fn parent(&self) -> &Path {
        &self.parent
    }

    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }

    pub fn is_used(&self) -> bool {
        self.files_made.load(Ordering::Relaxed) > 0
    }

    /// Whether its room has a limit, or it has been slower than compression is.
    pub fn is_scarce(&self) -> bool {
        let Written { bytes, time } = *self.written.lock();
        self.limit_bytes < u64::MAX || (bytes as f64) < SLOW_BYTES_PER_SECOND * time.as_secs_f64()
    }

    pub fn create_file(self: &Arc<Self>, is_expendable: bool) -> Result<Arc<SpillFile>, NoRoom> {
        let path = StorageCall::make(WRITE, &*self.parent, || self.new_path())
            .map_err(|error| self.failed(error))?;
        let file = Arc::new(SpillFile {
            folder: self.clone(),
            file: Some(
                StorageCall::make(WRITE, &*path, || File::create_new(&path))
                    .map_err(|error| self.failed(error))?,
            ),
            path,
            len: AtomicU64::new(0),
            is_discarded: AtomicBool::new(false),
        });
        if is_expendable {
            let mut expendable = self.expendable.lock();
            expendable.retain(|file| file.strong_count() > 0);
            expendable.push(Arc::downgrade(&file));
        }
        Ok(file)
    }

    /// Empties the expendable files. A caller that finds another at it waits for the room.
    pub fn discard_expendable(&self) {
        let mut expendable = self.expendable.lock();
        for file in expendable.drain(..).filter_map(|file| file.upgrade()) {
            file.discard();
        }
    }

    /// Empties the expendable files if they are larger than what their disk has left. Other workers and the
    /// job's output may be on that disk too, and cannot ask for the room.
    pub fn spare_the_disk(&self) {
        let files = Vec::from_iter(self.expendable.lock().iter().filter_map(Weak::upgrade));
        let bytes: u64 = files.iter().map(|file| file.len()).sum();
        if bytes > 0
            && let Ok(disk) = rustix::fs::statvfs(&self.parent)
            && disk.f_bavail.saturating_mul(disk.f_frsize) < bytes
        {
            self.discard_expendable();
        }
    }

    fn new_path(&self) -> io::Result<PathBuf> {
        let mut made = self.made.lock();
        let (folder, _) = match &mut *made {
            Some(made) => made,
            None => made.insert(make_folder(&self.parent)?),
        };
        Ok(folder.join(format!("{}.spill", self.files_made.fetch_add(1, Ordering::Relaxed))))
    }

    fn failed(&self, error: io::Error) -> NoRoom {
        NoRoom::Failed(self.no_room(error))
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

/// One file in the folder. It is removed when it is dropped.
pub struct SpillFile {
    folder: Arc<SpillFolder>,
    path: PathBuf,
    /// `None` only while it is dropped.
    file: Option<File>,
    len: AtomicU64,
    is_discarded: AtomicBool,
}

impl SpillFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> u64 {
        self.len.load(Ordering::Relaxed)
    }

    fn handle(&self) -> io::Result<&File> {
        let kept = self.file.as_ref().filter(|_| !self.is_discarded.load(Ordering::Relaxed));
        kept.ok_or_else(|| io::Error::other("it was given up to make room"))
    }

    /// Adds bytes at the end, and gives where they begin.
    pub fn append(&self, bytes: &[u8]) -> Result<u64, NoRoom> {
        let folder = &self.folder;
        let len = bytes.len() as u64;
        let file = self.handle().map_err(|error| folder.failed(error))?;
        let within = |used: u64| Some(used + len).filter(|used| *used <= folder.limit_bytes);
        if folder.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).is_err() {
            return Err(NoRoom::AtLimit(folder.no_room("--spill-limit is reached")));
        }
        let offset = self.len.fetch_add(len, Ordering::Relaxed);
        let began = Instant::now();
        if let Err(error) =
            StorageCall::make(WRITE, &*self.path, || file.write_all_at(bytes, offset))
        {
            // Unless another write has followed, the next try takes the same place.
            if self
                .len
                .compare_exchange(offset + len, offset, Ordering::Relaxed, Ordering::Relaxed)
                .is_ok()
            {
                folder.used_bytes.fetch_sub(len, Ordering::Relaxed);
            }
            return Err(folder.failed(error));
        }
        let mut written = folder.written.lock();
        written.bytes += len;
        written.time += began.elapsed();
        Ok(offset)
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        StorageCall::make(READ, &*self.path, || self.handle()?.read_exact_at(buffer, offset))
    }

    /// Empties the file, while its buffers are still known. Reading them fails from now on.
    fn discard(&self) {
        if let Ok(file) = self.handle() {
            self.is_discarded.store(true, Ordering::Relaxed);
            let _ = file.set_len(0);
            self.folder
                .used_bytes
                .fetch_sub(self.len.swap(0, Ordering::Relaxed), Ordering::Relaxed);
        }
    }
}

impl overhand_table::OpenFile for SpillFile {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self.handle()?, into, offset)
    }
}

impl overhand_table::TemporaryFile for SpillFile {
    fn append(&self, bytes: &[u8]) -> overhand_table::Result<()> {
        let append = || SpillFile::append(self, bytes);
        let appended = append().or_else(|_| {
            self.folder.discard_expendable();
            append()
        });
        appended.map(drop).map_err(|no_room| store_error(no_room.into()))
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        self.folder.used_bytes.fetch_sub(*self.len.get_mut(), Ordering::Relaxed);
        // The last buffer may be dropped on an async thread, which must never wait for the disk.
        let path = std::mem::take(&mut self.path);
        let open = (self.file.take(), self.folder.clone());
        let remove = move || {
            let _ = fs::remove_file(path);
            drop(open);
        };
        overhand_rt::spawn(overhand_rt::unblock(remove)).detach();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
