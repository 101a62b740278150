//! Buffers in a device's memory, and what a device must do for them to be sent.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;

use crate::{BufferMut, OutOfMemory};

/// A copy that goes on by itself, and owns its buffers until it ends. Dropping it stops nothing.
pub type Copying<T> = Pin<Box<dyn Future<Output = Result<T, DeviceError>> + Send>>;

/// Why a device could not do what it was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DeviceError(pub String);

impl From<OutOfMemory> for DeviceError {
    fn from(error: OutOfMemory) -> Self {
        Self(error.to_string())
    }
}

/// The memory of one device.
pub trait DeviceMemory: Send + Sync + 'static {
    /// The type of memory, as UCX names it, such as `cuda`.
    fn kind(&self) -> &str;

    /// Makes the device the calling thread's own, for a library that is about to use its buffers.
    fn enter(&self);

    /// Waits for all that is under way on the device, whoever started it.
    fn synchronize(&self);

    /// A buffer that is aligned to 64 bytes, unless there is no room.
    fn allocate(self: Arc<Self>, len: usize) -> Option<DeviceBuffer>;

    /// A host buffer that the device copies to and from quickly, or else an ordinary one.
    fn staging(&self, len: usize) -> Result<BufferMut, OutOfMemory>;

    /// Starts a copy between buffers of one length.
    fn download(&self, from: DeviceBuffer, to: BufferMut) -> Copying<BufferMut>;

    /// Starts a copy between buffers of one length.
    fn upload(&self, from: Bytes, to: DeviceBuffer) -> Copying<()>;

    /// Names some of its memory, so that another process can try to map it. It may wait for the device.
    #[doc(hidden)]
    fn specimen(&self) -> Option<Vec<u8>> {
        None
    }

    /// Whether it can read from the device that has given a specimen. It may wait for the device.
    #[doc(hidden)]
    fn can_map(&self, _specimen: &[u8]) -> bool {
        false
    }
}

/// A reference-counted range of device memory. No copy or kernel may be under way on one that
/// changes hands.
#[derive(Clone)]
pub struct DeviceBuffer {
    memory: Arc<dyn DeviceMemory>,
    address: u64,
    len: usize,
    owner: Arc<dyn Any + Send + Sync>,
}

impl DeviceBuffer {
    /// # Safety
    /// The range must be memory of this device, which only this buffer's users touch for as long as
    /// `owner` lives.
    pub unsafe fn new(
        memory: Arc<dyn DeviceMemory>,
        address: u64,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Self {
        Self { memory, address, len, owner: Arc::new(owner) }
    }

    /// The device.
    pub fn memory(&self) -> &Arc<dyn DeviceMemory> {
        &self.memory
    }

    /// Where it starts. The host must not read or write there.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part, which keeps the whole alive.
    ///
    /// # Panics
    /// If the range is not inside.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { address: self.address + range.start as u64, len: range.len(), ..self.clone() }
    }

    /// The same buffer, which also keeps `guard` until its last slice has gone.
    pub fn with_guard(self, guard: impl Any + Send + Sync) -> Self {
        Self { owner: Arc::new((self.owner, guard)), ..self }
    }

    /// A copy in host memory. The future may be dropped.
    pub async fn to_host(&self) -> Result<Bytes, DeviceError> {
        Ok(self.memory.download(self.clone(), BufferMut::new(self.len)?).await?.freeze())
    }
}

/// Buffers are equal if they are the same range.
impl PartialEq for DeviceBuffer {
    fn eq(&self, other: &Self) -> bool {
        (self.address, self.len) == (other.address, other.len)
    }
}

impl Eq for DeviceBuffer {}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {} memory at {:#x}", self.len, self.memory.kind(), self.address)
    }
}
