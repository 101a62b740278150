//! Keeps buffers in memory while the budget lasts, and on disk after that.
//!
//! What came first stays in memory. An exchange reads each shard once, at its end, so moving old
//! shards out for new ones would gain nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use overhand_protocol::Failure;

use crate::spill::Spilled;

/// What a buffer in memory costs besides its bytes.
const OVERHEAD_BYTES: u64 = 128;

/// A shard or a result.
#[derive(Clone)]
pub enum Stored {
    Memory(Bytes),
    Disk(Spilled),
}

impl Stored {
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::Disk(spilled) => spilled.len,
        }
    }

    /// May wait for the disk.
    pub fn load(&self) -> Result<Bytes, Failure> {
        match self {
            Self::Memory(bytes) => Ok(bytes.clone()),
            Self::Disk(spilled) => spilled.read(),
        }
    }
}

/// The memory for shards and results.
pub struct Memory {
    limit_bytes: u64,
    used_bytes: AtomicU64,
}

/// Holds its share of the budget until the last slice of the buffer has gone.
struct Charged {
    bytes: Bytes,
    memory: Arc<Memory>,
}

impl Memory {
    pub fn new(limit_bytes: u64) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: AtomicU64::new(0) })
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Ordering::Relaxed)
    }

    /// Charges a buffer to the budget, or gives it back if there is no room.
    pub fn admit(self: &Arc<Self>, bytes: Bytes) -> Result<Bytes, Bytes> {
        let within = |used: u64| Some(used + cost(&bytes)).filter(|used| *used <= self.limit_bytes);
        match self.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within) {
            Ok(_) => Ok(Bytes::from_owner(Charged { bytes, memory: self.clone() })),
            Err(_) => Err(bytes),
        }
    }
}

fn cost(bytes: &Bytes) -> u64 {
    bytes.len() as u64 + OVERHEAD_BYTES
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        self.memory.used_bytes.fetch_sub(cost(&self.bytes), Ordering::Relaxed);
    }
}
