//! Keeps buffers on their device or in memory while the budgets last, and on disk after that.
//!
//! What came first stays in memory. An exchange reads each shard once, at its end, so moving old
//! shards out for new ones would gain nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use overhand_buffer::{DeviceBuffer, DeviceError};
use overhand_net::Registry;
use overhand_protocol::{Failure, code};
use overhand_table::Loader;

use crate::allocator::{self, Thrift};
use crate::limits::SHARED_MEMORY_COMM_BYTES;
use crate::spill::Spilled;

/// What a buffer in memory costs besides its bytes.
const OVERHEAD_BYTES: u64 = 128;

/// A shard or a result.
#[derive(Clone)]
pub enum Stored {
    Device(DeviceBuffer),
    Memory(Bytes),
    Disk(Spilled),
}

impl Stored {
    pub fn len(&self) -> usize {
        match self {
            Self::Device(buffer) => buffer.len(),
            Self::Memory(bytes) => bytes.len(),
            Self::Disk(spilled) => spilled.len,
        }
    }

    /// May wait for the disk or the device.
    pub fn load(&self) -> Result<Bytes, Failure> {
        match self {
            Self::Device(buffer) => {
                futures_lite::future::block_on(buffer.to_host()).map_err(device_failure)
            }
            Self::Memory(bytes) => Ok(bytes.clone()),
            Self::Disk(spilled) => spilled.read(),
        }
    }

    pub fn loader(self) -> Loader {
        Arc::new(move || self.load().map_err(no_room))
    }
}

/// As with a failed disk, the job goes on without this worker.
pub fn device_failure(error: DeviceError) -> Failure {
    Failure::new(code::NO_ROOM, error)
}

/// A failure of the spill folder, in a form that comes back through the table layer unchanged.
pub fn no_room(failure: Failure) -> overhand_table::Error {
    overhand_table::Error::no_room(failure.message, failure.path)
}

/// The memory for shards and results. Comms take theirs from it too, as they come and go, and
/// so does all that RDMA pins.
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

/// Holds its share until the last slice of the buffer has gone.
struct Charged {
    bytes: Bytes,
    _charge: Charge,
}

impl Memory {
    pub fn new(limit_bytes: u64, comms: Registry) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: AtomicU64::new(0), comms })
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Ordering::Relaxed)
    }

    pub fn charge(self: &Arc<Self>, bytes: u64) -> Option<Charge> {
        let comms = self.comms.shared_memory_comms() as u64 * SHARED_MEMORY_COMM_BYTES
            + self.comms.pinned_bytes();
        let within = |used: u64| {
            used.checked_add(bytes).filter(|used| *used <= self.limit_bytes.saturating_sub(comms))
        };
        let before =
            self.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).ok()?;
        if before + bytes > self.limit_bytes / 2 {
            allocator::at_least(Thrift::Moderate);
        }
        Some(Charge { bytes, memory: self.clone() })
    }

    /// Like [`admit`](Self::admit). Only the list of parts takes memory.
    pub fn admit_on_device(
        self: &Arc<Self>,
        buffer: &DeviceBuffer,
        lengths: &[usize],
    ) -> Option<Vec<Stored>> {
        let (buffer, mut end) =
            (buffer.clone().with_guard(self.charge(OVERHEAD_BYTES * lengths.len() as u64)?), 0);
        let parts = lengths.iter().map(|len| {
            end += len;
            Stored::Device(buffer.slice(end - len..end))
        });
        Some(parts.collect())
    }

    /// Keeps a buffer as consecutive parts of these lengths, or gives it back if there is no room.
    pub fn admit(self: &Arc<Self>, bytes: Bytes, lengths: &[usize]) -> Result<Vec<Stored>, Bytes> {
        let Some(charge) = self.charge(bytes.len() as u64 + OVERHEAD_BYTES * lengths.len() as u64)
        else {
            return Err(bytes);
        };
        let mut bytes = Bytes::from_owner(Charged { bytes, _charge: charge });
        Ok(lengths.iter().map(|len| Stored::Memory(bytes.split_to(*len))).collect())
    }
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.used_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
