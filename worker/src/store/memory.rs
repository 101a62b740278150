//! Counts the memory of the shards and results that a worker keeps.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use overhand_net::Registry;

use super::allocator::{self, Retention};
use crate::limits::SHARED_MEMORY_COMM_BYTES;

/// Comms take their memory from here too, as they come and go, and so does all that RDMA pins.
pub struct Memory {
    limit_bytes: u64,
    used_bytes: AtomicU64,
    comms: Registry,
}

/// A share of the memory. Dropping it gives it back.
pub struct Charge {
    bytes: u64,
    memory: Arc<Memory>,
}

impl Memory {
    pub fn new(limit_bytes: u64, comms: Registry) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: AtomicU64::new(0), comms })
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Ordering::Relaxed)
    }

    /// `None` if there is no room.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Option<Charge> {
        let comms = self.comms.shared_memory_comms() as u64 * SHARED_MEMORY_COMM_BYTES
            + self.comms.pinned_bytes();
        let limit = self.limit_bytes.saturating_sub(comms);
        let within = |used: u64| used.checked_add(bytes).filter(|used| *used <= limit);
        let before =
            self.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).ok()?;
        if before + bytes > self.limit_bytes / 2 {
            allocator::shorten_retention(Retention::Short);
        }
        Some(Charge { bytes, memory: self.clone() })
    }

    /// Counts memory that is held already, whether or not there is room.
    pub fn overdraw(self: &Arc<Self>, bytes: u64) -> Charge {
        self.used_bytes.fetch_add(bytes, Ordering::Relaxed);
        Charge { bytes, memory: self.clone() }
    }
}

/// The same bytes, which hold a charge or a reservation until the last slice of them has gone.
pub fn attach(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Guarded { bytes, _guard: guard })
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.used_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct Guarded<Guard> {
    bytes: Bytes,
    _guard: Guard,
}

impl<Guard> AsRef<[u8]> for Guarded<Guard> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
