//! A process's own GPU, and its memory.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use overhand_buffer::{BufferMut, Copying, DeviceBuffer, DeviceMemory, OutOfMemory};
use parking_lot::Mutex;

use crate::Result;
use crate::copier::Copier;
use crate::copy_stream::CopyStream;
use crate::discover::pin_near;
use crate::driver::{Context, Device, FAILURE, Kernels};
use crate::pinned::Pinned;
use crate::pool::Pool;
use crate::tickets::{Ticket, Tickets};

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
    /// Otherwise each buffer is an allocation of its own.
    is_pooled: bool,
    pinned: Arc<Pinned>,
    tickets: Tickets,
    /// One for each direction, which a GPU can run at once.
    downloads: Copier,
    uploads: Copier,
    /// Those that no work has now. There are as many as have ever been used at once.
    pub(crate) idle_streams: Mutex<Vec<CopyStream>>,
    pub(crate) kernels: OnceLock<Result<Kernels>>,
    pub(crate) verdict: Mutex<Option<Result<()>>>,
}

impl Gpu {
    /// Pins the process to the GPU's CPUs, and makes its context. That must come before UCX starts,
    /// which looks for one.
    pub fn open(limit: MemoryLimit) -> Result<Arc<Self>> {
        Device::first()?.bus_id().inspect(|bus_id| pin_near(bus_id));
        Self::open_as_guest(Some(limit))
    }

    /// The same in another program's process, whose CPUs are left as they are. With no limit there is
    /// no pool, so that the driver knows the bounds of each buffer.
    #[doc(hidden)]
    pub fn open_as_guest(limit: Option<MemoryLimit>) -> Result<Arc<Self>> {
        let device = Device::first()?;
        let (context, all) = (device.context()?, device.memory_bytes()?);
        let limit_bytes = match limit {
            Some(MemoryLimit::Bytes(bytes)) => all.min(bytes as usize),
            Some(MemoryLimit::Share(share)) => (all as f64 * share) as usize,
            None => 0,
        };
        let pinned = Pinned::new(context);
        Ok(Arc::new(Self {
            context,
            pool: Pool::new(context, limit_bytes),
            is_pooled: limit.is_some(),
            tickets: Tickets::new(context),
            downloads: Copier::start(context, pinned.clone())?,
            uploads: Copier::start(context, pinned.clone())?,
            pinned,
            idle_streams: Mutex::default(),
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
        self.pool.has_room()
    }

    /// A buffer outside the pool, which goes back to the driver.
    #[doc(hidden)]
    pub fn allocate_apart(self: Arc<Self>, len: usize) -> Result<DeviceBuffer> {
        let block = self.context.allocate(len.max(1))?;
        // SAFETY: the block is that long, and nobody else's.
        Ok(unsafe { DeviceBuffer::new(self, block.address, len, block) })
    }

    /// What lets another process of the machine use a buffer of the pool, while this one holds it.
    #[doc(hidden)]
    pub fn ticket_for(&self, buffer: &DeviceBuffer) -> Result<Ticket> {
        Tickets::issue(&self.pool, buffer.address())
    }

    /// The other process's buffer of `len` bytes.
    ///
    /// # Safety
    /// That process must hold the buffer, and leave it alone, for as long as this one is used.
    #[doc(hidden)]
    pub unsafe fn redeem(self: Arc<Self>, ticket: &[u8], len: usize) -> Result<DeviceBuffer> {
        let address = self.tickets.redeem(ticket)?;
        // SAFETY: the caller's promise. The mapping lasts as long as the GPU.
        Ok(unsafe { DeviceBuffer::new(self, address, len, ()) })
    }

    /// Waits for all the process's work on the GPU. Once a kernel has failed, so does this, for good.
    #[doc(hidden)]
    pub fn wait_for_all(&self) -> Result<()> {
        self.context.synchronize()
    }

    /// Waits for the work on another library's stream.
    ///
    /// # Safety
    /// It must be a live stream of the GPU's primary context, or 1 or 2 for its default streams.
    #[doc(hidden)]
    pub unsafe fn wait_for_stream(&self, stream: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.context.wait_for(stream) }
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
        let _ = self.wait_for_all();
    }

    fn allocate(self: Arc<Self>, len: usize) -> Option<DeviceBuffer> {
        if !self.is_pooled {
            return self.allocate_apart(len).ok();
        }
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

    fn specimen(&self) -> Option<Vec<u8>> {
        Tickets::issue(&self.pool, self.pool.first_address()?).ok().map(Vec::from)
    }

    fn can_map(&self, specimen: &[u8]) -> bool {
        self.tickets.can_redeem(specimen)
    }
}
