//! The one way in which a task is told to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use event_listener::Event;

/// A flag that can be set once, and waited for. Clones share it.
#[derive(Clone, Default)]
pub struct CancelToken(Arc<Shared>);

#[derive(Default)]
struct Shared {
    is_cancelled: AtomicBool,
    event: Event,
}

/// Cancels its token when it is dropped.
pub struct CancelOnDrop(CancelToken);

impl CancelToken {
    /// A token that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the flag, and wakes all who wait for it.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::SeqCst);
        self.0.event.notify(usize::MAX);
    }

    /// Whether the flag is set.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::SeqCst)
    }

    /// Waits until the flag is set.
    pub async fn cancelled(&self) {
        while !self.is_cancelled() {
            let listener = self.0.event.listen();
            // It may have been set before the listener was in place.
            if !self.is_cancelled() {
                listener.await;
            }
        }
    }

    /// Gives the result of `work`, or drops it and gives `None` once the flag is set.
    pub async fn run_until_cancelled<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let cancelled = async {
            self.cancelled().await;
            None
        };
        futures_lite::future::or(cancelled, async { Some(work.await) }).await
    }

    /// A guard that ties the flag to its owner's life.
    pub fn cancel_on_drop(&self) -> CancelOnDrop {
        CancelOnDrop(self.clone())
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_lite::future::{block_on, pending, poll_once};

    use super::*;

    #[test]
    fn work_runs_until_the_guard_is_dropped() {
        let token = CancelToken::new();
        let guard = token.cancel_on_drop();
        assert_eq!(block_on(token.run_until_cancelled(async { 7 })), Some(7));
        let mut waiting = pin!(token.run_until_cancelled(pending::<()>()));
        assert_eq!(block_on(poll_once(&mut waiting)), None);
        drop(guard);
        assert_eq!(block_on(waiting), None);
        assert_eq!(block_on(token.run_until_cancelled(async { 7 })), None);
    }
}
