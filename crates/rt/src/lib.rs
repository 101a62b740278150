//! Tasks, timers and sockets. No other crate names the async runtime, so it can be replaced here.

mod cancel;
mod net;

use std::future::Future;
use std::pin::Pin;
use std::sync::Once;
use std::task::{Context, Poll};
use std::time::Duration;

#[doc(hidden)]
pub use cancel::{CancelOnDrop, CancelToken};
pub use net::{Readiness, TcpListener, TcpStream, resolve};

/// Async threads only move bytes. Many workers share a machine, so each starts few.
const MAX_THREADS: usize = 4;

fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.div_ceil(2).min(MAX_THREADS);
        async_global_executor::init_with_config(
            async_global_executor::GlobalExecutorConfig::default()
                .with_env_var("OVERHAND_IO_THREADS")
                .with_min_threads(threads)
                .with_thread_name_fn(|| "overhand-io".to_owned()),
        );
    });
}

/// A running task. Awaiting it gives its result; dropping it cancels the task.
#[must_use = "a task is cancelled when dropped; call `detach` to let it run"]
pub struct Task<T>(async_global_executor::Task<T>);

impl<T> Task<T> {
    /// Lets the task run to its end.
    pub fn detach(self) {
        self.0.detach();
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        Pin::new(&mut self.0).poll(cx)
    }
}

/// Runs a future on the async threads.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> Task<T> {
    start();
    // This is async-std's executor; unlike async-std's own handle, its handle cancels on drop.
    Task(async_global_executor::spawn(future))
}

/// Runs a blocking call off the async threads. Dropping the future does not stop the call.
pub async fn unblock<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    start();
    async_std::task::spawn_blocking(call).await
}

/// Runs a future to its end on this thread.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    start();
    async_io::block_on(future)
}

/// Waits for a duration.
pub async fn sleep(duration: Duration) {
    async_std::task::sleep(duration).await;
}

/// Lets other tasks run.
pub async fn yield_now() {
    async_std::task::yield_now().await;
}

/// Gives the future's result, or drops it and gives `None` once `limit` has passed.
pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    async_std::future::timeout(limit, future).await.ok()
}

/// A timer for hand-written futures.
pub struct Timer(async_io::Timer);

impl Timer {
    /// A timer that is ready after `duration`.
    pub fn after(duration: Duration) -> Self {
        Self(async_io::Timer::after(duration))
    }

    /// Whether the time has come. If not, the task is woken when it has.
    pub fn expired(&mut self, cx: &mut Context<'_>) -> bool {
        Pin::new(&mut self.0).poll(cx).is_ready()
    }
}
