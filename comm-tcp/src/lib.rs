//! The byte streams under `tcp://` and `tls://`. Every `ucx://` comm starts on one too.

mod socket;
mod tls;

pub use socket::{bind, dial, tune};
pub use tls::Tls;
