//! The CUDA driver's handles. Every call first makes the context current, so any thread may call.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};
use overhand_buffer::DeviceError;

use crate::Result;

/// Whether NVIDIA's driver library can be loaded. Nothing of it is started.
pub fn has_driver() -> bool {
    // SAFETY: this only loads the library, whose initialisers are sound.
    unsafe { sys::is_culib_present() }
}

/// The first failure of work on a stream. After one, CUDA fails every call of the process.
pub static FAILURE: OnceLock<DeviceError> = OnceLock::new();

pub fn check(result: CUresult, doing: &str) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text: *const c_char = ptr::null();
    // SAFETY: the driver gives a static string, or leaves null.
    let cause = unsafe {
        sys::cuGetErrorString(result, &raw mut text);
        if text.is_null() { c"an unknown error" } else { CStr::from_ptr(text) }
    };
    Err(DeviceError(format!("CUDA failed to {doing}: {}", cause.to_string_lossy())))
}

/// Which of the visible GPUs an address is on, if the driver has been started and knows it.
#[doc(hidden)]
pub fn device_of(address: u64) -> Option<i32> {
    let (mut ordinal, attribute) =
        (0, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    // SAFETY: the library is there, and this attribute is an `int`.
    let ask =
        || unsafe { sys::cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address) };
    has_driver().then(ask).filter(|result| *result == CUresult::CUDA_SUCCESS).map(|_| ordinal)
}

/// Another library's choice of GPU for this thread, which is made again when this is dropped.
#[doc(hidden)]
pub struct CallersContext(sys::CUcontext);

impl CallersContext {
    /// There must be a driver.
    pub fn keep() -> Self {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is to a local, which a failure leaves null.
        let _ = unsafe { sys::cuCtxGetCurrent(&raw mut context) };
        Self(context)
    }
}

impl Drop for CallersContext {
    fn drop(&mut self) {
        if !self.0.is_null() {
            Context(self.0).enter();
        }
    }
}

/// The first visible device, which has no context yet.
pub struct Device(sys::CUdevice);

impl Device {
    pub fn first() -> Result<Self> {
        if !has_driver() {
            return Err(DeviceError("no NVIDIA driver was found (libcuda.so.1)".to_owned()));
        }
        let mut device = 0;
        // SAFETY: the library is there, and the pointer is to a local.
        unsafe {
            check(sys::cuInit(0), "start")?;
            check(sys::cuDeviceGet(&raw mut device, 0), "find the GPU")?;
        }
        Ok(Self(device))
    }

    /// Such as `0000:3B:00.0`. It names the same card to NVML, whose indices may differ.
    pub fn bus_id(&self) -> Option<String> {
        let mut text = [0u8; 32];
        // SAFETY: the driver writes at most the length that it is given.
        let result = unsafe { sys::cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), 31, self.0) };
        check(result, "name the GPU").ok()?;
        Some(CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.to_owned())
    }

    /// The primary context, which other CUDA libraries share. It lasts as long as the process.
    pub fn context(&self) -> Result<Context> {
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&raw mut handle, self.0) }, "make a context")?;
        Ok(Context(handle))
    }

    pub fn memory_bytes(&self) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the pointer is to a local.
        let status = unsafe { sys::cuDeviceTotalMem_v2(&raw mut bytes, self.0) };
        check(status, "measure the GPU's memory")?;
        Ok(bytes)
    }
}

#[derive(Clone, Copy)]
pub struct Context(sys::CUcontext);

/// A kernel of a module that is never unloaded.
#[derive(Clone, Copy)]
pub struct Kernel(pub sys::CUfunction);

/// All of our kernels, once they are loaded.
pub type Kernels = [Kernel; 7];

/// Memory of the device. Dropping it waits for whatever may be using it.
pub struct Block {
    context: Context,
    pub address: u64,
    pub len: usize,
    handle: OnceLock<Result<Handle>>,
}

/// Names a [`Block`] to the machine's other processes.
pub type Handle = [u8; 64];

/// Another process's [`Block`], at an address of this one's.
pub struct Mapping {
    context: Context,
    pub address: u64,
}

/// Host memory that the device copies without the CPU's help. It starts as zeros.
pub struct PinnedBlock {
    context: Context,
    pub start: NonNull<u8>,
}

/// Dropping it waits for all that was put on it.
pub struct Stream {
    context: Context,
    handle: sys::CUstream,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}
// SAFETY: as above.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}
// SAFETY: as above.
unsafe impl Send for Stream {}
// SAFETY: it is plain memory that has one owner.
unsafe impl Send for PinnedBlock {}
// SAFETY: as above.
unsafe impl Sync for PinnedBlock {}

impl Context {
    /// If this fails, so does the call that follows, which says why.
    pub fn enter(self) {
        // SAFETY: the context is never released.
        let _ = unsafe { sys::cuCtxSetCurrent(self.0) };
    }

    pub fn synchronize(self) -> Result<()> {
        self.enter();
        // SAFETY: it takes nothing.
        check(unsafe { sys::cuCtxSynchronize() }, "finish its work")
    }

    /// `len` is not 0.
    pub fn allocate(self, len: usize) -> Result<Block> {
        self.enter();
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        check(unsafe { sys::cuMemAlloc_v2(&raw mut address, len) }, "allocate")?;
        Ok(Block { context: self, address, len, handle: OnceLock::new() })
    }

    pub fn pin(self, len: usize) -> Result<PinnedBlock> {
        self.enter();
        let mut start = ptr::null_mut();
        // SAFETY: on success the driver gives that many bytes, which are initialised here.
        unsafe {
            check(sys::cuMemHostAlloc(&raw mut start, len, 0), "pin memory")?;
            let start = NonNull::new(start.cast::<u8>())
                .ok_or_else(|| DeviceError("CUDA failed to pin memory".to_owned()))?;
            start.write_bytes(0, len);
            Ok(PinnedBlock { context: self, start })
        }
    }

    /// It fails for memory on a GPU that this one cannot reach.
    pub fn map(self, handle: Handle) -> Result<Mapping> {
        self.enter();
        let mut address = 0;
        let handle = sys::CUipcMemHandle { reserved: handle.map(|byte| byte as c_char) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the pointer is to a local, and the driver checks the handle.
        let result = unsafe { sys::cuIpcOpenMemHandle_v2(&raw mut address, handle, flags) };
        check(result, "map another process's memory")?;
        Ok(Mapping { context: self, address })
    }

    /// # Safety
    /// `stream` must be a live stream of this context, or 1 or 2 for its default streams.
    pub unsafe fn wait_for(self, stream: usize) -> Result<()> {
        self.enter();
        // SAFETY: the caller's promise.
        let result = unsafe { sys::cuStreamSynchronize(ptr::with_exposed_provenance_mut(stream)) };
        check(result, "finish a stream's work")
    }

    pub fn stream(self) -> Result<Stream> {
        self.enter();
        let (mut handle, flags) = (ptr::null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING);
        // SAFETY: the pointer is to a local.
        check(unsafe { sys::cuStreamCreate(&raw mut handle, flags as u32) }, "make a stream")?;
        Ok(Stream { context: self, handle })
    }

    /// Has the driver compile PTX for the device.
    pub fn load<const N: usize>(self, ptx: &CStr, names: [&CStr; N]) -> Result<[Kernel; N]> {
        self.enter();
        let (mut module, mut kernels) = (ptr::null_mut(), [Kernel(ptr::null_mut()); N]);
        let doing = "load the kernels, which need compute capability 7.5 and driver 525 or later";
        // SAFETY: the strings end with a zero, and the other pointers are to locals.
        unsafe {
            check(sys::cuModuleLoadData(&raw mut module, ptx.as_ptr().cast()), doing)?;
            for (kernel, name) in kernels.iter_mut().zip(names) {
                check(sys::cuModuleGetFunction(&raw mut kernel.0, module, name.as_ptr()), doing)?;
            }
        }
        Ok(kernels)
    }
}

impl Block {
    /// It is the same each time, so that peers know a block that they have mapped.
    pub fn handle(&self) -> Result<Handle> {
        let ask = || {
            self.context.enter();
            let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
            // SAFETY: the pointer is to a local, and the block is live.
            let result = unsafe { sys::cuIpcGetMemHandle(&raw mut handle, self.address) };
            check(result, "share its memory with another process")?;
            Ok(handle.reserved.map(|byte| byte.to_ne_bytes()[0]))
        };
        self.handle.get_or_init(ask).clone()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.context.enter();
        // SAFETY: the address came from `map`, and is closed once.
        let _ = unsafe { sys::cuIpcCloseMemHandle(self.address) };
    }
}

impl Drop for PinnedBlock {
    fn drop(&mut self) {
        self.context.enter();
        // SAFETY: the block came from `pin`, and is freed once.
        let _ = unsafe { sys::cuMemFreeHost(self.start.as_ptr().cast()) };
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // Python drops blocks on any thread.
        let _callers = CallersContext::keep();
        self.context.enter();
        // SAFETY: the block came from `allocate`, and is freed once.
        let _ = unsafe { sys::cuMemFree_v2(self.address) };
    }
}

impl Stream {
    /// The handle, for a call on this thread.
    pub fn entered(&self) -> sys::CUstream {
        self.context.enter();
        self.handle
    }

    /// Once this returns, even with an error, nothing on the stream is under way.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        check(unsafe { sys::cuStreamSynchronize(self.entered()) }, "finish its work")
            .inspect_err(|error| _ = FAILURE.set(error.clone()))
    }

    /// # Safety
    /// Both ranges must be valid, and `from` unchanged, until the stream has been synchronised.
    pub unsafe fn upload(&self, from: &[u8], to: u64) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let result = unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), self.entered())
        };
        check(result, "copy to the GPU")
    }

    /// # Safety
    /// Both ranges must be valid, and `to` untouched, until the stream has been synchronised.
    pub unsafe fn download(&self, from: u64, to: *mut u8, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let result = unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, len, self.entered()) };
        check(result, "copy from the GPU")
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.synchronize();
        // SAFETY: the stream is destroyed once.
        let _ = unsafe { sys::cuStreamDestroy_v2(self.handle) };
    }
}
