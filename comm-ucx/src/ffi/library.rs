//! Loads UCX once, and keeps it from taking over the process.

use std::error::Error;
use std::ffi::{CStr, c_int, c_uint};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, mem, ptr};

use libloading::os::unix as dl;
use parking_lot::{RwLock, RwLockReadGuard};

use super::api::Api;
use super::log;
use crate::release::Release;
use crate::{Result, UcxError, locate, rdma};

/// The signals that UCX takes when it is loaded.
const TAKEN_SIGNALS: [c_int; 5] =
    [libc::SIGHUP, libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE];

/// Held for reading during every UCX call, and for good by a process that exits: UCX's destructors
/// must not run under another thread's feet.
static GATE: RwLock<()> = RwLock::new(());

/// Whether the process will give UCX device memory.
static EXPECTS_DEVICE: AtomicBool = AtomicBool::new(false);

pub struct Library {
    pub(super) api: Api,
    pub version: String,
    pub release: Release,
    pub path: PathBuf,
}

impl Library {
    /// The process's UCX. The first call loads it, and its outcome stands.
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Library>> = OnceLock::new();
        LOADED
            .get_or_init(|| keeping_signals(|| without_needless_hooks(load)))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Says, before UCX is loaded, that it will be given device memory.
    pub fn expect_device() {
        EXPECTS_DEVICE.store(true, Ordering::Relaxed);
    }

    /// Must be held around calls into the library.
    pub fn enter() -> RwLockReadGuard<'static, ()> {
        GATE.read_recursive()
    }
}

fn load() -> Result<Library> {
    if let Some(path) = locate::chosen() {
        let library = open(&path).map_err(|cause| {
            UcxError(format!(
                "the UCX library that {} names cannot be loaded: {cause}",
                locate::VARIABLE
            ))
        })?;
        return adopt(library, &path);
    }
    let mut causes = Vec::new();
    for path in locate::candidates() {
        match open(&path) {
            Ok(library) => return adopt(library, &path),
            Err(cause) => causes.push(cause),
        }
    }
    Err(UcxError(format!(
        "no UCX library was found ({}); install UCX 1.12 or later, or set {} to its libucp.so.0",
        causes.join("; "),
        locate::VARIABLE
    )))
}

fn open(path: &Path) -> Result<dl::Library, String> {
    // SAFETY: loading runs the library's constructors, which we trust as we trust UCX.
    let load =
        |path: &Path| unsafe { dl::Library::open(Some(path), dl::RTLD_LAZY | dl::RTLD_LOCAL) };
    // Load its own companions first, or the loader might pair it with another version's.
    if let Some(folder) = path.parent().filter(|folder| *folder != Path::new("") && path.exists()) {
        for companion in ["libucm.so.0", "libucs.so.0", "libuct.so.0"] {
            mem::forget(load(&folder.join(companion)));
        }
    }
    load(path).map_err(|error| explain(&error))
}

fn explain(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

fn adopt(library: dl::Library, asked: &Path) -> Result<Library> {
    let library = &*mem::ManuallyDrop::new(library);
    let unusable = |error| {
        UcxError(format!("{} is not a usable UCX library: {}", asked.display(), explain(&error)))
    };
    type GetVersion = unsafe extern "C" fn(*mut c_uint, *mut c_uint, *mut c_uint);
    let (mut major, mut minor, mut patch) = (0, 0, 0);
    // SAFETY: every UCX has this function, with this signature. `dladdr` fills `place` with
    // pointers that live as long as the library, which is never unloaded.
    let path = unsafe {
        let get_version: GetVersion = *library.get("ucp_get_version").map_err(unusable)?;
        get_version(&raw mut major, &raw mut minor, &raw mut patch);
        let mut place: libc::Dl_info = mem::zeroed();
        match libc::dladdr(get_version as *const _, &raw mut place) {
            0 => asked.to_owned(),
            _ => CStr::from_ptr(place.dli_fname).to_string_lossy().into_owned().into(),
        }
    };
    let version = format!("{major}.{minor}.{patch}");
    if major != 1 || Release(minor) < Release::OLDEST {
        return Err(UcxError(format!(
            "UCX {version} at {} is not supported; Overhand needs 1.12 or a later 1.x",
            path.display()
        )));
    }
    // SAFETY: the version was checked, and the library stays loaded. Both handlers are plain
    // functions; ours runs before UCX's destructors, since it is registered after them.
    let api = unsafe {
        let api = Api::resolve(library).map_err(unusable)?;
        (api.ucs_log_push_handler)(log::handler);
        libc::atexit(close_gate);
        api
    };
    Ok(Library { api, version, release: Release(minor), path })
}

extern "C" fn close_gate() {
    log::silence();
    mem::forget(GATE.try_write_for(Duration::from_secs(2)));
}

/// While it loads, UCX patches the C library and moves the end of the heap to and fro, as if no other
/// thread ran. That can unmap what `malloc` has just given out. Those hooks serve the cache of
/// registered memory, which only RDMA and GPUs have a use for.
fn without_needless_hooks<T>(load: impl FnOnce() -> T) -> T {
    const MODE: &str = "UCX_MEM_MMAP_HOOK_MODE";
    let has_gpu_driver = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    let uses_gpu = has_gpu_driver && EXPECTS_DEVICE.load(Ordering::Relaxed);
    if uses_gpu || !rdma::rdma_devices().is_empty() || env::var_os(MODE).is_some() {
        return load();
    }
    // SAFETY: Rust's readers take a lock. C's can only be upset if the program has added variables
    // before, which is the lesser risk, and UCX takes this setting in no other way.
    unsafe { env::set_var(MODE, "none") };
    let loaded = load();
    // SAFETY: as above, and a removal frees nothing.
    unsafe { env::remove_var(MODE) };
    loaded
}

fn keeping_signals<T>(load: impl FnOnce() -> T) -> T {
    // SAFETY: each call only reads a setting, or puts back what was read.
    unsafe {
        let actions = TAKEN_SIGNALS.map(|signal| {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            action
        });
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &raw mut stack);
        let loaded = load();
        for (signal, action) in TAKEN_SIGNALS.into_iter().zip(&actions) {
            libc::sigaction(signal, action, ptr::null_mut());
        }
        libc::sigaltstack(&raw const stack, ptr::null_mut());
        loaded
    }
}
