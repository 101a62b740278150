//! Lends Python's buffers to the comm, and the comm's to Python.

use std::ffi::c_int;
use std::task::Waker;

use bytes::Bytes;
use parking_lot::Mutex;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;

/// A copy of fewer bytes costs less than waking the loop to give them back.
const MIN_LENT_BYTES: usize = 4096;

/// Buffers that have been sent. Only a thread of Python's may let go of them.
static SENT: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());

pub fn release_sent(_: Python<'_>) {
    let sent = std::mem::take(&mut *SENT.lock());
    drop(sent);
}

/// Something of Python's, and what to wake once it has been sent.
pub struct Lent<T: Send + 'static>(Option<T>, Waker);

impl<T: Send + 'static> Lent<T> {
    pub fn new(lent: T, when_sent: &Waker) -> Self {
        Self(Some(lent), when_sent.clone())
    }
}

impl AsRef<[u8]> for Lent<PyBuffer<u8>> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the buffer is contiguous, and stays where it is until it is released. As on Dask's own
        // comms, its owner must not change it while it is being sent.
        self.0.as_ref().map_or(&[], |buffer| unsafe {
            std::slice::from_raw_parts(buffer.buf_ptr().cast(), buffer.len_bytes())
        })
    }
}

impl<T: Send + 'static> Drop for Lent<T> {
    fn drop(&mut self) {
        SENT.lock().push(Box::new(self.0.take()));
        self.1.wake_by_ref();
    }
}

/// `when_sent` has the buffer released.
pub fn lend(py: Python<'_>, buffer: PyBuffer<u8>, when_sent: &Waker) -> PyResult<Bytes> {
    match buffer.len_bytes() {
        ..MIN_LENT_BYTES => Ok(buffer.to_vec(py)?.into()),
        _ if buffer.is_c_contiguous() => Ok(Bytes::from_owner(Lent::new(buffer, when_sent))),
        _ => Err(PyValueError::new_err("a frame must be contiguous")),
    }
}

/// A frame that has arrived, as a writable buffer.
#[pyclass(frozen)]
pub struct Received(pub Bytes);

#[pymethods]
impl Received {
    unsafe fn __getbuffer__(
        own: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let bytes = &own.get().0;
        // SAFETY: the built-in backends receive each frame into memory of its own, which Rust never reads
        // again. The view keeps this object, and so that memory, alive.
        let status = unsafe {
            ffi::PyBuffer_FillInfo(
                view,
                own.as_ptr(),
                bytes.as_ptr().cast_mut().cast(),
                bytes.len() as _,
                0,
                flags,
            )
        };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(own.py())) }
    }
}
