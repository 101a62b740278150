//! A bounded log of what a worker has sent to, and received from, each other worker.

use std::collections::VecDeque;
use std::time::Duration;

use dashmap::DashMap;
use overhand_protocol::WorkerId;
use overhand_protocol::overview::MAX_LINKS_OF_WORKER;
use overhand_protocol::peer::TransferLog;

/// The bandwidths that are remembered for each peer. Byte counts are of all time.
const RECENT_TRANSFERS: usize = 256;

#[derive(Default)]
struct PeerLog {
    sent_bytes: u64,
    sent_over: String,
    received_bytes: u64,
    receives: u64,
    /// In bytes a second.
    recent: VecDeque<f32>,
    /// Since the scheduler last heard of it.
    has_changed: bool,
}

/// An entry goes when its peer leaves the cluster.
#[derive(Default)]
pub struct Transfers(DashMap<WorkerId, PeerLog>);

impl Transfers {
    /// `path` is the transport with its lanes.
    pub fn on_sent(&self, to: WorkerId, path: String, bytes: u64) {
        let mut entry = self.0.entry(to).or_default();
        entry.has_changed = true;
        entry.sent_bytes += bytes;
        entry.sent_over = path;
    }

    /// `took` is the time from the receiver's asking or granting to the last byte, if it is known.
    pub fn on_received(&self, from: WorkerId, bytes: u64, took: Option<Duration>) {
        let mut entry = self.0.entry(from).or_default();
        entry.received_bytes += bytes;
        entry.has_changed = true;
        entry.receives += 1;
        if let Some(took) = took {
            entry.recent.truncate(RECENT_TRANSFERS - 1);
            entry.recent.push_front(bytes as f32 / took.as_secs_f32().max(1e-9));
        }
    }

    pub fn forget(&self, peer: WorkerId) {
        self.0.remove(&peer);
    }

    pub fn all(&self) -> Vec<TransferLog> {
        self.0.iter().map(|entry| entry.summary(*entry.key())).collect()
    }

    /// The entries that have changed since the last call, of the peers that the scheduler keeps for worker `own`.
    pub fn take_changed(&self, own: WorkerId) -> Vec<TransferLog> {
        let mut peers = Vec::from_iter(self.0.iter().map(|entry| *entry.key()));
        peers.sort_by_key(|peer| (peer.0.abs_diff(own.0), *peer));
        let mut changed = Vec::new();
        for peer in peers.into_iter().take(MAX_LINKS_OF_WORKER) {
            if let Some(mut entry) = self.0.get_mut(&peer)
                && std::mem::take(&mut entry.has_changed)
            {
                changed.push(entry.summary(peer));
            }
        }
        changed
    }
}

impl PeerLog {
    fn summary(&self, peer: WorkerId) -> TransferLog {
        let mut recent = Vec::from(self.recent.clone());
        recent.sort_by(f32::total_cmp);
        let quartile = |quarter: usize| recent[(recent.len() - 1) * quarter / 4].into();
        TransferLog {
            peer,
            sent_bytes: self.sent_bytes,
            sent_over: self.sent_over.clone(),
            received_bytes: self.received_bytes,
            receives: self.receives,
            quartiles: (!recent.is_empty()).then(|| [1, 2, 3].map(quartile)),
        }
    }
}
