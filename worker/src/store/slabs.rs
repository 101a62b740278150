//! The sender's side of shared memory: *slabs*, into which it scatters frames for an owner on its host.
//!
//! A slab is filled from its start, for one job and one owner, and each byte is written once. Only when that
//! owner has let go of all of it is it filled again.

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use overhand_buffer::{ALIGNMENT_BYTES, BufferMut, Pages};
use overhand_protocol::peer::SharedFrame;
use overhand_protocol::{JobId, WorkerId};
use parking_lot::Mutex;

use super::segment::{HEADER_BYTES, HUGE_PAGE_BYTES, Segment};
use crate::core::Budget;
use crate::limits::{IDLE_SLAB, MAX_SLABS, MIN_SLAB_BYTES};

/// All the slabs of a worker.
pub struct Slabs {
    slab_bytes: usize,
    idle_limit_bytes: u64,
    /// What slabs may still take of memory.
    room_bytes: Arc<AtomicU64>,
    all: Mutex<Vec<Listed>>,
}

/// A job, and one of its owners.
type Recipient = (JobId, WorkerId);

struct Listed {
    slab: Arc<Slab>,
    /// For whom it is being filled, unless it is full.
    open_for: Option<Recipient>,
    last_used: Instant,
}

/// A segment that this worker has made.
struct Slab {
    segment: Segment,
    filled: Mutex<Filled>,
    room_bytes: Arc<AtomicU64>,
    /// An owner that has not answered may still attach it, so it is never used again.
    is_spoiled: AtomicBool,
}

#[derive(Default)]
struct Filled {
    /// The bytes that have been given out.
    end: usize,
    /// The bytes that have memory, which are whole huge pages.
    backed: usize,
}

impl Slabs {
    pub fn new(budget: &Budget) -> Self {
        let room_bytes = budget.shared_bytes();
        let slab_bytes = (2 * room_bytes as usize / MAX_SLABS).max(MIN_SLAB_BYTES);
        Self {
            slab_bytes: slab_bytes.next_multiple_of(HUGE_PAGE_BYTES),
            idle_limit_bytes: budget.pool_bytes,
            room_bytes: Arc::new(room_bytes.into()),
            all: Mutex::default(),
        }
    }

    /// A buffer of `len` bytes for a recipient, and where it is. It may wait for the kernel to find pages.
    pub fn allocate(&self, recipient: Recipient, len: usize) -> io::Result<(BufferMut, SlabPlace)> {
        if len > self.slab_bytes - HEADER_BYTES {
            return Err(io::Error::other("a frame is larger than a slab"));
        }
        let mut full = None;
        loop {
            let slab = self.open_slab(recipient, full.as_ref())?;
            if let Some(carved) = slab.carve(len)? {
                return Ok(carved);
            }
            full = Some(slab);
        }
    }

    /// The slab that is being filled for a recipient, unless that is the `full` one. Otherwise an empty
    /// one, and rather one that has been used before, since that has its pages.
    fn open_slab(&self, recipient: Recipient, full: Option<&Arc<Slab>>) -> io::Result<Arc<Slab>> {
        let mut all = self.all.lock();
        if let Some(open) = all.iter_mut().find(|listed| listed.open_for == Some(recipient)) {
            if !open.slab.is_spoiled() && !full.is_some_and(|full| Arc::ptr_eq(full, &open.slab)) {
                open.last_used = Instant::now();
                return Ok(open.slab.clone());
            }
            open.open_for = None;
        }
        all.retain_mut(|listed| !(listed.slab.is_spoiled() && is_idle(&mut listed.slab)));
        let idle = all
            .iter_mut()
            .position(|listed| is_idle(&mut listed.slab) && !listed.slab.is_spoiled());
        let slab = match idle {
            Some(place) => all.swap_remove(place).slab,
            None if all.len() >= MAX_SLABS || self.room_bytes.load(Ordering::Relaxed) == 0 => {
                return Err(io::Error::other("there is no room for another slab"));
            }
            None => Arc::new(Slab {
                segment: Segment::create(self.slab_bytes)?,
                filled: Mutex::default(),
                room_bytes: self.room_bytes.clone(),
                is_spoiled: AtomicBool::new(false),
            }),
        };
        slab.filled.lock().end = HEADER_BYTES;
        all.push(Listed {
            slab: slab.clone(),
            open_for: Some(recipient),
            last_used: Instant::now(),
        });
        Ok(slab)
    }

    /// Frees the slabs that have been idle for long, and those that are too many to keep.
    pub fn free_idle(&self) {
        let mut idle_bytes = 0;
        self.all.lock().retain_mut(|Listed { slab, last_used, .. }| {
            if !is_idle(slab) {
                *last_used = Instant::now();
                return true;
            }
            idle_bytes += slab.filled.lock().backed as u64;
            !slab.is_spoiled()
                && last_used.elapsed() < IDLE_SLAB
                && idle_bytes <= self.idle_limit_bytes
        });
    }
}

/// Whether nobody has any of it, in this process or another. This process is checked first: a frame is
/// dropped here only once its owner has attached the slab, or the slab is spoiled.
fn is_idle(slab: &mut Arc<Slab>) -> bool {
    Arc::get_mut(slab).is_some_and(|slab| slab.segment.is_attached_once())
}

impl Slab {
    /// The slab's next `len` bytes, and where they are. `None` if it has too few left.
    fn carve(self: &Arc<Self>, len: usize) -> io::Result<Option<(BufferMut, SlabPlace)>> {
        let mut filled = self.filled.lock();
        let start = filled.end.next_multiple_of(ALIGNMENT_BYTES);
        let end = start.saturating_add(len);
        if end > self.segment.len {
            return Ok(None);
        }
        while filled.backed < end {
            let less = |room: u64| room.checked_sub(HUGE_PAGE_BYTES as u64);
            let taken = self.room_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
            taken.map_err(|_| io::Error::other("the slabs have all the memory that they may"))?;
            let page = filled.backed;
            filled.backed += HUGE_PAGE_BYTES;
            // SAFETY: the slab's length is a multiple of the page's, and the bytes that have been given
            // out end where the page starts, or before.
            unsafe { self.segment.back_with_huge_page(page) }.inspect_err(|_| self.spoil())?;
        }
        filled.end = end;
        let pages = Box::new(Carved { slab: self.clone(), bytes: start..end });
        let frame = SharedFrame { segment: self.segment.id, offset: start as u64 };
        Ok(Some((BufferMut::in_pages(pages, len), SlabPlace { slab: self.clone(), frame })))
    }

    fn is_spoiled(&self) -> bool {
        self.is_spoiled.load(Ordering::Relaxed)
    }

    fn spoil(&self) {
        self.is_spoiled.store(true, Ordering::Relaxed);
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        self.room_bytes.fetch_add(self.filled.get_mut().backed as u64, Ordering::Relaxed);
    }
}

/// Where a frame lies in a slab.
pub struct SlabPlace {
    slab: Arc<Slab>,
    frame: SharedFrame,
}

impl SlabPlace {
    /// Has `tell` name the place to the owner, and wait for its answer. If it fails or is dropped, the
    /// owner may still act on it at any time, and the slab is spoiled.
    pub async fn offer<T, E, Telling: Future<Output = Result<T, E>>>(
        self,
        tell: impl FnOnce(SharedFrame) -> Telling,
    ) -> Result<T, E> {
        let mut unanswered = SpoilOnDrop(Some(self.slab));
        let answer = tell(self.frame).await?;
        unanswered.0 = None;
        Ok(answer)
    }
}

struct SpoilOnDrop(Option<Arc<Slab>>);

impl Drop for SpoilOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|slab| slab.spoil());
    }
}

/// Bytes of a slab that nobody else is given while this lives.
struct Carved {
    slab: Arc<Slab>,
    bytes: Range<usize>,
}

impl Deref for Carved {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes lie in the slab, which this keeps attached and from being used again.
        unsafe {
            std::slice::from_raw_parts(self.slab.segment.at(self.bytes.start), self.bytes.len())
        }
    }
}

impl DerefMut for Carved {
    fn deref_mut(&mut self) -> &mut [u8] {
        let start = self.slab.segment.at(self.bytes.start);
        // SAFETY: as above. The owner hears of the bytes only once their buffer is frozen.
        unsafe { std::slice::from_raw_parts_mut(start, self.bytes.len()) }
    }
}

impl Pages for Carved {}

/// The pages count against their owner's memory from here on, and not against both.
impl Drop for Carved {
    fn drop(&mut self) {
        self.slab.segment.unmap_pages(self.bytes.clone());
    }
}
