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
    is_window: bool,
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
        granted.await.unwrap_or(Reservation { pool: None, bytes, is_window: false })
    }

    /// Room that is free now.
    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        let is_granted = self.0.lock().try_grant(bytes);
        is_granted.then(|| Reservation { pool: Some(self.clone()), bytes, is_window: false })
    }

    /// Room for a sender's next few frames of about this size, as far as there is any to spare.
    pub fn reserve_window(&self, frame_bytes: u64) -> Reservation {
        let bytes = self.0.lock().grant_window(frame_bytes);
        Reservation { pool: Some(self.clone()), bytes, is_window: true }
    }

    fn grant(&self) {
        // Not under the lock: a reservation that nobody takes is dropped, and that locks.
        let next = || self.0.lock().grant();
        while let Some((bytes, waiter)) = next() {
            if let Err(mut unwanted) =
                waiter.send(Reservation { pool: Some(self.clone()), bytes, is_window: false })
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

    /// Takes some of the room as a reservation of its own, if there is that much.
    pub fn split_off(&mut self, bytes: u64) -> Option<Self> {
        self.bytes = self.bytes.checked_sub(bytes)?;
        Some(Self { pool: self.pool.clone(), bytes, is_window: self.is_window })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.take() {
            if self.is_window {
                pool.0.lock().release_window(self.bytes);
            } else {
                pool.0.lock().release(self.bytes);
            }
            pool.grant();
        }
    }
}
