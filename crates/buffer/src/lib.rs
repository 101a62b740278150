//! Aligned byte buffers, from one pool for the process, and their like in device memory.
//!
//! A fresh page costs far more than a copy into a used one, so large buffers are kept for reuse.

#[allow(unsafe_code)]
mod device;
mod frame;
#[allow(unsafe_code)]
mod pages;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use parking_lot::Mutex;

pub use self::device::{Copying, DeviceBuffer, DeviceError, DeviceMemory};
pub use self::frame::{Frame, FrameMut};
use self::pages::BorrowedPages;
pub use self::pages::Pages;

/// Every buffer starts at a multiple of this: a cache line, and what Arrow asks for.
pub const ALIGNMENT_BYTES: usize = 64;
/// Below this the allocator is as quick as the pool.
const MIN_POOLED_BYTES: usize = 32 << 10;
/// The most that the pool keeps unused, until [`set_pool_limit`] says otherwise.
const DEFAULT_IDLE_BYTES: usize = 128 << 20;

struct Pool {
    /// Unused blocks by length. The last one is the likeliest to be in cache.
    idle: BTreeMap<usize, Vec<Vec<u8>>>,
    idle_bytes: usize,
    limit_bytes: usize,
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { idle: BTreeMap::new(), idle_bytes: 0, limit_bytes: DEFAULT_IDLE_BYTES });

impl Pool {
    fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        let block = self.idle.get_mut(&len)?.pop()?;
        self.idle_bytes -= len;
        Some(block)
    }

    /// Makes room by giving up other sizes, so that the pool follows the work at hand.
    fn put(&mut self, block: Vec<u8>) {
        let len = block.len();
        if len > self.limit_bytes {
            return;
        }
        self.shrink_to(self.limit_bytes - len);
        self.idle_bytes += len;
        self.idle.entry(len).or_default().push(block);
    }

    fn shrink_to(&mut self, bytes: usize) {
        for blocks in self.idle.values_mut().rev() {
            while self.idle_bytes > bytes
                && let Some(block) = blocks.pop()
            {
                self.idle_bytes -= block.len();
            }
        }
    }
}

/// Sets how many unused bytes the pool may keep, and frees the rest.
pub fn set_pool_limit(bytes: usize) {
    let mut pool = POOL.lock();
    pool.limit_bytes = bytes;
    pool.shrink_to(bytes);
}

/// The allocator had no memory for a buffer.
#[derive(Debug, Clone, thiserror::Error)]
#[error("no memory for a buffer of {0} bytes")]
pub struct OutOfMemory(usize);

enum Block {
    Pooled(Vec<u8>),
    Foreign(BorrowedPages),
}

/// A writable buffer of fixed length. Its address never changes, even when it is moved.
pub struct BufferMut {
    block: Block,
    start: usize,
    len: usize,
}

impl BufferMut {
    /// A buffer of `len` bytes. They are initialised, but may be left from an earlier use.
    pub fn new(len: usize) -> Result<Self, OutOfMemory> {
        let size = size_class(len).ok_or(OutOfMemory(len))?;
        let used = if size >= MIN_POOLED_BYTES { POOL.lock().take(size) } else { None };
        let block = match used {
            Some(block) => block,
            None => bytemuck::allocation::try_zeroed_vec(size).map_err(|()| OutOfMemory(len))?,
        };
        let start = block.as_ptr().addr().wrapping_neg() % ALIGNMENT_BYTES;
        Ok(Self { block: Block::Pooled(block), start, len })
    }

    /// The first `len` bytes of aligned pages, or all of them if there are fewer.
    pub fn in_pages(pages: Box<dyn Pages>, len: usize) -> Self {
        let pages = BorrowedPages::new(pages);
        Self { len: len.min(pages.bytes().len()), block: Block::Foreign(pages), start: 0 }
    }

    /// The address of the first byte, without borrowing the bytes, which C code may be writing.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        match &mut self.block {
            Block::Pooled(block) => block.as_mut_ptr().wrapping_add(self.start),
            Block::Foreign(pages) => pages.as_mut_ptr(),
        }
    }

    /// Makes the buffer shared and read-only. It returns to the pool with its last reference.
    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

/// An empty buffer that is aligned like the others.
pub fn empty() -> Bytes {
    #[repr(align(64))]
    struct Aligned([u8; 0]);
    static EMPTY: Aligned = Aligned([]);
    Bytes::from_static(&EMPTY.0)
}

/// Rounds up in eighths of a power of two, so that blocks fit again and little is wasted.
fn size_class(len: usize) -> Option<usize> {
    let step = if len < MIN_POOLED_BYTES { 1 } else { 1 << (len.ilog2() - 3) };
    len.checked_next_multiple_of(step)?.checked_add(ALIGNMENT_BYTES - 1)
}

impl Drop for BufferMut {
    fn drop(&mut self) {
        if let Block::Pooled(block) = &mut self.block
            && block.len() >= MIN_POOLED_BYTES
        {
            POOL.lock().put(std::mem::take(block));
        }
    }
}

impl Deref for BufferMut {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.block {
            Block::Pooled(block) => &block[self.start..][..self.len],
            Block::Foreign(pages) => &pages.bytes()[..self.len],
        }
    }
}

impl DerefMut for BufferMut {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.block {
            Block::Pooled(block) => &mut block[self.start..][..self.len],
            Block::Foreign(pages) => &mut pages.bytes_mut()[..self.len],
        }
    }
}

impl AsRef<[u8]> for BufferMut {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_aligned_and_exact() {
        for len in [0, 1, 63, 64, 4097, MIN_POOLED_BYTES, 1 << 20] {
            let bytes = BufferMut::new(len).unwrap().freeze();
            assert_eq!((bytes.len(), bytes.as_ptr().addr() % ALIGNMENT_BYTES), (len, 0));
        }
        assert_eq!(empty().as_ptr().addr() % ALIGNMENT_BYTES, 0);
    }

    #[test]
    fn a_buffer_is_reused_only_after_its_last_reference() {
        let mut first = BufferMut::new(3_000_000).unwrap();
        first[0] = 7;
        let slice = first.freeze().slice(..1);
        let second = BufferMut::new(3_000_000).unwrap();
        assert_eq!(second[0], 0);
        drop(slice);
        assert_eq!(BufferMut::new(2_999_999).unwrap()[0], 7);
    }

    #[test]
    fn the_pool_keeps_no_more_than_its_limit() {
        let mut pool = Pool { idle: BTreeMap::new(), idle_bytes: 0, limit_bytes: 100 };
        for len in [40, 40, 30, 200] {
            pool.put(vec![0; len]);
        }
        assert_eq!(pool.idle_bytes, 70);
        assert!(pool.take(30).is_some() && pool.take(200).is_none());
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(BufferMut::new(usize::MAX).is_err());
        assert!(BufferMut::new(1 << 60).is_err());
    }
}
