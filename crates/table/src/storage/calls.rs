//! The calls to storage that are under way in this process.
//!
//! A call to a mount that hangs cannot be interrupted. But another thread can find it here, name its
//! path, and have the job go on elsewhere.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

static UNDER_WAY: Mutex<BTreeMap<u64, StorageCall>> = Mutex::new(BTreeMap::new());
static BEGUN: AtomicU64 = AtomicU64::new(0);

/// One call that has not returned.
#[doc(hidden)]
#[derive(Clone)]
pub struct StorageCall {
    /// Counts up.
    pub number: u64,
    /// Such as `read`.
    pub verb: &'static str,
    pub path: Arc<Path>,
    pub began: Instant,
    /// The thread that it holds.
    pub thread: std::thread::Thread,
}

fn under_way() -> MutexGuard<'static, BTreeMap<u64, StorageCall>> {
    UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner)
}

impl StorageCall {
    /// The name of the threads on which a planner opens files.
    pub const PLANNER_THREADS: &str = "overhand-plan";

    /// Makes a call that takes only a moment unless the storage is at fault.
    pub fn make<T>(verb: &'static str, path: impl Into<Arc<Path>>, call: impl FnOnce() -> T) -> T {
        let number = BEGUN.fetch_add(1, Ordering::Relaxed);
        let thread = std::thread::current();
        let listed = Self { number, verb, path: path.into(), began: Instant::now(), thread };
        under_way().insert(number, listed);
        let _unlist = Unlist(number);
        call()
    }

    /// From the oldest.
    pub fn all() -> Vec<Self> {
        under_way().values().cloned().collect()
    }

    /// No call that begins from now on has a lower number.
    pub fn next_number() -> u64 {
        BEGUN.load(Ordering::Relaxed)
    }
}

struct Unlist(u64);

impl Drop for Unlist {
    fn drop(&mut self) {
        under_way().remove(&self.0);
    }
}
