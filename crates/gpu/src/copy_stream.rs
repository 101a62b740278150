//! A stream with pinned memory of its own, through which it copies from and to ordinary memory.
//!
//! Given ordinary memory, the driver would do the same behind a lock that all streams share.

use crate::Result;
use crate::driver::{Context, FAILURE, PinnedBlock, Stream};
use crate::limits::{BOUNCE_BYTES, BOUNCE_STEP_BYTES};

pub struct CopyStream {
    // First, so that it has ended before its pinned memory goes.
    stream: Stream,
    bounce: PinnedBlock,
    /// How much of the start of `bounce` copies may still be using.
    used_bytes: usize,
    is_busy: bool,
}

impl CopyStream {
    pub fn new(context: Context) -> Result<Self> {
        let (stream, bounce) = (context.stream()?, context.pin(BOUNCE_BYTES)?);
        Ok(Self { stream, bounce, used_bytes: 0, is_busy: false })
    }

    /// The stream, for a caller that is about to put work on it.
    pub fn busy(&mut self) -> &Stream {
        self.is_busy = true;
        &self.stream
    }

    /// Once this returns, even with an error, nothing on the stream is under way.
    pub fn finish(&mut self) -> Result<()> {
        self.used_bytes = 0;
        if std::mem::take(&mut self.is_busy) {
            self.stream.synchronize()?;
        }
        FAILURE.get().cloned().map_or(Ok(()), Err)
    }

    /// The next `len` bytes of the pinned memory, which no copy is using.
    fn next_place(&mut self, len: usize) -> Result<*mut u8> {
        if self.used_bytes + len > BOUNCE_BYTES {
            self.finish()?;
        }
        self.used_bytes += len;
        Ok(self.bounce.start.as_ptr().wrapping_add(self.used_bytes - len))
    }

    /// Starts a copy to the device. `from` is free again at once.
    ///
    /// # Safety
    /// The range at `to` must be valid until the stream has finished.
    pub unsafe fn upload(&mut self, from: &[u8], mut to: u64) -> Result<()> {
        for step in from.chunks(BOUNCE_STEP_BYTES) {
            let place = self.next_place(step.len())?;
            // SAFETY: the place is that long, and is left alone until the stream has finished.
            unsafe {
                place.copy_from_nonoverlapping(step.as_ptr(), step.len());
                self.busy().upload(std::slice::from_raw_parts(place, step.len()), to)?;
            }
            to += step.len() as u64;
        }
        Ok(())
    }

    /// Copies from the device, after all earlier work, and waits for that.
    ///
    /// # Safety
    /// The range at `from` must be valid.
    pub unsafe fn download(&mut self, mut from: u64, to: &mut [u8]) -> Result<()> {
        for step in to.chunks_mut(BOUNCE_BYTES) {
            let place = self.next_place(step.len())?;
            // SAFETY: the place is that long, and is read only once the stream has finished.
            unsafe {
                self.busy().download(from, place, step.len())?;
                self.finish()?;
                place.copy_to_nonoverlapping(step.as_mut_ptr(), step.len());
            }
            from += step.len() as u64;
        }
        Ok(())
    }
}
