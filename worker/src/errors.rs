//! Carries failures between the worker and the layers below it.

use overhand_buffer::DeviceError;
pub use overhand_job::request::table_failure;
use overhand_protocol::{Failure, code};

/// As with a failed disk, the job goes on without this worker.
pub fn device_failure(error: DeviceError) -> Failure {
    Failure::new(code::NO_ROOM, error)
}

/// A failure of the store, in a form that comes back through the table layer unchanged.
pub fn store_error(failure: Failure) -> overhand_table::Error {
    overhand_table::Error::no_room(failure.message, failure.path)
}
