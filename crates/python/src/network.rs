//! Listening and dialling.

use std::path::PathBuf;
use std::sync::Arc;

use overhand_comm::{Address, Backend, Connector, Role};
use overhand_net::{NetArgs, Registry};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::comm::Comm;
use crate::error::raised;
use crate::gpu;
use crate::pending::Pending;

/// Dask puts a whole gather into one message, with two frames or more for each result.
const MAX_FRAMES: u32 = 1 << 24;
const MAX_MESSAGE_BYTES: u64 = 1 << 40;

/// It listens until it, and every pending accept, has been dropped.
#[pyclass(frozen)]
pub struct Listener(Arc<dyn overhand_comm::Listener>);

#[pymethods]
impl Listener {
    fn bound(&self) -> (&str, u16) {
        (&self.0.address().host, self.0.address().port)
    }

    fn accept(&self) -> Pending {
        let listener = self.0.clone();
        Pending::new(async move { listener.accept().await.map(Comm::new) })
    }
}

/// A process's token, settings and UCX.
#[pyclass(frozen)]
pub struct Network {
    registry: Registry,
    scheme: &'static str,
    #[pyo3(get)]
    has_gpu: bool,
}

#[pymethods]
impl Network {
    #[new]
    fn new(
        ucx: bool,
        fallback: bool,
        max_shm_comms: Option<usize>,
        token_file: Option<PathBuf>,
        cuda: (bool, bool, Option<String>),
        bundled_ucx: PathBuf,
    ) -> PyResult<Self> {
        let mut args = NetArgs::default();
        (args.no_fallback, args.max_shm_comms, args.token_file) =
            (!fallback, max_shm_comms, token_file);
        overhand_net::look_for_ucx_last_in(bundled_ucx);
        let mut settings = args.settings().map_err(raised)?;
        (settings.limits.frames, settings.limits.message_bytes) = (MAX_FRAMES, MAX_MESSAGE_BYTES);
        let (may_use_gpu, makes_context, device_memory_limit) = cuda;
        if let Some(limit) = device_memory_limit {
            let limit = overhand_worker::parse_device_memory_limit(&limit);
            gpu::set_limit(
                limit
                    .map_err(|why| PyValueError::new_err(format!("device-memory-limit: {why}")))?,
            );
        }
        let has_gpu = may_use_gpu && gpu::is_there();
        if has_gpu && makes_context {
            settings.device = Some(gpu::open().map_err(|error| PyRuntimeError::new_err(error.0))?);
        } else if has_gpu {
            settings.device = Some(Arc::new(gpu::Unopened));
            settings.hides_device_from_ucx = true;
        }
        let scheme = if ucx { "ucx" } else { "tcp" };
        Ok(Self { registry: Registry::new(Role::Other, &settings), scheme, has_gpu })
    }

    fn connect(&self, host: &str, port: u16) -> Pending {
        let (registry, address) = (self.registry.clone(), Address::new(self.scheme, host, port));
        // On the async threads, so that a busy event loop cannot make a handshake miss its deadlines.
        Pending::new(overhand_rt::spawn(async move {
            Connector::connect(&registry, &address).await.map(Comm::new)
        }))
    }

    fn listen(&self, host: &str, port: u16) -> Pending {
        let (registry, address) = (self.registry.clone(), Address::new(self.scheme, host, port));
        Pending::new(async move {
            registry.listen(&address).await.map(|listener| Listener(listener.into()))
        })
    }
}
