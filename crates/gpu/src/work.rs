//! A stream of copies and kernels, which owns all that they touch.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use arrow_buffer::{ArrowNativeType, ToByteSlice};
use cudarc::driver::sys;
use overhand_buffer::{DeviceBuffer, DeviceError, DeviceMemory};

use crate::copy_stream::CopyStream;
use crate::driver::check;
use crate::limits::THREADS;
use crate::{Gpu, Result};

const PTX: &CStr = match CStr::from_bytes_with_nul(
    concat!(include_str!("../kernels/shuffle.ptx"), "\0").as_bytes(),
) {
    Ok(text) => text,
    Err(_) => panic!("the PTX holds a zero byte"),
};

/// The one failure that may pass.
pub const FULL: &str = "device memory was full";

/// A kernel with its parameters, which `shuffle.cu` explains.
pub enum Launch {
    Hash([u64; 9]),
    Histogram([u64; 6]),
    PrefixSum([u64; 3]),
    Fill([u64; 2]),
    Scatter([u64; 8]),
    Copy([u64; 1]),
    Digest([u64; 4]),
}

pub struct Work {
    /// It goes back to the GPU when the work is dropped.
    stream: Option<CopyStream>,
    gpu: Arc<Gpu>,
    buffers: Vec<DeviceBuffer>,
}

impl Work {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let idle = gpu.idle_streams.lock().pop();
        let stream = idle.map_or_else(|| CopyStream::new(gpu.context), Ok)?;
        Ok(Self { stream: Some(stream), gpu: gpu.clone(), buffers: Vec::new() })
    }

    fn stream(&mut self) -> &mut CopyStream {
        self.stream.as_mut().expect("a work has its stream until it is dropped")
    }

    /// Keeps a buffer at least as long as the work, and gives its address.
    pub fn hold(&mut self, buffer: &DeviceBuffer) -> u64 {
        self.buffers.push(buffer.clone());
        buffer.address()
    }

    /// A buffer that lives at least as long as the work.
    pub fn allocate(&mut self, len: usize) -> Result<DeviceBuffer> {
        let buffer = self.gpu.clone().allocate(len);
        let buffer = buffer.ok_or_else(|| DeviceError(FULL.to_owned()))?;
        self.hold(&buffer);
        Ok(buffer)
    }

    /// Gives the address of a copy in device memory.
    pub fn upload<T: ArrowNativeType>(&mut self, values: &[T]) -> Result<u64> {
        let buffer = self.allocate(size_of_val(values))?;
        self.write(values.to_byte_slice(), &buffer).map(|()| buffer.address())
    }

    /// Copies to the start of a buffer, as much as that holds.
    pub fn write(&mut self, bytes: &[u8], to: &DeviceBuffer) -> Result<()> {
        let address = self.hold(to);
        // SAFETY: the work keeps the buffer until its stream has ended.
        unsafe { self.stream().upload(&bytes[..bytes.len().min(to.len())], address) }
    }

    /// Waits for all earlier work, and reads a buffer.
    pub fn read_words(&mut self, from: &DeviceBuffer) -> Result<Vec<u32>> {
        let mut bytes = vec![0; from.len()];
        // SAFETY: the range is the buffer's.
        unsafe { self.stream().download(from.address(), &mut bytes) }?;
        Ok(bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect())
    }

    /// Copies as much as the shorter of two buffers has.
    pub fn copy(&mut self, from: &DeviceBuffer, to: &DeviceBuffer) -> Result<()> {
        let len = from.len().min(to.len());
        if len == 0 {
            return Ok(());
        }
        let (from, to) = (self.hold(from), self.hold(to));
        let stream = self.stream().busy().entered();
        // SAFETY: the work keeps both buffers until its stream has ended.
        check(unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, len, stream) }, "copy on the GPU")
    }

    /// A kernel reaches only device memory, so wrong parameters cannot harm the host's.
    pub fn launch(&mut self, blocks: usize, mut launch: Launch) -> Result<()> {
        let names = [c"hash", c"histogram", c"prefix_sum", c"fill", c"scatter", c"copy", c"digest"];
        let [hash, histogram, prefix_sum, fill, scatter, copy, digest] =
            self.gpu.kernels.get_or_init(|| self.gpu.context.load(PTX, names)).clone()?;
        let (kernel, words): (_, &mut [u64]) = match &mut launch {
            Launch::Hash(words) => (hash, words),
            Launch::Histogram(words) => (histogram, words),
            Launch::PrefixSum(words) => (prefix_sum, words),
            Launch::Fill(words) => (fill, words),
            Launch::Scatter(words) => (scatter, words),
            Launch::Copy(words) => (copy, words),
            Launch::Digest(words) => (digest, words),
        };
        let mut parameters =
            Vec::from_iter(words.iter_mut().map(|word| ptr::from_mut(word).cast::<c_void>()));
        let (parameters, stream) = (parameters.as_mut_ptr(), self.stream().busy().entered());
        let (blocks, threads) = (blocks as u32, THREADS as u32);
        // SAFETY: `Launch` has each kernel's number of parameters, which the driver copies at once.
        let result = unsafe {
            sys::cuLaunchKernel(
                kernel.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                parameters,
                ptr::null_mut(),
            )
        };
        check(result, "start a kernel")
    }

    /// Waits for all of it. Only then may a buffer change hands.
    pub fn finish(&mut self) -> Result<()> {
        self.stream().finish()
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        // Before any buffer is dropped.
        let _ = self.finish();
        self.gpu.idle_streams.lock().extend(self.stream.take());
    }
}
