//! The threads on which requests run. Nothing else in Overhand meets tokio.

use std::io;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// They sign, encrypt and copy, and each does about a gigabyte a second.
const MAX_THREADS: usize = 8;

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(cpus.min(MAX_THREADS)).thread_name("overhand-s3").enable_all().build()
});

/// A request that is under way. Dropping it gives the request up.
pub struct Pending<T>(io::Result<JoinHandle<io::Result<T>>>);

fn runtime() -> io::Result<&'static Runtime> {
    static FIRST_USER: LazyLock<u32> = LazyLock::new(std::process::id);
    // A fork has none of the threads.
    if *FIRST_USER != std::process::id() {
        return Err(io::Error::other(
            "S3 cannot be used after a fork from a process that has used it",
        ));
    }
    RUNTIME
        .as_ref()
        .map_err(|error| io::Error::other(format!("threads cannot be started: {error}")))
}

impl<T: Send + 'static> Pending<T> {
    pub(crate) fn start(request: impl Future<Output = io::Result<T>> + Send + 'static) -> Self {
        Self(runtime().map(|runtime| runtime.spawn(request)))
    }

    /// Holds the thread until the request has ended.
    pub fn wait(mut self) -> io::Result<T> {
        match &mut self.0 {
            Ok(task) => futures_lite::future::block_on(task).map_err(io::Error::other)?,
            Err(error) => Err(io::Error::other(error.to_string())),
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if let Ok(task) = &self.0 {
            task.abort();
        }
    }
}
