//! Lets the processes of a machine use each other's device memory, by CUDA's IPC.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use overhand_buffer::DeviceError;
use parking_lot::Mutex;

use crate::Result;
use crate::driver::{Context, Handle, Mapping};
use crate::pool::Pool;

/// A slab's handle, and a distance from that slab's start in 8 bytes.
#[doc(hidden)]
pub type Ticket = [u8; size_of::<Handle>() + 8];

/// The slabs of other processes that this one has mapped.
pub struct Tickets {
    context: Context,
    mappings: Mutex<HashMap<Handle, Mapping>>,
}

fn read(ticket: &[u8]) -> Result<(Handle, u64)> {
    let parts = ticket
        .split_first_chunk()
        .and_then(|(handle, offset)| Some((*handle, u64::from_le_bytes(offset.try_into().ok()?))));
    parts.ok_or_else(|| DeviceError("a ticket for device memory is damaged".to_owned()))
}

impl Tickets {
    pub fn new(context: Context) -> Self {
        Self { context, mappings: Mutex::default() }
    }

    pub fn issue(pool: &Pool, address: u64) -> Result<Ticket> {
        let outside = || DeviceError("a buffer to share is not in the pool".to_owned());
        let (handle, offset) = pool.locate(address).ok_or_else(outside)??;
        let mut ticket = [0; size_of::<Ticket>()];
        let (front, back) = ticket.split_at_mut(handle.len());
        front.copy_from_slice(&handle);
        back.copy_from_slice(&offset.to_le_bytes());
        Ok(ticket)
    }

    /// The address in this process. Each slab is mapped once.
    pub fn redeem(&self, ticket: &[u8]) -> Result<u64> {
        let (handle, offset) = read(ticket)?;
        let start = match self.mappings.lock().entry(handle) {
            Entry::Occupied(known) => known.get().address,
            Entry::Vacant(new) => new.insert(self.context.map(handle)?).address,
        };
        Ok(start.wrapping_add(offset))
    }

    /// Only trying tells, since the other GPU may be hidden from this process. It keeps no mapping,
    /// which would keep a dead peer's memory.
    pub fn can_redeem(&self, ticket: &[u8]) -> bool {
        read(ticket).and_then(|(handle, _)| self.context.map(handle)).is_ok()
    }
}
