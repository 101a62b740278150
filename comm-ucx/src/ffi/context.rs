//! A UCX context: the transports and devices that its workers may use.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use overhand_buffer::DeviceMemory;
use parking_lot::Mutex;
use ucx1_sys::{
    UCP_API_MAJOR, UCP_API_MINOR, ucp_context_h, ucp_feature, ucp_mem_h, ucp_mem_map_params_field,
    ucp_mem_map_params_t, ucp_params_field, ucp_params_t, ucs_memory_type_t,
};

use super::api::{self, Api, RequestParams};
use super::{Library, log};
use crate::transports::{self, Resource};
use crate::{Result, tcp_settings};

/// Every address that a process can have, on any machine that UCX runs on.
const HOST_ADDRESSES: std::ops::Range<usize> = 4096..1 << 57;

/// The name of a UCX variable without its `UCX_`, and a value that overrides it.
pub type Setting = (&'static str, String);

pub struct Context {
    pub(super) api: &'static Api,
    pub(super) handle: ucp_context_h,
    /// Held to make or destroy a worker, since UCX may be built without thread support.
    pub(super) changing: Mutex<()>,
    pub resources: Vec<Resource>,
    /// The process's device, which must be the thread's own whenever UCX is called.
    pub(super) device: Option<Arc<dyn DeviceMemory>>,
    /// See [`map_host_memory`](Self::map_host_memory). Null until then.
    host_memory: ucp_mem_h,
}

// SAFETY: the context is made for workers on several threads, and `changing` guards the rest.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(
        settings: &[Setting],
        device: Option<Arc<dyn DeviceMemory>>,
        logs_warnings: bool,
    ) -> Result<Self> {
        let api = &Library::get()?.api;
        if let Some(device) = &device {
            device.enter();
        }
        let _gate = Library::enter();
        // Contexts share UCX's lists of components and settings.
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock();
        let start = || init(api, settings);
        let handle = if logs_warnings { log::explained(start)? } else { log::catch(start).0? };
        // SAFETY: the context is live, and the stream is open during the call.
        let info = api::printed(|stream| unsafe { (api.ucp_context_print_info)(handle, stream) });
        Ok(Self {
            api,
            handle,
            changing: Mutex::new(()),
            resources: transports::resources(&info),
            device,
            host_memory: ptr::null_mut(),
        })
    }

    /// Makes one memory handle for all of the host's memory, which every operation then names.
    ///
    /// UCX would otherwise make a handle for each rendezvous, and invalidate it if the peer is lost.
    /// That crashes without a registration cache, and with one it can touch a worker that has gone.
    /// A handle of the caller's is left alone. This one is free, but only in a context where no
    /// transport [registers host memory](transports::registers_host_memory).
    pub fn map_host_memory(&mut self) -> Result<()> {
        let mask = ucp_mem_map_params_field::UCP_MEM_MAP_PARAM_FIELD_ADDRESS
            | ucp_mem_map_params_field::UCP_MEM_MAP_PARAM_FIELD_LENGTH
            | ucp_mem_map_params_field::UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
        let _gate = Library::enter();
        log::explained(|| {
            // SAFETY: the context is live, and the mask names the fields that are set. UCX does
            // not read or write the range.
            let status = unsafe {
                let params = ucp_mem_map_params_t {
                    field_mask: mask.0.into(),
                    address: ptr::without_provenance_mut(HOST_ADDRESSES.start),
                    length: HOST_ADDRESSES.len() as _,
                    memory_type: ucs_memory_type_t::UCS_MEMORY_TYPE_HOST,
                    ..api::unset()
                };
                (self.api.ucp_mem_map)(self.handle, &params, &raw mut self.host_memory)
            };
            self.api.check(status, "map the host's memory")
        })
    }

    /// Whether UCX itself can copy to and from the process's device.
    pub(super) fn has_device_transport(&self) -> bool {
        let Some(device) = &self.device else { return false };
        self.resources.iter().any(|resource| resource.transport.starts_with(device.kind()))
    }

    /// The parameters of a send or a receive.
    pub(super) fn transfer_params(&self) -> RequestParams {
        RequestParams::with_memory(self.host_memory)
    }
}

fn init(api: &Api, settings: &[Setting]) -> Result<ucp_context_h> {
    let (mut config, mut handle) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the config is used only between its reading and its release, and UCX copies the
    // strings. The mask names exactly the fields that are set.
    unsafe {
        let read = (api.ucp_config_read)(ptr::null(), ptr::null(), &raw mut config);
        api.check(read, "read its UCX_* settings")?;
        let outcome = settings.iter().try_for_each(|(name, value)| {
            let text = |text: &str| CString::new(text).unwrap_or_default();
            let status = (api.ucp_config_modify)(config, text(name).as_ptr(), text(value).as_ptr());
            let may_be_unknown = tcp_settings::has(name);
            api.check(status, &format!("set {name}"))
                .or_else(|error| may_be_unknown.then_some(()).ok_or(error))
        });
        let mask = ucp_params_field::UCP_PARAM_FIELD_FEATURES
            | ucp_params_field::UCP_PARAM_FIELD_MT_WORKERS_SHARED;
        let params = ucp_params_t {
            field_mask: mask.0.into(),
            features: (ucp_feature::UCP_FEATURE_TAG | ucp_feature::UCP_FEATURE_WAKEUP).0.into(),
            mt_workers_shared: 1,
            ..api::unset()
        };
        let outcome = outcome.and_then(|()| {
            let init = api.ucp_init_version;
            api.check(init(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &raw mut handle), "start")
        });
        (api.ucp_config_release)(config);
        outcome.map(|()| handle)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _gate = Library::enter();
        if let Some(device) = &self.device {
            device.enter();
        }
        // UCX warns of every registration that a lost peer left in use. That is expected here.
        // SAFETY: every worker holds its context, so none is left, and no operation.
        log::at_debug_level(|| unsafe {
            if !self.host_memory.is_null() {
                (self.api.ucp_mem_unmap)(self.handle, self.host_memory);
            }
            (self.api.ucp_cleanup)(self.handle);
        });
    }
}
