//! Finds GPUs, manages one's memory, and cuts batches into shards on it.
//!
//! The driver and NVML are loaded at run time. Only [`Gpu::open`] makes a context.

mod assembly;
pub mod check;
#[allow(unsafe_code)]
mod copier;
#[allow(unsafe_code)]
mod copy_stream;
mod counts;
#[allow(unsafe_code)]
mod device;
mod digest;
mod discover;
#[allow(unsafe_code)]
mod driver;
mod free_list;
mod key;
mod limits;
#[allow(unsafe_code)]
mod pinned;
mod pool;
mod resident;
mod split;
mod tickets;
#[allow(unsafe_code)]
mod work;

#[doc(hidden)]
pub use assembly::Assembly;
pub use device::{Gpu, MemoryLimit};
#[doc(hidden)]
pub use digest::digest_on_host;
pub use discover::{Card, VISIBLE_DEVICES, cards, parse_devices, visible_devices};
pub use driver::has_driver;
#[doc(hidden)]
pub use driver::{CallersContext, device_of};
use overhand_buffer::DeviceError;
#[doc(hidden)]
pub use tickets::Ticket;

type Result<T, E = DeviceError> = std::result::Result<T, E>;
