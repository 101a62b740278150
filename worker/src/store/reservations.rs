//! Lets tasks wait for their share of a pool of bytes.

use std::sync::Arc;

use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::core::CreditPool;

#[derive(Clone)]
pub struct Reservations(Arc<Mutex<CreditPool<oneshot::Sender<Reservation>>>>);

/// Room for so many bytes. Dropping it gives the room back.
pub struct Reservation {
    /// `None` once the bytes are back in the pool.
    pool: Option<Reservations>,
    bytes: u64,
}

impl Reservations {
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(CreditPool::new(capacity))))
    }

    /// Waits for room. Dropping the future gives up its place in the queue, or its room.
    pub async fn reserve(&self, bytes: u64) -> Reservation {
        let (sender, granted) = oneshot::channel();
        self.0.lock().request(bytes, sender);
        self.grant();
        granted.await.unwrap_or(Reservation { pool: None, bytes })
    }

    fn grant(&self) {
        // Not under the lock: a reservation that nobody takes is dropped, and that locks.
        let next = || self.0.lock().grant();
        while let Some((bytes, waiter)) = next() {
            if let Err(mut unwanted) = waiter.send(Reservation { pool: Some(self.clone()), bytes })
            {
                // Its own drop would call this again, once for each waiter that has gone.
                unwanted.pool = None;
                self.0.lock().release(bytes);
            }
        }
    }
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.take() {
            pool.0.lock().release(self.bytes);
            pool.grant();
        }
    }
}
