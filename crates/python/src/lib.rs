//! The native part of the Python package: the client, the shuffle for Dask, and the comm layer.
//!
//! A call of the comm layer that cannot finish returns at once, and later rings a [`Bell`](bell::Bell), whose descriptor
//! an event loop watches. So no thread of ours ever needs the interpreter.

mod bell;
#[allow(unsafe_code)]
mod buffers;
mod client;
mod comm;
#[allow(unsafe_code)]
mod device_buffer;
#[allow(unsafe_code)]
mod dlpack;
mod error;
mod gpu;
mod network;
mod objects;
mod pending;
mod shards;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("CommError", module.py().get_type::<error::CommError>())?;
    module.add("Failure", module.py().get_type::<error::Failure>())?;
    module.add_class::<client::Client>()?;
    module.add_class::<client::Remote>()?;
    module.add_class::<shards::Shards>()?;
    module.add_function(wrap_pyfunction!(client::look_for_ucx_last_in, module)?)?;
    module.add_function(wrap_pyfunction!(shards::scatter, module)?)?;
    module.add_function(wrap_pyfunction!(objects::put_object, module)?)?;
    module.add_function(wrap_pyfunction!(objects::remove_objects, module)?)?;
    module.add_class::<device_buffer::DeviceBuffer>()?;
    module.add_function(wrap_pyfunction!(device_buffer::copy_on_gpu, module)?)?;
    module.add_function(wrap_pyfunction!(device_buffer::wait_for_stream, module)?)?;
    module.add_function(wrap_pyfunction!(device_buffer::wait_for_gpu, module)?)?;
    module.add("OnOtherGpu", module.py().get_type::<device_buffer::OnOtherGpu>())?;
    module.add_function(wrap_pyfunction!(dlpack::read_dlpack, module)?)?;
    module.add_class::<bell::Bell>()?;
    module.add_class::<comm::Comm>()?;
    module.add_class::<network::Network>()?;
    module.add_class::<network::Listener>()?;
    module.add_class::<pending::Pending>()
}
