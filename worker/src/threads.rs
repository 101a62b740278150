//! Threads for work that would hold up the async ones.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_channel::oneshot;
use overhand_protocol::{Failure, code};
use parking_lot::{Condvar, Mutex};

/// The name of the threads that run tasks.
pub const COMPUTE_THREADS: &str = "overhand-task";

type Work = Box<dyn FnOnce() + Send>;

struct Shared {
    /// `None` once the pool is dropped.
    queue: Mutex<Option<VecDeque<Work>>>,
    has_work: Condvar,
}

/// Threads that take work in order. They end after the pool is dropped.
pub struct ThreadPool {
    shared: Arc<Shared>,
    threads: usize,
}

impl ThreadPool {
    pub fn new(name: &str, threads: usize) -> Result<Self, Failure> {
        let shared = Shared { queue: Mutex::new(Some(VecDeque::new())), has_work: Condvar::new() };
        let pool = Self { shared: Arc::new(shared), threads };
        for _ in 0..threads {
            let shared = pool.shared.clone();
            let thread = std::thread::Builder::new().name(name.to_owned()).stack_size(8 << 20);
            let started = thread.spawn(move || {
                while let Some(work) = shared.next() {
                    work();
                }
            });
            started.map_err(|error| {
                Failure::new(code::CONFIG, format!("threads cannot be started: {error}"))
            })?;
        }
        Ok(pool)
    }

    /// How many threads it has.
    pub fn len(&self) -> usize {
        self.threads
    }

    /// Queues work, which must not panic.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        if let Some(queue) = &mut *self.shared.queue.lock() {
            queue.push_back(Box::new(work));
        }
        self.shared.has_work.notify_one();
    }

    /// Runs work, and gives its result. If the future is dropped, work that has not begun never does,
    /// and all that it holds is freed at once, however long the queue is.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, result) = oneshot::channel();
        let work = Arc::new(Mutex::new(Some(work)));
        let queued = Arc::downgrade(&work);
        self.spawn(move || {
            if let Some(work) = queued.upgrade().and_then(|work| work.lock().take()) {
                let _ = sender.send(catch_panic(code::INTERNAL, work));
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
            self.has_work.wait(&mut queue);
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let unstarted = self.shared.queue.lock().take();
        self.shared.has_work.notify_all();
        drop(unstarted);
    }
}

/// Turns a panic into a failure with this code.
pub fn catch_panic<T>(code: &str, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(Failure::new(code, format!("a panic: {}", text.unwrap_or("with no message"))))
    })
}
