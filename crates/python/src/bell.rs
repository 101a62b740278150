//! Wakes an event loop from any thread, through a descriptor.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

struct Shared {
    descriptor: OwnedFd,
    rung: Mutex<Vec<u64>>,
}

struct Ringer(Arc<Shared>, u64);

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        let mut rung = self.0.rung.lock();
        rung.push(self.1);
        if rung.len() == 1 {
            drop(rung);
            let _ = rustix::io::write(&self.0.descriptor, &1u64.to_ne_bytes());
        }
    }
}

/// One for each event loop.
#[pyclass(frozen)]
pub struct Bell(Arc<Shared>);

impl Bell {
    pub fn waker(&self, ticket: u64) -> Waker {
        Arc::new(Ringer(self.0.clone(), ticket)).into()
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> std::io::Result<Self> {
        let descriptor = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Shared { descriptor, rung: Mutex::default() })))
    }

    fn fileno(&self) -> i32 {
        self.0.descriptor.as_raw_fd()
    }

    /// The tickets whose calls are worth another try.
    fn take(&self, py: Python<'_>) -> Vec<u64> {
        let _ = rustix::io::read(&self.0.descriptor, &mut [0; 8]);
        let rung = std::mem::take(&mut *self.0.rung.lock());
        crate::buffers::release_sent(py);
        rung
    }
}
