//! What a process allows its comms.

use std::sync::Arc;

use overhand_comm::{DeviceMemory, Limits, Token};
use overhand_comm_tcp::Tls;

/// How the built-in backends behave.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The cluster's secret.
    pub token: Token,
    /// What this process accepts.
    pub limits: Limits,
    /// With this, `tls://` is the only scheme, so no data can leave it.
    pub tls: Option<Tls>,
    /// Whether a `ucx://` comm may go on as TCP. On by default.
    pub fallback: bool,
    /// Whether UCX may use shared memory. On by default.
    pub shared_memory: bool,
    /// How many comms may use shared memory at a time. Each costs about 4 MiB and 9 descriptors.
    pub max_shared_memory_comms: usize,
    /// Whether UCX may use NVLink, which is its `cuda_ipc`. On by default.
    pub nvlink: bool,
    /// Whether UCX may use RDMA ports. On by default.
    pub infiniband: bool,
    /// Where device frames arrive. Without it, they arrive as host frames.
    pub device: Option<Arc<dyn DeviceMemory>>,
    /// The device has no context yet, and UCX would make one. Its frames then go by way of the host.
    #[doc(hidden)]
    pub hides_device_from_ucx: bool,
    /// The user has asked for RDMA, so it is used even on a release of UCX where it is not safe.
    #[doc(hidden)]
    pub insists_on_rdma: bool,
    /// The part of a worker's memory limit from which RDMA's pinned memory is taken.
    #[doc(hidden)]
    pub pinnable_bytes: Option<u64>,
}

impl Settings {
    pub(crate) const DEFAULT_SHARED_MEMORY_COMMS: usize = 16;

    /// The defaults.
    pub fn new(token: Token) -> Self {
        Self {
            token,
            limits: Limits::default(),
            tls: None,
            fallback: true,
            shared_memory: true,
            nvlink: true,
            infiniband: true,
            device: None,
            hides_device_from_ucx: false,
            insists_on_rdma: false,
            pinnable_bytes: None,
            max_shared_memory_comms: Self::DEFAULT_SHARED_MEMORY_COMMS,
        }
    }
}
