//! A bounded log of what a worker has sent to, and received from, each other worker.

use std::collections::VecDeque;
use std::time::Duration;

use dashmap::DashMap;
use overhand_protocol::WorkerId;
use overhand_protocol::peer::TransferLog;

/// The bandwidths that are remembered for each peer. Byte counts are of all time.
const RECENT_TRANSFERS: usize = 256;

#[derive(Default)]
struct Entry {
    sent_bytes: u64,
    sent_over: String,
    received_bytes: u64,
    receives: u64,
    /// In bytes a second.
    recent: VecDeque<f32>,
    /// The scheduler has heard of all this.
    told: bool,
}

/// An entry goes when its peer leaves the cluster.
#[derive(Default)]
pub struct Transfers(DashMap<WorkerId, Entry>);

impl Transfers {
    /// `path` is the transport with its lanes.
    pub fn sent(&self, to: WorkerId, path: String, bytes: u64) {
        let mut entry = self.0.entry(to).or_default();
        entry.told = false;
        entry.sent_bytes += bytes;
        entry.sent_over = path;
    }

    /// `took` is the time from the receiver's asking or granting to the last byte, if it is known.
    pub fn received(&self, from: WorkerId, bytes: u64, took: Option<Duration>) {
        let mut entry = self.0.entry(from).or_default();
        entry.received_bytes += bytes;
        entry.told = false;
        entry.receives += 1;
        if let Some(took) = took {
            entry.recent.truncate(RECENT_TRANSFERS - 1);
            entry.recent.push_front(bytes as f32 / took.as_secs_f32().max(1e-9));
        }
    }

    pub fn forget(&self, peer: WorkerId) {
        self.0.remove(&peer);
    }

    /// With `only_news`, the entries that have changed since the last such call.
    pub fn log(&self, only_news: bool) -> Vec<TransferLog> {
        let log = self.0.iter_mut().filter(|entry| !(only_news && entry.told)).map(|mut entry| {
            entry.told |= only_news;
            let mut recent = Vec::from(entry.recent.clone());
            recent.sort_by(f32::total_cmp);
            let quartiles = (!recent.is_empty())
                .then(|| [1, 2, 3].map(|quarter| recent[(recent.len() - 1) * quarter / 4].into()));
            let Entry { sent_bytes, received_bytes, receives, .. } = *entry;
            TransferLog {
                peer: *entry.key(),
                sent_bytes,
                sent_over: entry.sent_over.clone(),
                received_bytes,
                receives,
                quartiles,
            }
        });
        log.collect()
    }
}
