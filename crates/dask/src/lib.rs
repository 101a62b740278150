//! The comm layer for Python, as calls that never wait.
//!
//! A call that cannot finish returns at once, and later rings a [`Bell`](bell::Bell), whose descriptor
//! an event loop watches. So no thread of ours ever needs the interpreter.

mod bell;
#[allow(unsafe_code)]
mod buffers;
mod comm;
mod error;
mod network;
mod pending;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("CommError", module.py().get_type::<error::CommError>())?;
    module.add_class::<bell::Bell>()?;
    module.add_class::<comm::Comm>()?;
    module.add_class::<network::Network>()?;
    module.add_class::<network::Listener>()?;
    module.add_class::<pending::Pending>()
}
