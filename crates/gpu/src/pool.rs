//! A few large slabs of device memory, which are divided here and never given back.
//!
//! The driver's own calls stall the whole device. Besides, a peer maps each allocation that it reads
//! from, and keeps that mapping, so memory that has been sent must not be freed.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::Result;
use crate::driver::{Block, Context, Handle};
use crate::free_list::{Extent, FreeList};
use crate::limits::{
    FIRST_SLAB_SHARE, GRAIN_BYTES, LEAST_SLAB_SHARE, MAX_SLABS, MIN_FIRST_SLAB_BYTES, PAGE_BYTES,
    REFUSAL_LIFE, WORK_SHARE,
};

#[derive(Default)]
struct State {
    slabs: Vec<Block>,
    free: FreeList,
    slab_bytes: usize,
    used_bytes: usize,
    /// When the last slab that was asked for could not be had, because others had the device's memory.
    refused_at: Option<Instant>,
}

/// It grows as it is used, so that other processes can have the rest of the device.
pub struct Pool {
    context: Context,
    limit_bytes: usize,
    state: Mutex<State>,
}

/// Dropping it gives the memory back to the pool.
pub struct Lease {
    extent: Extent,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(context: Context, limit_bytes: usize) -> Arc<Self> {
        let limit_bytes = limit_bytes / GRAIN_BYTES * GRAIN_BYTES;
        Arc::new(Self { context, limit_bytes, state: Mutex::default() })
    }

    pub fn used_bytes(&self) -> usize {
        self.state.lock().used_bytes
    }

    /// Whether the buffers that there are leave room to work in.
    pub fn has_room(&self) -> bool {
        let state = self.state.lock();
        let is_refused = state.refused_at.is_some_and(|then| then.elapsed() < REFUSAL_LIFE);
        let is_final = is_refused || state.slabs.len() == MAX_SLABS;
        let reachable = if is_final { state.slab_bytes } else { self.limit_bytes };
        state.used_bytes <= reachable - reachable / WORK_SHARE
    }

    /// An address and its lease, unless the limit or the device has no room.
    pub fn take(self: &Arc<Self>, len: usize) -> Option<(u64, Lease)> {
        let len = len.max(1).checked_next_multiple_of(GRAIN_BYTES)?;
        let mut state = self.state.lock();
        let extent = state.free.take(len).or_else(|| {
            self.grow(&mut state, len);
            state.free.take(len)
        })?;
        state.used_bytes += len;
        let address = state.slabs[extent.slab].address + extent.start as u64;
        Some((address, Lease { extent, pool: self.clone() }))
    }

    /// Adds a slab that holds `len` bytes, if it can.
    fn grow(&self, state: &mut State, len: usize) {
        let spare = self.limit_bytes - state.slab_bytes;
        if len > spare || state.slabs.len() == MAX_SLABS {
            return;
        }
        let first = (self.limit_bytes / FIRST_SLAB_SHARE).max(MIN_FIRST_SLAB_BYTES);
        let first = first.min(self.limit_bytes);
        let doubling = first.max(state.slab_bytes).max(len).next_multiple_of(PAGE_BYTES);
        let least = len.max(first / LEAST_SLAB_SHARE).next_multiple_of(GRAIN_BYTES);
        let mut sizes = std::iter::successors(Some(doubling.min(spare)), |&bytes| {
            (bytes > least).then(|| (bytes / 2).next_multiple_of(GRAIN_BYTES).max(least))
        });
        let slab = sizes.find_map(|bytes| self.context.allocate(bytes).ok());
        state.refused_at = slab.is_none().then(Instant::now);
        if let Some(slab) = slab {
            state.free.give(Extent { slab: state.slabs.len(), start: 0, len: slab.len });
            state.slab_bytes += slab.len;
            state.slabs.push(slab);
        }
    }

    /// Where its first slab starts, which is made if there is none.
    pub fn first_address(&self) -> Option<u64> {
        let mut state = self.state.lock();
        if state.slabs.is_empty() {
            self.grow(&mut state, GRAIN_BYTES);
        }
        state.slabs.first().map(|slab| slab.address)
    }

    /// How another process finds an address: its slab's handle, and its distance from that slab's start.
    pub fn locate(&self, address: u64) -> Option<Result<(Handle, u64)>> {
        self.state.lock().slabs.iter().find_map(|slab| {
            let offset = address.checked_sub(slab.address).filter(|at| *at < slab.len as u64)?;
            Some(slab.handle().map(|handle| (handle, offset)))
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.used_bytes -= self.extent.len;
        state.free.give(self.extent);
    }
}
