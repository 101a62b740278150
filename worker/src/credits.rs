//! Lets tasks wait for the credit pool.

use std::sync::Arc;

use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::core::CreditPool;

#[derive(Clone)]
pub struct Credits(Arc<Mutex<CreditPool<oneshot::Sender<Credit>>>>);

/// Room for bytes on their way in. Dropping it gives the room back.
pub struct Credit {
    credits: Option<Credits>,
    pub bytes: u64,
}

impl Credits {
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(CreditPool::new(capacity))))
    }

    /// Waits for room. Dropping the future gives up its place, or its credit.
    pub async fn reserve(&self, bytes: u64) -> Credit {
        let (sender, granted) = oneshot::channel();
        self.0.lock().request(bytes, sender);
        self.grant();
        granted.await.unwrap_or(Credit { credits: None, bytes })
    }

    fn grant(&self) {
        // Not under the lock: a credit that nobody takes is dropped, and that locks.
        let next = || self.0.lock().grant();
        while let Some((bytes, waiter)) = next() {
            if let Err(mut unwanted) = waiter.send(Credit { credits: Some(self.clone()), bytes }) {
                unwanted.credits = None;
                self.0.lock().release(bytes);
            }
        }
    }
}

impl Drop for Credit {
    fn drop(&mut self) {
        if let Some(credits) = self.credits.take() {
            credits.0.lock().release(self.bytes);
            credits.grant();
        }
    }
}
