//! A worker's comms with other workers, and the log of what they have carried.

mod lanes;
mod transfers;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::{DashMap, DashSet};
use overhand_comm::{Connection, Error};
use overhand_net::{Duplex, Link, Pool, Registry};
use overhand_protocol::peer::{Reply, Request};
use overhand_protocol::{Peer, WorkerId};
use overhand_rt::{CancelOnDrop, CancelToken};

pub use self::lanes::RequiredLanes;
use self::transfers::Transfers;
use crate::limits::IDLE_LINK;

/// The asking end of a comm between workers.
pub type PeerLink = Link<Request, Reply>;
/// Its answering end.
pub type PeerComm = Duplex<Request, Reply>;

/// One worker's links to its peers. Two workers share one comm, which the first to need it dials.
///
/// A peer that was stopped or cut off can look alive for a long time. So once the scheduler says that
/// it has gone, all comms with it are ended from here, whichever side dialled them.
pub struct Links {
    own: Peer,
    pool: Pool<Request, Reply>,
    /// The comms that the pool has dialled, on their way to being served.
    dialled: async_channel::Receiver<PeerComm>,
    /// Workers that have left. Runs that began before then may still name them.
    gone: DashSet<WorkerId>,
    /// The comms that are being served, by peer and by the comm's number.
    served: DashMap<(WorkerId, u64), CancelOnDrop>,
    numbers: AtomicU64,
    pub transfers: Transfers,
}

impl Links {
    pub fn new(own: Peer, own_name: Arc<str>, registry: &Registry) -> Self {
        let (to_serve, dialled) = async_channel::unbounded();
        let from = own.clone();
        let pool = Pool::new(registry.clone(), registry.comm_timeout())
            .of_worker(own_name)
            .sharing(move |connection, fallback| {
                Box::pin(greet(connection, from.clone(), fallback, to_serve.clone()))
            });
        Self {
            own,
            pool,
            dialled,
            gone: DashSet::new(),
            served: DashMap::new(),
            numbers: AtomicU64::new(0),
            transfers: Transfers::default(),
        }
    }

    pub fn own_id(&self) -> WorkerId {
        self.own.id
    }

    /// A name for a comm or a credit, which no other has.
    pub fn new_number(&self) -> u64 {
        self.numbers.fetch_add(1, Ordering::Relaxed)
    }

    pub fn is_gone(&self, worker: WorkerId) -> bool {
        self.gone.contains(&worker) || !worker.shares_scheduler_with(self.own.id)
    }

    pub async fn get(&self, peer: &Peer) -> Result<Arc<PeerLink>, Error> {
        if self.is_gone(peer.id) {
            return Err(Error::PeerLost("it has left the cluster".to_owned()));
        }
        self.pool.get(&peer.address).await
    }

    /// The caller must serve the comm, or its link gets no replies.
    pub async fn next_dialled(&self) -> Option<PeerComm> {
        self.dialled.recv().await.ok()
    }

    /// Answers the greeting of a peer that has dialled, and uses its comm from now on if that suits.
    pub async fn adopt(
        &self,
        peer: &Peer,
        fallback: Option<String>,
        comm: &mut PeerComm,
    ) -> Result<(), Error> {
        let mut info = comm.info().clone();
        info.peer = peer.address.clone();
        info.fallback = fallback.or(info.fallback);
        // A comm that this worker has dialled has its link already.
        let Some(link) = comm.link(info) else { return Ok(()) };
        link.tell(Request::Hello { from: self.own.clone(), fallback: None }, Vec::new()).await?;
        // Each worker chooses how it is reached, so one that wants TLS gets nothing over a plain socket.
        if peer.address.scheme == self.own.address.scheme {
            self.pool.adopt(&peer.address, link, self.own.id > peer.id);
        }
        Ok(())
    }

    pub fn release_idle(&self) {
        self.pool.release_idle(IDLE_LINK);
    }

    /// Has `stop` cancelled when the peer at the other end of this comm has gone.
    pub fn watch_served(&self, peer: WorkerId, comm: u64, stop: &CancelToken) {
        self.served.insert((peer, comm), stop.cancel_on_drop());
    }

    pub fn forget_served(&self, peer: WorkerId, comm: u64) {
        self.served.remove(&(peer, comm));
    }

    pub fn on_peer_gone(&self, peer: &Peer) {
        self.gone.insert(peer.id);
        self.transfers.forget(peer.id);
        self.pool.evict(&peer.address);
        self.served.retain(|(other, _), _| *other != peer.id);
    }

    /// Ends every comm, and those that are still being dialled.
    pub fn end_all(&self) {
        self.dialled.close();
        while self.dialled.try_recv().is_ok() {}
        self.served.clear();
    }
}

async fn greet(
    connection: Connection,
    from: Peer,
    fallback: Option<String>,
    to_serve: async_channel::Sender<PeerComm>,
) -> Result<PeerLink, Error> {
    let mut info = connection.info().clone();
    info.fallback = fallback.or(info.fallback);
    let hello = Request::Hello { from, fallback: info.fallback.clone() };
    let mut comm = PeerComm::new(connection);
    let link = comm.link(info).ok_or(Error::Aborted)?;
    link.tell(hello, Vec::new()).await?;
    to_serve.try_send(comm).map_err(|_| Error::Aborted)?;
    Ok(link)
}
