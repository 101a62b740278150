//! A stream of copies and kernels, which owns all that they touch.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use arrow_buffer::Buffer;
use cudarc::driver::sys;
use overhand_buffer::{DeviceBuffer, DeviceError, DeviceMemory};

use crate::driver::{Stream, check};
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
    Histogram([u64; 5]),
    PrefixSum([u64; 3]),
    Fill([u64; 2]),
    Scatter([u64; 7]),
}

pub struct Work {
    // First, so that it has ended before any buffer is dropped.
    stream: Stream,
    gpu: Arc<Gpu>,
    on_device: Vec<DeviceBuffer>,
    on_host: Vec<Buffer>,
}

impl Work {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (stream, gpu) = (gpu.context.stream()?, gpu.clone());
        Ok(Self { stream, gpu, on_device: Vec::new(), on_host: Vec::new() })
    }

    /// A buffer that lives at least as long as the work.
    pub fn allocate(&mut self, len: usize) -> Result<DeviceBuffer> {
        let buffer = self.gpu.clone().allocate(len);
        let buffer = buffer.ok_or_else(|| DeviceError(FULL.to_owned()))?;
        self.on_device.push(buffer.clone());
        Ok(buffer)
    }

    /// Gives the address of a copy in device memory.
    pub fn upload(&mut self, bytes: Buffer) -> Result<u64> {
        let address = self.allocate(bytes.len())?.address();
        self.on_host.push(bytes.clone());
        // SAFETY: the work keeps both buffers until its stream has ended.
        unsafe { self.stream.upload(&bytes, address) }.map(|()| address)
    }

    /// Waits for all earlier work, and reads a buffer.
    pub fn read_words(&mut self, from: &DeviceBuffer) -> Result<Vec<u32>> {
        let mut words = vec![0u32; from.len() / 4];
        // SAFETY: both ranges are that long, and the stream is synchronised at once.
        let begun = unsafe {
            self.stream.download(from.address(), words.as_mut_ptr().cast(), words.len() * 4)
        };
        self.finish().and(begun).map(|()| words)
    }

    /// Copies between two of the work's buffers.
    pub fn copy(&mut self, from: &DeviceBuffer, to: &DeviceBuffer) -> Result<()> {
        let (len, stream) = (from.len().min(to.len()), self.stream.entered());
        self.on_device.extend([from.clone(), to.clone()]);
        // SAFETY: the work keeps both buffers until its stream has ended.
        check(
            unsafe { sys::cuMemcpyDtoDAsync_v2(to.address(), from.address(), len, stream) },
            "copy on the GPU",
        )
    }

    /// A kernel reaches only device memory, so wrong parameters cannot harm the host's.
    pub fn launch(&mut self, blocks: usize, mut launch: Launch) -> Result<()> {
        let names = [c"hash", c"histogram", c"prefix_sum", c"fill", c"scatter"];
        let [hash, histogram, prefix_sum, fill, scatter] =
            self.gpu.kernels.get_or_init(|| self.gpu.context.load(PTX, names)).clone()?;
        let (kernel, words): (_, &mut [u64]) = match &mut launch {
            Launch::Hash(words) => (hash, words),
            Launch::Histogram(words) => (histogram, words),
            Launch::PrefixSum(words) => (prefix_sum, words),
            Launch::Fill(words) => (fill, words),
            Launch::Scatter(words) => (scatter, words),
        };
        let mut parameters =
            Vec::from_iter(words.iter_mut().map(|word| ptr::from_mut(word).cast::<c_void>()));
        let (parameters, stream) = (parameters.as_mut_ptr(), self.stream.entered());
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
        self.stream.synchronize()
    }
}
