//! Threads for work that would hold up the async ones.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_channel::oneshot;
use overhand_protocol::{Failure, code};
use parking_lot::{Condvar, Mutex};

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Shared {
    /// `None` once the pool is dropped.
    queue: Mutex<Option<VecDeque<Work>>>,
    bell: Condvar,
}

/// A pool of threads that take work in order. They end after the pool.
pub struct Compute(Arc<Shared>);

impl Compute {
    pub fn new(name: &str, threads: usize) -> std::io::Result<Self> {
        let pool = Self(Arc::new(Shared {
            queue: Mutex::new(Some(VecDeque::new())),
            bell: Condvar::new(),
        }));
        for _ in 0..threads {
            let shared = pool.0.clone();
            std::thread::Builder::new().name(name.to_owned()).stack_size(8 << 20).spawn(
                move || {
                    while let Some(work) = shared.next() {
                        work();
                    }
                },
            )?;
        }
        Ok(pool)
    }

    /// Queues work, which must not panic.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        if let Some(queue) = &mut *self.0.queue.lock() {
            queue.push_back(Box::new(work));
        }
        self.0.bell.notify_one();
    }

    /// Runs work, and gives its result. If the future is dropped, work that has not begun never does.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, result) = oneshot::channel();
        self.spawn(move || {
            if !sender.is_canceled() {
                let _ = sender.send(guarded(code::INTERNAL, work));
            }
        });
        result
            .await
            .unwrap_or_else(|_| Err(Failure::new(code::CANCELLED, "the worker is stopping")))
    }
}

impl Shared {
    fn next(&self) -> Option<Work> {
        let mut queue = self.queue.lock();
        loop {
            if let Some(work) = queue.as_mut()?.pop_front() {
                return Some(work);
            }
            self.bell.wait(&mut queue);
        }
    }
}

impl Drop for Compute {
    fn drop(&mut self) {
        let unstarted = self.0.queue.lock().take();
        self.0.bell.notify_all();
        drop(unstarted);
    }
}

/// Turns a panic into a failure with this code.
pub fn guarded<T>(code: &str, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(Failure::new(code, format!("a panic: {}", text.unwrap_or("with no message"))))
    })
}
