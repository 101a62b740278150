//! The store of a shuffle that runs inside another program: memory while that lasts, then spill files.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use overhand_protocol::Failure;

use super::folder::SpillFolder;
use super::memory::attach;
use super::spill::Spiller;
use super::stored::{Stored, Tier};

/// What all such stores of the process have in memory.
static HELD_BYTES: AtomicU64 = AtomicU64::new(0);

struct Held(u64);

impl Drop for Held {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// Dropping it removes its files.
#[doc(hidden)]
pub struct GuestStore {
    folder: Arc<SpillFolder>,
    spiller: Spiller,
    memory_bytes: u64,
}

/// A buffer in a [`GuestStore`].
#[doc(hidden)]
#[derive(Clone)]
pub struct Kept(Stored);

impl GuestStore {
    /// It spills below `parent` once the process's stores hold `memory_bytes`.
    pub fn new(parent: PathBuf, memory_bytes: u64) -> Self {
        let folder = SpillFolder::new(Some(parent), None);
        Self { spiller: Spiller::new(folder.clone()), folder, memory_bytes }
    }

    /// Keeps a buffer as consecutive parts of these lengths, which add up to its own. It may wait for the disk.
    pub fn keep(&self, bytes: Bytes, lengths: &[usize]) -> Result<Vec<Kept>, Failure> {
        let held = Held(bytes.len() as u64);
        if HELD_BYTES.fetch_add(held.0, Ordering::Relaxed) + held.0 > self.memory_bytes {
            return Ok(self
                .spiller
                .write(&bytes, lengths)?
                .into_iter()
                .map(|part| Kept(part.into()))
                .collect());
        }
        let mut bytes = attach(bytes, held);
        Ok(lengths.iter().map(|len| Kept(Stored(Tier::Memory(bytes.split_to(*len))))).collect())
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.folder.used_bytes()
    }
}

impl Drop for GuestStore {
    fn drop(&mut self) {
        self.folder.remove();
    }
}

impl Kept {
    /// It may wait for the disk.
    pub fn load(&self) -> Result<Bytes, Failure> {
        self.0.load()
    }
}
