//! A bounded pool of pinned host chunks, in which comms stage device frames.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use overhand_buffer::{BufferMut, Pages};
use parking_lot::Mutex;

use crate::driver::{Context, PinnedBlock};
use crate::limits::{PINNED_CHUNK_BYTES, PINNED_CHUNKS};

#[derive(Default)]
struct Chunks {
    all: Vec<PinnedBlock>,
    /// Places in `all`.
    idle: Vec<usize>,
}

pub struct Pinned {
    context: Context,
    chunks: Mutex<Chunks>,
}

struct Lent {
    start: NonNull<u8>,
    place: usize,
    pool: Arc<Pinned>,
}

// SAFETY: a chunk is plain memory that has one borrower.
unsafe impl Send for Lent {}
// SAFETY: as above.
unsafe impl Sync for Lent {}

impl Pinned {
    pub fn new(context: Context) -> Arc<Self> {
        Arc::new(Self { context, chunks: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, len: usize) -> Option<BufferMut> {
        let Chunks { all, idle } = &mut *(len <= PINNED_CHUNK_BYTES).then(|| self.chunks.lock())?;
        if idle.is_empty() && all.len() < PINNED_CHUNKS {
            all.push(self.context.pin(PINNED_CHUNK_BYTES).ok()?);
            idle.push(all.len() - 1);
        }
        let place = idle.pop()?;
        let lent = Lent { start: all[place].start, place, pool: self.clone() };
        Some(BufferMut::in_pages(Box::new(lent), len))
    }

    /// Whether the bytes are one of its chunks, or the start of one.
    pub fn has(&self, bytes: &[u8]) -> bool {
        self.chunks
            .lock()
            .all
            .iter()
            .any(|chunk| chunk.start.as_ptr().addr() == bytes.as_ptr().addr())
    }
}

impl Deref for Lent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the chunk is initialised, lives as long as the pool, and is this value's alone.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), PINNED_CHUNK_BYTES) }
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), PINNED_CHUNK_BYTES) }
    }
}

impl Pages for Lent {}

impl Drop for Lent {
    fn drop(&mut self) {
        self.pool.chunks.lock().idle.push(self.place);
    }
}
