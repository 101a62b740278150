//! A worker's comms with other workers, and the log of what they have carried.

mod lanes;
mod transfers;

use std::sync::Arc;

use dashmap::{DashMap, DashSet};
use overhand_comm::Error;
use overhand_net::{Link, Pool, Registry};
use overhand_protocol::peer::{Reply, Request};
use overhand_protocol::{Peer, WorkerId};
use overhand_rt::{CancelOnDrop, CancelToken};

pub use self::lanes::RequiredLanes;
use self::transfers::Transfers;

pub type PeerLink = Link<Request, Reply>;

/// One worker's links to its peers, dialled on first use.
///
/// A peer that was stopped or cut off can look alive for a long time. So once the scheduler says that
/// it has gone, all comms with it are ended from here, whichever side dialled them.
pub struct Links {
    own_id: WorkerId,
    pool: Pool<Request, Reply>,
    /// Workers that have left. Runs that began before then may still name them.
    gone: DashSet<WorkerId>,
    /// The comms that peers send shards on, by peer and by the comm's number.
    accepted: DashMap<(WorkerId, u64), CancelOnDrop>,
    pub transfers: Transfers,
}

impl Links {
    pub fn new(own_id: WorkerId, own_name: Arc<str>, registry: &Registry) -> Self {
        Self {
            own_id,
            pool: Pool::new(registry.clone(), registry.comm_timeout()).of_worker(own_name),
            gone: DashSet::new(),
            accepted: DashMap::new(),
            transfers: Transfers::default(),
        }
    }

    pub fn own_id(&self) -> WorkerId {
        self.own_id
    }

    pub fn is_gone(&self, worker: WorkerId) -> bool {
        self.gone.contains(&worker) || !worker.shares_scheduler_with(self.own_id)
    }

    pub async fn get(&self, peer: &Peer) -> Result<Arc<PeerLink>, Error> {
        if self.is_gone(peer.id) {
            return Err(Error::PeerLost("it has left the cluster".to_owned()));
        }
        self.pool.get(&peer.address).await
    }

    /// Has `stop` cancelled when the peer that dialled this comm has gone.
    pub fn watch_accepted(&self, peer: WorkerId, comm: u64, stop: &CancelToken) {
        self.accepted.insert((peer, comm), stop.cancel_on_drop());
    }

    pub fn forget_accepted(&self, peer: WorkerId, comm: u64) {
        self.accepted.remove(&(peer, comm));
    }

    pub fn on_peer_gone(&self, peer: &Peer) {
        self.gone.insert(peer.id);
        self.transfers.forget(peer.id);
        self.pool.evict(&peer.address);
        self.accepted.retain(|(sender, _), _| *sender != peer.id);
    }

    pub fn end_accepted(&self) {
        self.accepted.clear();
    }
}
