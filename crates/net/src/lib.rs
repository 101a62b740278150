//! Turns addresses into comms: the registry of backends, the move onto UCX with its fallback, and
//! pooled links between processes. No other crate uses the backends.

mod args;
mod backend;
mod duplex;
mod interfaces;
mod link;
mod listener;
mod outbox;
mod pending;
mod pool;
mod registry;
pub mod scheduler_file;
mod settings;
mod token_file;
mod ucx_info;
#[cfg_attr(not(feature = "ucx"), path = "upgrade/absent.rs")]
mod upgrade;

pub use args::NetArgs;
#[doc(hidden)]
pub use duplex::Duplex;
pub use interfaces::{advertised, host_of_interface};
pub use link::{DISCARD, Link, Replier, Requests, first_message};
pub use outbox::Outbox;
pub use overhand_comm_tcp::{Tls, bind as bind_socket};
pub use pool::Pool;
pub use registry::Registry;
pub use settings::Settings;
pub use ucx_info::UcxInfo;
pub use upgrade::{describe_ucx, look_for_ucx_last_in, rdma_devices};
