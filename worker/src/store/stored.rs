//! A buffer that the store has taken in.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use overhand_buffer::{BufferMut, DeviceBuffer};
use overhand_protocol::{Failure, code};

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
    /// A large result, so that it can be written and read without being in memory whole.
    Parts(Arc<[Stored]>),
}

impl Stored {
    /// One buffer of these consecutive parts.
    pub fn joined(parts: Vec<Stored>) -> Self {
        match &parts[..] {
            [only] => only.clone(),
            _ => Self(Tier::Parts(parts.iter().flat_map(Self::parts).cloned().collect())),
        }
    }

    /// What can be loaded on its own, in order.
    pub fn parts(&self) -> &[Stored] {
        match &self.0 {
            Tier::Parts(parts) => parts,
            _ => std::slice::from_ref(self),
        }
    }

    /// The memory that [`load`](Self::load) takes.
    pub fn loading_bytes(&self) -> u64 {
        if self.is_in_memory() { 0 } else { self.len() as u64 }
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Tier::Device(buffer) => buffer.len(),
            Tier::Memory(bytes) => bytes.len(),
            Tier::Disk(spilled) => spilled.len(),
            Tier::Parts(parts) => parts.iter().map(Self::len).sum(),
        }
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(self.0, Tier::Memory(_))
    }

    /// Its buffer, if all of it is on the device.
    pub fn on_device(&self) -> Option<&DeviceBuffer> {
        match &self.0 {
            Tier::Device(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// Its start, which may be empty, and its end if that is on the device.
    pub fn split_off_device(&self) -> (Stored, Option<DeviceBuffer>) {
        match self.parts() {
            [start @ .., Self(Tier::Device(end))] => {
                (Self::joined(start.to_vec()), Some(end.clone()))
            }
            _ => (self.clone(), None),
        }
    }

    /// As little as can be loaded to get a range, and where the range is in that.
    pub fn around(&self, range: Range<usize>) -> (Stored, Range<usize>) {
        match &self.0 {
            Tier::Device(buffer) => {
                (Self(Tier::Device(buffer.slice(range.clone()))), 0..range.len())
            }
            _ => (self.clone(), range),
        }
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
            Tier::Parts(parts) => {
                let mut whole = BufferMut::new(self.len())
                    .map_err(|error| Failure::new(code::NO_ROOM, error))?;
                let mut end = 0;
                for part in parts.iter() {
                    whole[end..][..part.len()].copy_from_slice(&part.load()?);
                    end += part.len();
                }
                Ok(whole.freeze())
            }
        }
    }
}

impl From<Spilled> for Stored {
    fn from(spilled: Spilled) -> Self {
        Self(Tier::Disk(spilled))
    }
}
