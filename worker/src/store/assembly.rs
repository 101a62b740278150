//! Puts a frame together from stretches of others, on the device while that has room.

use std::ops::Range;
use std::sync::Arc;

use overhand_buffer::{BufferMut, Frame};
use overhand_gpu::Gpu;
use overhand_protocol::{Failure, code};

use crate::errors::device_failure;

/// A frame that is being filled. Its methods wait for the device.
pub enum Assembly {
    Device(Box<overhand_gpu::Assembly>),
    Host(BufferMut),
}

impl Assembly {
    /// A frame of `len` bytes, for at most so many `stretches` of device frames. It is on the `gpu` if
    /// there is one, and it has room.
    pub fn new(gpu: Option<&Arc<Gpu>>, len: usize, stretches: usize) -> Result<Self, Failure> {
        let gpu = gpu.filter(|gpu| gpu.has_room());
        match gpu.and_then(|gpu| overhand_gpu::Assembly::new(gpu, len, stretches).ok()) {
            Some(assembly) => Ok(Self::Device(Box::new(assembly))),
            None => BufferMut::new(len)
                .map(Self::Host)
                .map_err(|error| Failure::new(code::NO_ROOM, error)),
        }
    }

    /// Takes each stretch of a frame with the place where it goes. All are inside their frames.
    pub fn place(
        &mut self,
        frame: Frame,
        stretches: impl IntoIterator<Item = (Range<usize>, usize)>,
    ) -> Result<(), Failure> {
        match self {
            Self::Device(assembly) => {
                for (from, to) in stretches {
                    assembly.place(&frame, from, to).map_err(device_failure)?;
                }
            }
            Self::Host(buffer) => {
                let bytes = download(frame)?;
                for (from, to) in stretches {
                    buffer[to..][..from.len()].copy_from_slice(&bytes[from]);
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Frame, Failure> {
        match self {
            Self::Device(assembly) => assembly.finish().map(Frame::Device).map_err(device_failure),
            Self::Host(buffer) => Ok(buffer.freeze().into()),
        }
    }
}

/// A frame's bytes in host memory. It waits for the device.
pub fn download(frame: Frame) -> Result<bytes::Bytes, Failure> {
    futures_lite::future::block_on(frame.into_host()).map_err(device_failure)
}
