//! The credits that one comm's sender has been granted, and has not spent.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::store::{Reservation, Store};

struct Credit {
    /// Room for the frame that the sender has asked about, until that has come.
    first: Option<(Reservation, Instant)>,
    window: Reservation,
}

/// By the sender's names for them. They go back when this is dropped.
#[derive(Default)]
pub struct Credits(Mutex<HashMap<u64, Credit>>);

impl Credits {
    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    /// Waits for room for a frame, and gives the size of the window that comes with it.
    pub async fn grant(&self, name: u64, bytes: u64, store: &Store) -> u64 {
        self.take_back(name);
        let first = store.reserve_incoming(bytes).await;
        let window = store.reserve_window(bytes);
        let ahead = window.bytes();
        self.0.lock().insert(name, Credit { first: Some((first, Instant::now())), window });
        ahead
    }

    /// The room for a frame that has come, if the credit covers it. For a first frame, it comes with the time
    /// since the grant.
    pub fn spend(&self, name: u64, bytes: u64) -> Option<(Reservation, Option<Duration>)> {
        let mut credits = self.0.lock();
        let credit = credits.get_mut(&name)?;
        match credit.first.take() {
            Some((room, granted_at)) => {
                (room.bytes() == bytes).then(|| (room, Some(granted_at.elapsed())))
            }
            None => Some((credit.window.split_off(bytes)?, None)),
        }
    }

    pub fn take_back(&self, name: u64) {
        self.0.lock().remove(&name);
    }
}
