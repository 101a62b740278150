//! The owner's side of shared memory: frames that it keeps where their sender has written them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use overhand_protocol::peer::{SegmentId, SharedFrame};
use parking_lot::Mutex;

use super::memory::{Charge, Memory};
use super::segment::Segment;

/// The slabs of other workers that this one has frames in. They outlive their senders.
pub struct AttachedSlabs {
    memory: Arc<Memory>,
    slabs: Mutex<HashMap<SegmentId, Weak<Attached>>>,
}

struct Attached {
    segment: Segment,
    memory: Arc<Memory>,
    /// For the frames that have been dropped. Their pages stay until the slab's last frame goes.
    dropped: Mutex<Vec<Charge>>,
}

impl AttachedSlabs {
    pub fn new(memory: Arc<Memory>) -> Self {
        Self { memory, slabs: Mutex::default() }
    }

    /// The `len` bytes of a frame, if its slab can be attached and has them.
    pub fn frame(&self, frame: SharedFrame, len: u64) -> Option<Bytes> {
        let slab = self.slab(frame.segment)?;
        let end = frame.offset.checked_add(len).filter(|end| *end <= slab.segment.len as u64)?;
        Some(Bytes::from_owner(InSlab { slab, bytes: frame.offset as usize..end as usize }))
    }

    fn slab(&self, id: SegmentId) -> Option<Arc<Attached>> {
        let mut slabs = self.slabs.lock();
        if let Some(slab) = slabs.get(&id).and_then(Weak::upgrade) {
            return Some(slab);
        }
        let segment = Segment::attach(id)
            .inspect_err(|error| tracing::debug!("a peer's slab cannot be attached: {error}"))
            .ok()?;
        let slab =
            Arc::new(Attached { segment, memory: self.memory.clone(), dropped: Mutex::default() });
        slabs.retain(|_, slab| slab.strong_count() > 0);
        slabs.insert(id, Arc::downgrade(&slab));
        Some(slab)
    }
}

struct InSlab {
    slab: Arc<Attached>,
    bytes: Range<usize>,
}

impl AsRef<[u8]> for InSlab {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes lie in the segment, which this keeps attached. Their sender has finished
        // them, and writes to them again only once no other process has the segment attached.
        unsafe {
            std::slice::from_raw_parts(self.slab.segment.at(self.bytes.start), self.bytes.len())
        }
    }
}

impl Drop for InSlab {
    fn drop(&mut self) {
        self.slab.dropped.lock().push(self.slab.memory.overdraw(self.bytes.len() as u64));
    }
}
