//! The process's GPU, which gets its context only once it is needed.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use overhand_buffer::{BufferMut, Copying, DeviceBuffer, DeviceError, DeviceMemory, OutOfMemory};
use overhand_gpu::{Gpu, MemoryLimit};
use parking_lot::Mutex;

/// Frames only pass through the pool, and the rest of the GPU is for other libraries.
const DEFAULT_LIMIT: MemoryLimit = MemoryLimit::Share(0.1);

static GPU: Mutex<Option<Arc<Gpu>>> = Mutex::new(None);
static LIMIT: OnceLock<MemoryLimit> = OnceLock::new();

/// Only the first limit counts, and only before the GPU is opened.
pub fn set_limit(limit: MemoryLimit) {
    let _ = LIMIT.set(limit);
}

/// Whether there is one to open. It starts nothing of CUDA.
pub fn is_there() -> bool {
    overhand_gpu::has_driver() && !overhand_gpu::visible_devices().is_empty()
}

/// A failure is not kept, since the GPU may have room for a context later.
pub fn open() -> Result<Arc<Gpu>, DeviceError> {
    let mut gpu = GPU.lock();
    if let Some(gpu) = &*gpu {
        return Ok(gpu.clone());
    }
    let limit = *LIMIT.get_or_init(|| DEFAULT_LIMIT);
    Ok(gpu.insert(Gpu::open_as_guest(Some(limit))?).clone())
}

pub fn is_open() -> bool {
    GPU.lock().is_some()
}

/// Takes device frames for a process that may never get one. A context costs hundreds of MiB.
pub struct Unopened;

impl DeviceMemory for Unopened {
    fn kind(&self) -> &str {
        "cuda"
    }

    // Only UCX calls these two, and it is not shown this device.
    fn enter(&self) {}

    fn synchronize(&self) {}

    fn allocate(self: Arc<Self>, len: usize) -> Option<DeviceBuffer> {
        open().ok()?.allocate(len)
    }

    fn staging(&self, len: usize) -> Result<BufferMut, OutOfMemory> {
        open().map_or_else(|_| BufferMut::new(len), |gpu| gpu.staging(len))
    }

    fn download(&self, from: DeviceBuffer, to: BufferMut) -> Copying<BufferMut> {
        from.memory().clone().download(from, to)
    }

    fn upload(&self, from: Bytes, to: DeviceBuffer) -> Copying<()> {
        to.memory().clone().upload(from, to)
    }
}
