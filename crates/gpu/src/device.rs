//! A process's own GPU, and its memory.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use overhand_buffer::{BufferMut, Copying, DeviceBuffer, DeviceMemory, OutOfMemory};

use crate::Result;
use crate::copier::Copier;
use crate::discover::pin_near;
use crate::driver::{Context, Device, FAILURE, Kernels};
use crate::limits::WORK_SHARE;
use crate::pinned::Pinned;
use crate::pool::Pool;

/// The most that the pool takes of a device's memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MemoryLimit {
    /// This many bytes.
    Bytes(u64),
    /// A share of all, from 0 to 1.
    Share(f64),
}

/// The first GPU that the process sees.
pub struct Gpu {
    pub(crate) context: Context,
    pool: Arc<Pool>,
    pinned: Arc<Pinned>,
    /// One for each direction, which a GPU can run at once.
    downloads: Copier,
    uploads: Copier,
    pub(crate) kernels: OnceLock<Result<Kernels>>,
    pub(crate) verdict: parking_lot::Mutex<Option<Result<()>>>,
}

impl Gpu {
    /// Pins the process to the GPU's CPUs, and makes its context. That must come before UCX starts,
    /// which looks for one.
    pub fn open(limit: MemoryLimit) -> Result<Arc<Self>> {
        let device = Device::first()?;
        device.bus_id().inspect(|bus_id| pin_near(bus_id));
        let (context, all) = (device.context()?, device.memory_bytes()?);
        let limit_bytes = match limit {
            MemoryLimit::Bytes(bytes) => all.min(bytes as usize),
            MemoryLimit::Share(share) => (all as f64 * share) as usize,
        };
        Ok(Arc::new(Self {
            context,
            pool: Pool::new(context, limit_bytes),
            pinned: Pinned::new(context),
            downloads: Copier::start(context)?,
            uploads: Copier::start(context)?,
            kernels: OnceLock::new(),
            verdict: None.into(),
        }))
    }

    /// The bytes of its buffers.
    pub fn used_bytes(&self) -> u64 {
        self.pool.used_bytes() as u64
    }

    /// Whether the buffers that there are may stay, and still leave room to work in.
    pub fn has_room(&self) -> bool {
        self.pool.used_bytes() <= self.pool.limit_bytes - self.pool.limit_bytes / WORK_SHARE
    }
}

impl DeviceMemory for Gpu {
    fn kind(&self) -> &str {
        "cuda"
    }

    fn enter(&self) {
        self.context.enter();
    }

    fn synchronize(&self) {
        self.context.synchronize();
    }

    fn allocate(self: Arc<Self>, len: usize) -> Option<DeviceBuffer> {
        let (address, lease) = FAILURE.get().is_none().then(|| self.pool.take(len))??;
        // SAFETY: the block is at least that long, and nobody else's until the lease ends.
        Some(unsafe { DeviceBuffer::new(self, address, len, lease) })
    }

    fn staging(&self, len: usize) -> Result<BufferMut, OutOfMemory> {
        self.pinned.take(len).map_or_else(|| BufferMut::new(len), Ok)
    }

    fn download(&self, from: DeviceBuffer, to: BufferMut) -> Copying<BufferMut> {
        self.downloads.download(from, to)
    }

    fn upload(&self, from: Bytes, to: DeviceBuffer) -> Copying<()> {
        self.uploads.upload(from, to)
    }
}
