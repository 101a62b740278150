//! A buffer that the store has taken in.

use bytes::Bytes;
use overhand_buffer::DeviceBuffer;
use overhand_protocol::Failure;

use super::spill::Spilled;
use crate::errors::device_failure;

/// A shard or a result. Only the store makes one, so each is charged to a budget. Its place is freed
/// with its last clone.
#[derive(Clone)]
pub struct Stored(pub(super) Tier);

#[derive(Clone)]
pub(super) enum Tier {
    Device(DeviceBuffer),
    Memory(Bytes),
    Disk(Spilled),
}

impl Stored {
    pub fn len(&self) -> usize {
        match &self.0 {
            Tier::Device(buffer) => buffer.len(),
            Tier::Memory(bytes) => bytes.len(),
            Tier::Disk(spilled) => spilled.len(),
        }
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(self.0, Tier::Memory(_))
    }

    /// Where it is on disk, if it has been spilled.
    pub fn spilled(&self) -> Option<&Spilled> {
        match &self.0 {
            Tier::Disk(spilled) => Some(spilled),
            _ => None,
        }
    }

    /// Unless it is in memory, this waits for the disk or the device.
    pub fn load(&self) -> Result<Bytes, Failure> {
        match &self.0 {
            Tier::Device(buffer) => {
                futures_lite::future::block_on(buffer.to_host()).map_err(device_failure)
            }
            Tier::Memory(bytes) => Ok(bytes.clone()),
            Tier::Disk(spilled) => spilled.read(),
        }
    }
}

impl From<Spilled> for Stored {
    fn from(spilled: Spilled) -> Self {
        Self(Tier::Disk(spilled))
    }
}
