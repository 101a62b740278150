//! Turns addresses into comms: the registry of backends, the move onto UCX with its fallback, and
//! pooled links between processes. No other crate uses the backends.

mod args;
mod backend;
mod interfaces;
mod link;
mod listener;
mod outbox;
mod pending;
mod pool;
mod registry;
pub mod scheduler_file;
mod token_file;
#[cfg_attr(not(feature = "ucx"), path = "upgrade/absent.rs")]
mod upgrade;

pub use args::NetArgs;
pub use interfaces::{advertised, host_of_interface};
pub use link::{DISCARD, Link, Replier, Requests, first_message};
pub use outbox::Outbox;
pub use overhand_comm_tcp::{Tls, bind as bind_socket};
pub use pool::Pool;
pub use registry::{Registry, Settings};
pub use upgrade::{describe_ucx, look_for_ucx_last_in, rdma_devices};

/// The UCX library that this process would use.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct UcxInfo {
    /// Such as `1.12.1`.
    pub version: String,
    /// The file that was loaded.
    pub path: std::path::PathBuf,
    /// What it can use on this machine, under the present settings.
    pub transports: Vec<String>,
    /// What is wrong with the library or with RDMA here, and what to do about it.
    #[doc(hidden)]
    #[serde(skip)]
    pub advice: Vec<String>,
}
