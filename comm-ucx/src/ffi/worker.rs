//! A UCX worker, with its endpoints and the operations that are in flight on it.
//!
//! Freeing a request does not stop it, so each operation owns its buffer. One that is dropped
//! unfinished leaks the buffer; hand it to [`Worker::abandon`] instead.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use overhand_buffer::{DeviceMemory, Frame, FrameMut};
use overhand_rt::Readiness;
use parking_lot::Mutex;
use ucx1_sys::{
    ucp_ep_close_flags_t, ucp_ep_h, ucp_ep_params_field, ucp_ep_params_t, ucp_err_handler_t,
    ucp_err_handling_mode_t, ucp_op_attr_t, ucp_request_param_t, ucp_tag_message_h,
    ucp_tag_recv_info_t, ucp_worker_h, ucp_worker_params_field, ucp_worker_params_t,
    ucs_thread_mode_t,
};

use super::api::{self, Api, RequestParams};
use super::{Context, Library, log};
use crate::limits::QUARANTINE;
use crate::transports::{self, Lanes};
use crate::{Result, UcxError};

/// Progress calls that let abandoned operations finish before the worker goes.
const SETTLING_CALLS: usize = 64;

/// Endpoints that UCX has reported as failed, by address. The report may come from any thread.
type Failures = Mutex<Vec<(usize, i8)>>;

/// Names one of a worker's endpoints. It is never reused, so it may outlive the endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Endpoint(u64);

/// A message that has reached the worker. It must go back to that worker, to be received or
/// discarded.
pub struct Arrival {
    message: ucp_tag_message_h,
    pub tag: u64,
    pub len: usize,
}

struct Request(NonNull<c_void>);

// SAFETY: these are only tokens. Their worker alone uses them, under `&mut`.
unsafe impl Send for Arrival {}
// SAFETY: as above.
unsafe impl Send for Request {}

#[derive(Default)]
pub struct Sending {
    /// Oldest first.
    in_flight: VecDeque<(Request, ManuallyDrop<Frame>)>,
    /// The peer may not know of the failure yet, and may still read these.
    failed: Vec<Frame>,
}

impl Sending {
    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }
}

/// A buffer that is being filled from the front, chunk by chunk.
pub struct Receiving {
    buffer: ManuallyDrop<FrameMut>,
    len: usize,
    posted: usize,
    /// Each with the length of its chunk.
    requests: VecDeque<(Request, usize)>,
}

impl Receiving {
    pub fn new(mut buffer: FrameMut) -> Self {
        let (_, len) = buffer.as_raw();
        Self { buffer: ManuallyDrop::new(buffer), len, posted: 0, requests: VecDeque::new() }
    }

    pub fn unposted_bytes(&self) -> usize {
        self.len - self.posted
    }

    pub fn in_flight(&self) -> usize {
        self.requests.len()
    }

    /// The buffer, if UCX is done with it. Otherwise `self` comes back.
    pub fn finish(self) -> Result<Frame, Self> {
        if self.unposted_bytes() > 0 || self.in_flight() > 0 {
            return Err(self);
        }
        Ok(ManuallyDrop::into_inner(self.buffer).freeze())
    }
}

/// Operations that nobody waits for, and their buffers.
struct Abandoned {
    since: Instant,
    requests: Vec<Request>,
    _buffers: Option<Arc<dyn Any + Send + Sync>>,
}

/// Callers hold [`Library::enter`] while they use a worker.
pub struct Worker {
    api: &'static Api,
    handle: ucp_worker_h,
    context: Arc<Context>,
    endpoints: HashMap<Endpoint, ucp_ep_h>,
    endpoints_made: u64,
    failures: Arc<Failures>,
    abandoned: Vec<Abandoned>,
}

// SAFETY: the worker is in UCX's serialized mode, which allows any one thread at a time.
unsafe impl Send for Worker {}

impl Worker {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let (api, mut handle) = (context.api, ptr::null_mut());
        context.device.iter().for_each(|device| device.enter());
        log::explained(|| {
            let _alone = context.changing.lock();
            // SAFETY: the context is live, and the mask names the one field that is set.
            let status = unsafe {
                let params = ucp_worker_params_t {
                    field_mask: ucp_worker_params_field::UCP_WORKER_PARAM_FIELD_THREAD_MODE
                        .0
                        .into(),
                    thread_mode: ucs_thread_mode_t::UCS_THREAD_MODE_SERIALIZED,
                    ..api::unset()
                };
                (api.ucp_worker_create)(context.handle, &params, &raw mut handle)
            };
            api.check(status, "make a worker")
        })?;
        let (endpoints, failures, abandoned) = Default::default();
        Ok(Self { api, handle, context, endpoints, endpoints_made: 0, failures, abandoned })
    }

    fn device(&self) -> Option<&Arc<dyn DeviceMemory>> {
        self.context.device.as_ref()
    }

    /// UCX's device transports work on the calling thread's device.
    pub fn enter_device(&self) {
        self.device().inspect(|device| device.enter());
    }

    pub fn address(&mut self) -> Result<Bytes> {
        let (mut address, mut len) = (ptr::null_mut(), 0);
        // SAFETY: on success, `address` holds `len` bytes until it is released.
        unsafe {
            let status =
                (self.api.ucp_worker_get_address)(self.handle, &raw mut address, &raw mut len);
            self.api.check(status, "give its address")?;
            let copy = Bytes::copy_from_slice(std::slice::from_raw_parts(address.cast(), len));
            (self.api.ucp_worker_release_address)(self.handle, address);
            Ok(copy)
        }
    }

    /// Becomes readable when an armed worker has something to do.
    pub fn events(&mut self) -> Result<Readiness> {
        let mut fd = -1;
        // SAFETY: on success, `fd` is open for as long as the worker lives.
        let fd = unsafe {
            let status = (self.api.ucp_worker_get_efd)(self.handle, &raw mut fd);
            self.api.check(status, "give its event descriptor")?;
            BorrowedFd::borrow_raw(fd)
        };
        Readiness::new(fd).map_err(|error| UcxError(format!("UCX cannot be waited on: {error}")))
    }

    /// Asks for an event. `false` means that work is waiting, so none may come.
    pub fn arm(&mut self) -> Result<bool> {
        // SAFETY: the worker is live.
        match unsafe { (self.api.ucp_worker_arm)(self.handle) } {
            api::BUSY => Ok(false),
            status => self.api.check(status, "wait for events").map(|()| true),
        }
    }

    /// Moves all operations on, and says whether anything happened.
    pub fn progress(&mut self) -> bool {
        // SAFETY: the worker is live, and so is the buffer of every operation in flight.
        let events = unsafe { (self.api.ucp_worker_progress)(self.handle) };
        let api = self.api;
        self.abandoned.retain_mut(|abandoned| {
            abandoned.requests.retain(|request| finished(api, request).is_none());
            !abandoned.requests.is_empty()
        });
        events > 0
    }

    /// Whether an abandoned operation may yet finish.
    pub fn has_abandoned(&self) -> bool {
        self.abandoned.last().is_some_and(|newest| newest.since.elapsed() < QUARANTINE)
    }

    /// UCX never ends a receive whose sender died between two fragments. Only the end of the worker
    /// frees its buffer.
    pub fn has_stuck(&self) -> bool {
        self.abandoned.first().is_some_and(|oldest| oldest.since.elapsed() >= QUARANTINE)
    }

    /// `address` must come from a peer that has proved the token: UCX does not check it.
    pub fn connect(&mut self, address: &[u8]) -> Result<Endpoint> {
        unsafe extern "C" fn on_failure(failures: *mut c_void, endpoint: ucp_ep_h, status: i8) {
            // SAFETY: this is the worker's list, which is dropped only after the worker.
            unsafe { &*failures.cast::<Failures>() }.lock().push((endpoint.addr(), status));
        }
        type Ours = unsafe extern "C" fn(*mut c_void, ucp_ep_h, i8);
        let mask = ucp_ep_params_field::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
            | ucp_ep_params_field::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
            | ucp_ep_params_field::UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let mut handle = ptr::null_mut();
        log::explained(|| {
            // SAFETY: the mask names the fields that are set. The handler differs from the
            // declared type only in taking the status as the byte that it is.
            let status = unsafe {
                let params = ucp_ep_params_t {
                    field_mask: mask.0.into(),
                    address: address.as_ptr().cast(),
                    err_mode: ucp_err_handling_mode_t::UCP_ERR_HANDLING_MODE_PEER,
                    err_handler: ucp_err_handler_t {
                        cb: mem::transmute::<Ours, ucx1_sys::ucp_err_handler_cb_t>(on_failure),
                        arg: Arc::as_ptr(&self.failures).cast_mut().cast(),
                    },
                    ..api::unset()
                };
                (self.api.ucp_ep_create)(self.handle, &params, &raw mut handle)
            };
            self.api.check(status, "reach the peer")
        })?;
        self.endpoints_made += 1;
        self.endpoints.insert(Endpoint(self.endpoints_made), handle);
        Ok(Endpoint(self.endpoints_made))
    }

    /// The transports that carry the endpoint's data.
    pub fn lanes(&mut self, endpoint: Endpoint) -> Lanes {
        let Some(&handle) = self.endpoints.get(&endpoint) else { return Lanes::default() };
        // SAFETY: the endpoint is live, and the stream is open during the call.
        let printout =
            api::printed(|stream| unsafe { (self.api.ucp_ep_print_info)(handle, stream) });
        transports::lanes(&printout)
    }

    /// Closes an endpoint that has failed, and gives it with the cause.
    pub fn take_failure(&mut self) -> Option<(Endpoint, UcxError)> {
        loop {
            let (failed, status) = self.failures.lock().pop()?;
            let found = self.endpoints.iter().find(|(_, handle)| handle.addr() == failed);
            if let Some((&endpoint, _)) = found
                && let Err(error) = self.api.check(status, "stay connected")
            {
                self.disconnect(endpoint);
                return Some((endpoint, error));
            }
        }
    }

    fn disconnect(&mut self, endpoint: Endpoint) {
        let Some(handle) = self.endpoints.remove(&endpoint) else { return };
        // SAFETY: the endpoint is live, and is never used again. The mask names the flags.
        let returned = unsafe {
            let params = ucp_request_param_t {
                op_attr_mask: ucp_op_attr_t::UCP_OP_ATTR_FIELD_FLAGS as u32,
                flags: ucp_ep_close_flags_t::UCP_EP_CLOSE_FLAG_FORCE.0,
                ..api::unset()
            };
            (self.api.ucp_ep_close_nbx)(handle, &params)
        };
        // Its address may be used again, so an old report must not be taken for a new one.
        self.failures.lock().retain(|(failed, _)| *failed != handle.addr());
        self.forget(returned);
    }

    pub fn send(
        &mut self,
        to: Endpoint,
        tag: u64,
        chunk: Frame,
        sending: &mut Sending,
    ) -> Result<()> {
        let &handle = self.endpoints.get(&to).ok_or(UcxError("UCX lost the peer".to_owned()))?;
        let params = self.context.transfer_params();
        // SAFETY: the endpoint is live, and `sending` keeps the chunk until its request is done.
        let returned = unsafe {
            (self.api.ucp_tag_send_nbx)(handle, chunk.as_ptr(), chunk.len(), tag, &params)
        };
        if let Some(request) = self.api.posted(returned, "send")? {
            sending.in_flight.push_back((Request(request), ManuallyDrop::new(chunk)));
        }
        Ok(())
    }

    /// Releases the oldest sends that are done, and says whether there were any.
    pub fn reap_sends(&mut self, sending: &mut Sending) -> Result<bool> {
        let mut any = false;
        while let Some(status) =
            sending.in_flight.front().and_then(|(request, _)| finished(self.api, request))
        {
            let chunk =
                sending.in_flight.pop_front().map(|(_, chunk)| ManuallyDrop::into_inner(chunk));
            if let Err(error) = self.api.check(status, "send") {
                sending.failed.extend(chunk);
                return Err(error);
            }
            any = true;
        }
        Ok(any)
    }

    /// The oldest message that has not been seen yet, whatever its tag.
    pub fn probe(&mut self) -> Option<Arrival> {
        let mut info = ucp_tag_recv_info_t { sender_tag: 0, length: 0 };
        // SAFETY: the worker is live. The message is taken off its queue, and becomes ours.
        let message = unsafe { (self.api.ucp_tag_probe_nb)(self.handle, 0, 0, 1, &raw mut info) };
        (!message.is_null()).then_some(Arrival {
            message,
            tag: info.sender_tag,
            len: info.length as usize,
        })
    }

    /// Receives the message as the next chunk, and gives its length if it is there at once.
    pub fn receive(&mut self, arrival: Arrival, into: &mut Receiving) -> Result<usize> {
        let len = arrival.len;
        if len > into.unposted_bytes() {
            self.discard(arrival);
            return Err(UcxError("a chunk is longer than its frame".to_owned()));
        }
        // SAFETY: the range is inside the buffer, and is given out once. `into` yields the buffer
        // only when no request is left.
        let returned = unsafe {
            let target = into.buffer.as_raw().0.wrapping_add(into.posted);
            (self.api.ucp_tag_msg_recv_nbx)(
                self.handle,
                target,
                len,
                arrival.message,
                &self.context.transfer_params(),
            )
        };
        let request = self.api.posted(returned, "receive")?;
        into.posted += len;
        into.requests.extend(request.map(|request| (Request(request), len)));
        Ok(if request.is_some() { 0 } else { len })
    }

    /// Releases the oldest receives that are done, and gives their bytes.
    pub fn reap_receives(&mut self, receiving: &mut Receiving) -> Result<usize> {
        let mut bytes = 0;
        while let Some((request, len)) = receiving.requests.front()
            && let Some(status) = finished(self.api, request)
        {
            bytes += len;
            receiving.requests.pop_front();
            self.api.check(status, "receive")?;
        }
        Ok(bytes)
    }

    /// Drops a message, which lets its sender finish.
    pub fn discard(&mut self, arrival: Arrival) {
        // SAFETY: with a length of 0, nothing is written.
        let returned = unsafe {
            let nowhere = NonNull::dangling().as_ptr();
            let params = RequestParams::with_memory(ptr::null_mut());
            (self.api.ucp_tag_msg_recv_nbx)(self.handle, nowhere, 0, arrival.message, &params)
        };
        self.forget(returned);
    }

    fn forget(&mut self, returned: *mut c_void) {
        if let Ok(Some(request)) = self.api.posted(returned, "") {
            self.abandoned.push(Abandoned {
                since: Instant::now(),
                requests: vec![Request(request)],
                _buffers: None,
            });
        }
    }

    /// Keeps the operations until UCX is done with them, and gives a share in their buffers, if
    /// there are any. A peer on this machine may read and write those directly.
    pub fn abandon(
        &mut self,
        sending: Sending,
        receiving: Option<Receiving>,
    ) -> Option<Arc<dyn Any + Send + Sync>> {
        let (mut requests, mut chunks) = (Vec::new(), sending.failed);
        for (request, chunk) in sending.in_flight {
            requests.push(request);
            chunks.push(ManuallyDrop::into_inner(chunk));
        }
        let buffer = receiving.and_then(|receiving| {
            requests.extend(receiving.requests.into_iter().map(|(request, _)| request));
            Some(ManuallyDrop::into_inner(receiving.buffer)).filter(|_| receiving.posted > 0)
        });
        if chunks.is_empty() && buffer.is_none() {
            return None;
        }
        let buffers: Arc<dyn Any + Send + Sync> = Arc::new((chunks, buffer));
        self.abandoned.push(Abandoned {
            since: Instant::now(),
            requests,
            _buffers: Some(buffers.clone()),
        });
        Some(buffers)
    }
}

/// Frees a request that is done, and gives its status. The caller then drops the token.
fn finished(api: &Api, request: &Request) -> Option<i8> {
    // SAFETY: a request is live until it is freed here, or with its worker.
    unsafe {
        let status = (api.ucp_request_check_status)(request.0.as_ptr());
        (status != api::IN_PROGRESS).then(|| {
            (api.ucp_request_free)(request.0.as_ptr());
            status
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _gate = Library::enter();
        self.enter_device();
        // UCX warns of every operation that a lost peer left unfinished. That is expected here.
        log::at_debug_level(|| {
            // UCX does not wait for the copies that it has started on a device.
            let may_copy = !self.abandoned.is_empty() && self.context.has_device_transport();
            let device = self.device().filter(|_| may_copy).cloned();
            for _ in 0..SETTLING_CALLS {
                device.iter().for_each(|device| device.synchronize());
                self.progress();
                while let Some(arrival) = self.probe() {
                    self.discard(arrival);
                }
            }
            // No progress may follow. UCX would answer a peer that is still connecting from a new
            // endpoint, and that peer would abort on finding two.
            for endpoint in Vec::from_iter(self.endpoints.keys().copied()) {
                self.disconnect(endpoint);
            }
            let _alone = self.context.changing.lock();
            // SAFETY: nothing is used after this. The buffers go later, with the fields.
            unsafe {
                for request in self.abandoned.iter().flat_map(|abandoned| &abandoned.requests) {
                    (self.api.ucp_request_free)(request.0.as_ptr());
                }
                device.iter().for_each(|device| device.synchronize());
                (self.api.ucp_worker_destroy)(self.handle);
            }
        });
    }
}
