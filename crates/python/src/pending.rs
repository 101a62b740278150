//! A future of ours that Python's event loop polls.

use std::pin::Pin;
use std::task::{Context, Poll};

use overhand_comm::Error;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::bell::Bell;
use crate::error::raised;

/// A result that becomes a Python object once the interpreter is at hand.
type IntoPython = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Work = Pin<Box<dyn Future<Output = Result<IntoPython, Error>> + Send>>;

/// Work that moves on when it is polled.
#[pyclass(frozen)]
pub struct Pending(Mutex<Option<Work>>);

impl Pending {
    /// The work's result must not be `None`, which stands for "not yet".
    pub fn new<T>(work: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        Self(Mutex::new(Some(Box::pin(async {
            let result = work.await?;
            let into_python: IntoPython = Box::new(|py| result.into_py_any(py));
            Ok(into_python)
        }))))
    }
}

#[pymethods]
impl Pending {
    /// The result, or `None` until the bell rings.
    fn poll(&self, py: Python<'_>, bell: &Bell, ticket: u64) -> PyResult<Option<Py<PyAny>>> {
        let polled = py.detach(|| {
            let (mut slot, waker) = (self.0.lock(), bell.waker(ticket));
            let polled = slot.as_mut().map_or(Poll::Ready(Err(Error::Aborted)), |work| {
                work.as_mut().poll(&mut Context::from_waker(&waker))
            });
            slot.take_if(|_| polled.is_ready());
            polled
        });
        let Poll::Ready(outcome) = polled else { return Ok(None) };
        let into_python = outcome.map_err(raised)?;
        into_python(py).map(Some)
    }

    /// Abandons the work.
    fn cancel(&self, py: Python<'_>) {
        py.detach(|| drop(self.0.lock().take()));
    }
}
