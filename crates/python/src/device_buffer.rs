//! GPU memory as Python sees it. Every call lets go of the interpreter while it waits for the GPU.

use std::sync::Arc;
use std::task::Waker;

use overhand_buffer::{DeviceError, DeviceMemory};
use overhand_gpu::{CallersContext, Gpu, device_of, has_driver};
use overhand_rt::block_on;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::buffers::{Received, lend, release_sent};
use crate::{dlpack, gpu};

pyo3::create_exception!(
    _native,
    OnOtherGpu,
    PyValueError,
    "An array is not on the process's first GPU."
);

fn on_gpu<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Arc<Gpu>) -> Result<T, DeviceError> + Send,
) -> PyResult<T> {
    let outcome = py.detach(|| {
        let _callers = (gpu::is_open() || has_driver()).then(CallersContext::keep);
        work(gpu::open()?)
    });
    outcome.map_err(|error| PyRuntimeError::new_err(error.0))
}

/// Bytes on the process's GPU.
#[pyclass(frozen, module = "overhand._native")]
pub struct DeviceBuffer(pub overhand_buffer::DeviceBuffer);

#[pymethods]
impl DeviceBuffer {
    /// It goes back to the driver with its last slice.
    #[staticmethod]
    fn allocate(py: Python<'_>, len: usize) -> PyResult<Self> {
        on_gpu(py, |gpu| gpu.allocate_apart(len)).map(Self)
    }

    /// Another library's memory, which `owner` keeps alive.
    #[staticmethod]
    fn borrow(py: Python<'_>, address: u64, len: usize, owner: Py<PyAny>) -> PyResult<Self> {
        if let Some(other) = device_of(address).filter(|device| len > 0 && *device != 0) {
            return Err(OnOtherGpu::new_err(format!(
                "it is on GPU {other} of its process, not on 0"
            )));
        }
        let gpu = on_gpu(py, Ok)?;
        // SAFETY: the owner has promised this range by the CUDA array interface, or by DLPack.
        Ok(Self(unsafe { overhand_buffer::DeviceBuffer::new(gpu, address, len, owner) }))
    }

    /// The memory of the worker whose child this process is. It is good until the task has answered.
    #[staticmethod]
    fn redeem(py: Python<'_>, ticket: &[u8], len: usize) -> PyResult<Self> {
        // SAFETY: the worker holds the buffer until then, and no user's function is given it.
        on_gpu(py, |gpu| unsafe { gpu.redeem(ticket, len) }).map(Self)
    }

    #[getter]
    fn address(&self) -> u64 {
        if self.0.is_empty() { 0 } else { self.0.address() }
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("shape", (self.nbytes(),))?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("data", (self.address(), false))?;
        interface.set_item("strides", py.None())?;
        interface.set_item("version", 3)?;
        Ok(interface)
    }

    fn slice(&self, start: usize, len: usize) -> PyResult<Self> {
        let end = start.checked_add(len).filter(|end| *end <= self.0.len());
        let end = end.ok_or_else(|| PyValueError::new_err("a slice is outside its buffer"))?;
        Ok(Self(self.0.slice(start..end)))
    }

    /// A copy in the pool, which a peer may keep mapped, unless that has no room.
    fn copy_to_pool(&self, py: Python<'_>) -> PyResult<Option<Self>> {
        on_gpu(py, |gpu| {
            let Some(copy) = gpu.clone().allocate(self.0.len()) else { return Ok(None) };
            gpu.copy(&[(self.0.clone(), copy.clone())]).map(|()| Some(Self(copy)))
        })
    }

    /// Fills it with as many bytes from host memory.
    fn upload(&self, py: Python<'_>, bytes: PyBuffer<u8>) -> PyResult<()> {
        let bytes = lend(py, bytes, Waker::noop())?;
        let uploaded = on_gpu(py, |_| block_on(self.0.memory().upload(bytes, self.0.clone())));
        release_sent(py);
        uploaded
    }

    fn download(&self, py: Python<'_>) -> PyResult<Received> {
        on_gpu(py, |_| block_on(self.0.to_host())).map(Received)
    }

    /// A DLPack capsule of its values, which have this code and so many bits.
    fn to_dlpack<'py>(&self, py: Python<'py>, code: u8, bits: u8) -> PyResult<Bound<'py, PyAny>> {
        dlpack::export(py, self.0.clone(), code, bits)
    }
}

/// Copies each first buffer to its second.
#[pyfunction]
pub fn copy_on_gpu(
    py: Python<'_>,
    pairs: Vec<(PyRef<'_, DeviceBuffer>, PyRef<'_, DeviceBuffer>)>,
) -> PyResult<()> {
    let pairs = Vec::from_iter(pairs.iter().map(|(from, to)| (from.0.clone(), to.0.clone())));
    if pairs.iter().any(|(from, to)| from.len() != to.len()) {
        return Err(PyValueError::new_err("the two buffers of a copy differ in length"));
    }
    on_gpu(py, |gpu| gpu.copy(&pairs))
}

/// Takes a stream as the CUDA array interface names it.
#[pyfunction]
pub fn wait_for_stream(py: Python<'_>, stream: usize) -> PyResult<()> {
    // SAFETY: that interface has the stream live for as long as its array, which the caller holds.
    on_gpu(py, |gpu| unsafe { gpu.wait_for_stream(stream) })
}

/// Waits for all the process's work on the GPU, if it has used that through this module.
#[pyfunction]
pub fn wait_for_gpu(py: Python<'_>) -> PyResult<()> {
    if gpu::is_open() { on_gpu(py, |gpu| gpu.wait_for_all()) } else { Ok(()) }
}
