//! A bounded pool of pinned host chunks, which the device copies without the CPU's help.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use cudarc::driver::sys;
use overhand_buffer::{BufferMut, Pages};
use parking_lot::Mutex;

use crate::driver::{Context, check};
use crate::limits::{PINNED_CHUNK_BYTES, PINNED_CHUNKS};

struct Chunk(NonNull<u8>);

// SAFETY: a chunk is plain memory that has one owner.
unsafe impl Send for Chunk {}
// SAFETY: as above.
unsafe impl Sync for Chunk {}

pub struct Pinned {
    context: Context,
    /// The unused chunks, and how many have been asked of the driver.
    chunks: Mutex<(Vec<Chunk>, usize)>,
}

struct Lent {
    chunk: Chunk,
    pool: Arc<Pinned>,
}

impl Pinned {
    pub fn new(context: Context) -> Arc<Self> {
        Arc::new(Self { context, chunks: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, len: usize) -> Option<BufferMut> {
        let (idle, made) = &mut *(len <= PINNED_CHUNK_BYTES).then(|| self.chunks.lock())?;
        let chunk = idle.pop().or_else(|| {
            *made = Some(*made + 1).filter(|made| *made <= PINNED_CHUNKS)?;
            self.allocate()
        })?;
        Some(BufferMut::in_pages(Box::new(Lent { chunk, pool: self.clone() }), len))
    }

    fn allocate(&self) -> Option<Chunk> {
        self.context.enter();
        let mut start = ptr::null_mut();
        // SAFETY: on success the driver gives that many bytes, which are initialised here.
        unsafe {
            check(sys::cuMemHostAlloc(&raw mut start, PINNED_CHUNK_BYTES, 0), "pin memory").ok()?;
            let start = NonNull::new(start.cast::<u8>())?;
            start.write_bytes(0, PINNED_CHUNK_BYTES);
            Some(Chunk(start))
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.context.enter();
        for chunk in self.chunks.get_mut().0.drain(..) {
            // SAFETY: every lent chunk holds the pool, so all are here, and each is freed once.
            let _ = unsafe { sys::cuMemFreeHost(chunk.0.as_ptr().cast()) };
        }
    }
}

impl Deref for Lent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the chunk is initialised, and is this value's alone.
        unsafe { std::slice::from_raw_parts(self.chunk.0.as_ptr(), PINNED_CHUNK_BYTES) }
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.chunk.0.as_ptr(), PINNED_CHUNK_BYTES) }
    }
}

impl Pages for Lent {}

impl Drop for Lent {
    fn drop(&mut self) {
        self.pool.chunks.lock().0.push(Chunk(self.chunk.0));
    }
}
