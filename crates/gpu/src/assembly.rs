//! Puts a buffer together from stretches of others, with one kernel for all that are on the device.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::ToByteSlice;
use overhand_buffer::{DeviceBuffer, Frame};

use crate::limits::COPY_BLOCK_BYTES;
use crate::work::{Launch, Work};
use crate::{Gpu, Result};

/// A device buffer that is being filled.
#[doc(hidden)]
pub struct Assembly {
    work: Work,
    target: DeviceBuffer,
    /// For each block of the kernel: where it reads, where it writes, and how many bytes.
    copies: Vec<[u64; 3]>,
    /// Room for that list. It is taken first, so that only the start can fail for lack of room.
    list: DeviceBuffer,
}

impl Assembly {
    /// A buffer of `len` bytes, for at most so many `stretches` from the device.
    pub fn new(gpu: &Arc<Gpu>, len: usize, stretches: usize) -> Result<Self> {
        let mut work = Work::new(gpu)?;
        let target = work.allocate(len)?;
        let list = work.allocate(size_of::<[u64; 3]>() * (stretches + len / COPY_BLOCK_BYTES))?;
        Ok(Self { work, target, copies: Vec::new(), list })
    }

    /// Has a stretch of a frame go to a place that no other does.
    ///
    /// # Panics
    /// If either range is not inside its buffer.
    pub fn place(&mut self, frame: &Frame, from: Range<usize>, to: usize) -> Result<()> {
        let target = self.target.slice(to..to + from.len());
        let source = match frame {
            Frame::Host(bytes) => return self.work.write(&bytes[from], &target),
            Frame::Device(buffer) => self.work.hold(&buffer.slice(from)),
        };
        for done in (0..target.len()).step_by(COPY_BLOCK_BYTES) {
            let len = COPY_BLOCK_BYTES.min(target.len() - done);
            self.copies.push([source + done as u64, target.address() + done as u64, len as u64]);
        }
        Ok(())
    }

    /// Waits for the GPU.
    ///
    /// # Panics
    /// If it was given more stretches than it was made for.
    pub fn finish(mut self) -> Result<DeviceBuffer> {
        if !self.copies.is_empty() {
            let list = self.copies.as_flattened().to_byte_slice();
            self.work.write(list, &self.list.slice(0..list.len()))?;
            self.work.launch(self.copies.len(), Launch::Copy([self.list.address()]))?;
        }
        self.work.finish().map(|()| self.target)
    }
}

impl Gpu {
    /// Copies each first buffer to its second, which is as long, and waits for that.
    #[doc(hidden)]
    pub fn copy(self: &Arc<Self>, pairs: &[(DeviceBuffer, DeviceBuffer)]) -> Result<()> {
        let mut work = Work::new(self)?;
        pairs.iter().try_for_each(|(from, to)| work.copy(from, to))?;
        work.finish()
    }
}
