//! What a job's runs are waiting for on this worker, so that `status` can say why the job is slow.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use overhand_process::format_bytes;
use overhand_protocol::Peer;
use overhand_protocol::overview::{Awaited, Wait};
use parking_lot::Mutex;

use crate::limits::NOTABLE_WAIT;

pub enum Cause {
    /// So many bytes of the memory for tasks.
    Memory(usize),
    /// Room for shards at this owner.
    Credit(Arc<Peer>),
    /// The comm with this worker.
    Link(Arc<Peer>),
}

/// The waits that are under way, from the oldest.
#[derive(Default)]
pub struct Waits {
    under_way: Mutex<BTreeMap<u64, (Instant, Cause)>>,
    begun: AtomicU64,
}

impl Waits {
    /// Lists a cause for as long as `waiting` is pending.
    pub async fn during<T>(&self, cause: Cause, waiting: impl Future<Output = T>) -> T {
        let number = self.begun.fetch_add(1, Ordering::Relaxed);
        self.under_way.lock().insert(number, (Instant::now(), cause));
        let _unlist = Unlist { waits: self, number };
        waiting.await
    }

    /// The longest wait of each kind, if it has lasted long enough to be worth a word.
    pub fn notable(&self) -> Vec<Wait> {
        let mut waits = Vec::<Wait>::new();
        for (began, cause) in self.under_way.lock().values() {
            if began.elapsed() < NOTABLE_WAIT {
                break;
            }
            let (what, message) = match cause {
                Cause::Memory(bytes) => {
                    let bytes = format_bytes(*bytes as u64);
                    (Awaited::Memory, format!("a task needs {bytes}, which other tasks hold"))
                }
                Cause::Credit(owner) => {
                    (Awaited::Credit, format!("{} has no room for more shards yet", owner.address))
                }
                Cause::Link(peer) => (Awaited::Link, format!("{} does not answer", peer.address)),
            };
            if waits.iter().all(|wait| wait.what != what) {
                waits.push(Wait {
                    seconds: Some(began.elapsed().as_secs_f64()),
                    ..Wait::new(what, message)
                });
            }
        }
        waits
    }
}

struct Unlist<'a> {
    waits: &'a Waits,
    number: u64,
}

impl Drop for Unlist<'_> {
    fn drop(&mut self) {
        self.waits.under_way.lock().remove(&self.number);
    }
}
