//! The UCX functions that we call, resolved by name so that the program starts without UCX.
//!
//! A status is an `i8` here: a value outside ucx1-sys's enum would be undefined behaviour.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{self, NonNull};

use libloading::os::unix::Library;
use ucx1_sys::{
    ucp_address_t, ucp_config_t, ucp_context_h, ucp_ep_h, ucp_ep_params_t, ucp_mem_h,
    ucp_mem_map_params_t, ucp_params_t, ucp_request_param_t, ucp_tag_message_h,
    ucp_tag_recv_info_t, ucp_worker_h, ucp_worker_params_t, ucs_status_t,
};

use crate::{Result, UcxError};

pub const OK: i8 = ucs_status_t::UCS_OK as i8;
pub const IN_PROGRESS: i8 = ucs_status_t::UCS_INPROGRESS as i8;
pub const BUSY: i8 = ucs_status_t::UCS_ERR_BUSY as i8;
const LAST_ERROR: isize = ucs_status_t::UCS_ERR_LAST as isize;

/// The last argument is a `va_list`, which is passed as a pointer wherever UCX runs.
pub type LogHandler = unsafe extern "C" fn(
    *const c_char,
    c_uint,
    *const c_char,
    c_uint,
    *const c_void,
    *const c_char,
    *mut c_void,
) -> c_uint;

/// `ucp_request_param_t` with the field that UCX 1.13 added. The bindings are those of 1.12.
#[repr(C)]
pub struct RequestParams {
    common: ucp_request_param_t,
    memory: ucp_mem_h,
}

impl RequestParams {
    /// `UCP_OP_ATTR_FIELD_MEMH`.
    const HAS_MEMORY: u32 = 1 << 8;

    /// Names the handle that covers the operation's buffer, unless that is null.
    pub fn with_memory(memory: ucp_mem_h) -> Self {
        let op_attr_mask = if memory.is_null() { 0 } else { Self::HAS_MEMORY };
        // SAFETY: it is a parameter struct.
        Self { common: ucp_request_param_t { op_attr_mask, ..unsafe { unset() } }, memory }
    }
}

macro_rules! api {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            /// # Safety
            /// The library must be UCX 1.12 or later, and must never be unloaded.
            pub unsafe fn resolve(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures below are those of UCX's stable API.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

api! {
    ucs_status_string(i8) -> *const c_char;
    ucs_log_push_handler(LogHandler);
    ucp_config_read(*const c_char, *const c_char, *mut *mut ucp_config_t) -> i8;
    ucp_config_modify(*mut ucp_config_t, *const c_char, *const c_char) -> i8;
    ucp_config_release(*mut ucp_config_t);
    ucp_init_version(c_uint, c_uint, *const ucp_params_t, *const ucp_config_t, *mut ucp_context_h) -> i8;
    ucp_cleanup(ucp_context_h);
    ucp_context_print_info(ucp_context_h, *mut libc::FILE);
    ucp_mem_map(ucp_context_h, *const ucp_mem_map_params_t, *mut ucp_mem_h) -> i8;
    ucp_mem_unmap(ucp_context_h, ucp_mem_h) -> i8;
    ucp_worker_create(ucp_context_h, *const ucp_worker_params_t, *mut ucp_worker_h) -> i8;
    ucp_worker_destroy(ucp_worker_h);
    ucp_worker_get_address(ucp_worker_h, *mut *mut ucp_address_t, *mut usize) -> i8;
    ucp_worker_release_address(ucp_worker_h, *mut ucp_address_t);
    ucp_worker_get_efd(ucp_worker_h, *mut c_int) -> i8;
    ucp_worker_arm(ucp_worker_h) -> i8;
    ucp_worker_progress(ucp_worker_h) -> c_uint;
    ucp_ep_create(ucp_worker_h, *const ucp_ep_params_t, *mut ucp_ep_h) -> i8;
    ucp_ep_close_nbx(ucp_ep_h, *const ucp_request_param_t) -> *mut c_void;
    ucp_ep_print_info(ucp_ep_h, *mut libc::FILE);
    ucp_tag_send_nbx(ucp_ep_h, *const u8, usize, u64, *const RequestParams) -> *mut c_void;
    ucp_tag_probe_nb(ucp_worker_h, u64, u64, c_int, *mut ucp_tag_recv_info_t) -> ucp_tag_message_h;
    ucp_tag_msg_recv_nbx(ucp_worker_h, *mut u8, usize, ucp_tag_message_h, *const RequestParams) -> *mut c_void;
    ucp_request_check_status(*mut c_void) -> i8;
    ucp_request_free(*mut c_void);
}

impl Api {
    /// The one place where a status becomes an error.
    pub fn check(&self, status: i8, action: &str) -> Result<()> {
        if status == OK {
            return Ok(());
        }
        // SAFETY: UCX gives a static, terminated string for any status.
        let text = unsafe { CStr::from_ptr((self.ucs_status_string)(status)) };
        Err(UcxError(format!("UCX failed to {action}: {}", text.to_string_lossy())))
    }

    /// Reads what a non-blocking call returned: done, a request in progress, or an error.
    pub fn posted(&self, returned: *mut c_void, action: &str) -> Result<Option<NonNull<c_void>>> {
        match returned.addr() as isize {
            status @ LAST_ERROR..=0 => self.check(status as i8, action).map(|()| None),
            _ => Ok(NonNull::new(returned)),
        }
    }
}

/// A parameter struct with no field set.
///
/// # Safety
/// `T` must be one of UCX's parameter structs, for which all zeros is valid.
pub unsafe fn unset<T>() -> T {
    // SAFETY: by the caller's promise.
    unsafe { std::mem::zeroed() }
}

/// What `print` writes to a C stream. Before 1.13, only the printouts name transports and lanes.
pub fn printed(print: impl FnOnce(*mut libc::FILE)) -> String {
    let (mut text, mut len) = (ptr::null_mut(), 0);
    // SAFETY: after `fclose`, `text` is null or holds `len` bytes from `malloc`.
    unsafe {
        let stream = libc::open_memstream(&raw mut text, &raw mut len);
        if stream.is_null() {
            return String::new();
        }
        print(stream);
        libc::fclose(stream);
        if text.is_null() {
            return String::new();
        }
        let copy =
            String::from_utf8_lossy(std::slice::from_raw_parts(text.cast(), len)).into_owned();
        libc::free(text.cast());
        copy
    }
}
