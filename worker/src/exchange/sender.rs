//! The splitter's half of an exchange: sends one piece's shards to their owners, under their credits.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::try_join_all;
use overhand_comm::{Error, Frame};
use overhand_protocol::peer::{self, Origin, Reply, Request, Seal, ShardHeader};
use overhand_protocol::{Failure, PartitionId, Peer, Traffic, WorkerId};
use overhand_table::Parcel;

use super::receiver::Receiver;
use super::sharing::Sharing;
use crate::core::Window;
use crate::links::{Links, PeerLink, RequiredLanes};
use crate::store::SlabPlace;
use crate::waits::{Cause, Waits};

/// A worker's end of one job's exchanges.
pub struct Endpoint {
    pub links: Arc<Links>,
    pub lanes: RequiredLanes,
    pub sharing: Sharing,
    /// It also takes the shards that the worker sends to itself, which need no comm.
    pub receiver: Arc<Receiver>,
    pub waits: Waits,
}

/// Sends one piece to all its owners.
///
/// An owner that cannot be reached is no error. The others still get their shards, and the caller
/// learns of it from [`finish`](Self::finish).
pub struct PieceSender {
    owners: Vec<Destination>,
}

/// What became of a piece.
pub struct Delivery {
    pub traffic: Traffic,
    /// The owners that have not taken everything.
    pub unreachable: Vec<WorkerId>,
}

impl PieceSender {
    /// Takes each owner with the partitions that it is due, in order.
    pub fn new(
        endpoint: &Arc<Endpoint>,
        origin: Origin,
        owners: impl IntoIterator<Item = (Arc<Peer>, Vec<PartitionId>)>,
    ) -> Self {
        let owners = owners.into_iter().map(|(peer, partitions)| Destination {
            endpoint: endpoint.clone(),
            peer,
            origin,
            link: None,
            window: Window::default(),
            rows: partitions.into_iter().map(|partition| (partition, 0)).collect(),
            host_bytes_sent: 0,
            device_bytes_sent: 0,
            is_unreachable: false,
        });
        Self { owners: owners.collect() }
    }

    /// How many owners it was given.
    pub fn owners(&self) -> usize {
        self.owners.len()
    }

    /// Sends one batch's parcels side by side. Their groups are places among the owners, in order.
    pub async fn send(&mut self, batch: u32, parcels: Vec<Parcel<Frame>>) -> Result<(), Failure> {
        self.send_shared(batch, parcels, HashMap::new()).await
    }

    /// The same, where some groups' frames lie in shared memory, at these `places`.
    pub async fn send_shared(
        &mut self,
        batch: u32,
        parcels: Vec<Parcel<Frame>>,
        mut places: HashMap<u32, SlabPlace>,
    ) -> Result<(), Failure> {
        let mut parcels = parcels.into_iter().peekable();
        let mut sends = Vec::new();
        for (group, owner) in (0..).zip(&mut self.owners) {
            if let Some(parcel) = parcels.next_if(|parcel| parcel.group == group) {
                sends.push(owner.send(batch, parcel, places.remove(&group)));
            }
        }
        drop(parcels);
        try_join_all(sends).await.map(drop)
    }

    /// Tells each owner how many rows it was sent, and waits until it has kept them.
    pub async fn finish(mut self) -> Result<Delivery, Failure> {
        try_join_all(self.owners.iter_mut().map(Destination::seal)).await?;
        let mut delivery = Delivery { traffic: Traffic::default(), unreachable: Vec::new() };
        for owner in &self.owners {
            owner.count(&mut delivery.traffic);
            if owner.is_unreachable {
                delivery.unreachable.push(owner.peer.id);
            }
        }
        Ok(delivery)
    }
}

/// A link, with the name of one piece's credit on it. What is left of that goes back with the last holder.
struct CreditedLink {
    link: Arc<PeerLink>,
    credit: u64,
    /// The seal has given it back already.
    is_sealed: AtomicBool,
}

impl Drop for CreditedLink {
    fn drop(&mut self) {
        if !*self.is_sealed.get_mut() {
            let link = self.link.clone();
            let request = Request::ReturnCredit(self.credit);
            overhand_rt::spawn(async move { link.tell(request, Vec::new()).await }).detach();
        }
    }
}

/// One owner, and what has been sent to it.
struct Destination {
    endpoint: Arc<Endpoint>,
    peer: Arc<Peer>,
    origin: Origin,
    /// One link for the whole piece: its seal vouches only for what came before it on that comm.
    link: Option<Arc<CreditedLink>>,
    window: Window,
    /// Each partition that it is due, in order, with the rows sent so far.
    rows: Vec<(PartitionId, u64)>,
    host_bytes_sent: u64,
    device_bytes_sent: u64,
    is_unreachable: bool,
}

impl Destination {
    fn is_local(&self) -> bool {
        self.peer.id == self.endpoint.links.own_id()
    }

    async fn send(
        &mut self,
        batch: u32,
        parcel: Parcel<Frame>,
        place: Option<SlabPlace>,
    ) -> Result<(), Failure> {
        let Parcel { frame, shards, .. } = parcel;
        let mut headers = Vec::with_capacity(shards.len());
        for shard in shards {
            let partition = PartitionId(shard.partition);
            let place = self.rows.partition_point(|(due, _)| *due < partition);
            self.rows[place].1 += u64::from(shard.rows);
            headers.push(ShardHeader { partition, rows: shard.rows, bytes: shard.bytes });
        }
        let parcel = peer::Parcel { origin: self.origin, batch, shards: headers };
        let bytes = frame.len() as u64;
        if self.is_local() {
            let receiver = &self.endpoint.receiver;
            let room = receiver.store().shared().reserve_incoming(bytes);
            let _room = self.endpoint.waits.during(Cause::Credit(self.peer.clone()), room).await;
            receiver.receive(parcel, frame).await;
            return Ok(());
        }
        let Some(link) = self.link().await? else { return Ok(()) };
        let on_device = matches!(frame, Frame::Device(_));
        self.endpoint.lanes.check(link.link.info(), on_device)?;
        if let Some(place) = place {
            let tell =
                |frame| link.link.ask(Request::Share { frame, parcel: parcel.clone() }, Vec::new());
            match self.over_link(place.offer(tell)).await {
                Ok((Reply::Done, _)) => {
                    self.endpoint.links.transfers.on_sent(
                        self.peer.id,
                        link.link.info().path(),
                        bytes,
                    );
                    self.host_bytes_sent += bytes;
                    return Ok(());
                }
                Ok(_) => self.endpoint.sharing.stop(self.peer.id),
                Err(error) => return self.on_comm_failed(error),
            }
        }
        let pushing =
            push(self.endpoint.clone(), link, self.window, self.peer.clone(), parcel, frame);
        // It goes on if the split is cancelled, so that no credit is given back before it is granted.
        let (done, pushed) = futures_channel::oneshot::channel();
        overhand_rt::spawn(async move { _ = done.send(pushing.await) }).detach();
        match pushed.await.unwrap_or(Err(Error::Aborted)) {
            Ok(window) => {
                self.window = window;
                if on_device {
                    self.device_bytes_sent += bytes;
                } else {
                    self.host_bytes_sent += bytes;
                }
            }
            Err(error) => self.on_comm_failed(error)?,
        }
        Ok(())
    }

    async fn seal(&mut self) -> Result<(), Failure> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let seal = Seal { origin: self.origin, rows: std::mem::take(&mut self.rows) };
        if self.is_local() {
            self.is_unreachable = !self.endpoint.receiver.seal(&seal);
        } else if let Some(link) = self.link().await? {
            let sealing = link.link.ask(Request::Seal { credit: link.credit, seal }, Vec::new());
            match self.over_link(sealing).await {
                Ok((reply, _)) => {
                    link.is_sealed.store(true, Ordering::Relaxed);
                    self.is_unreachable = !matches!(reply, Reply::Done);
                }
                Err(error) => self.on_comm_failed(error)?,
            }
        }
        Ok(())
    }

    async fn over_link<T>(&self, waiting: impl Future<Output = T>) -> T {
        self.endpoint.waits.during(Cause::Link(self.peer.clone()), waiting).await
    }

    /// `None` if the owner cannot be reached.
    async fn link(&mut self) -> Result<Option<Arc<CreditedLink>>, Failure> {
        if self.link.is_none() && !self.is_unreachable {
            match self.over_link(self.endpoint.links.get(&self.peer)).await {
                Ok(link) => {
                    self.endpoint.sharing.on_linked(self.peer.id, link.info());
                    let credit = self.endpoint.links.new_number();
                    self.link =
                        Some(Arc::new(CreditedLink { link, credit, is_sealed: false.into() }));
                }
                Err(error) => self.on_comm_failed(error)?,
            }
        }
        Ok(self.link.clone().filter(|_| !self.is_unreachable))
    }

    /// Fails only for an error that another try would give again.
    fn on_comm_failed(&mut self, error: Error) -> Result<(), Failure> {
        let what = format!("shards cannot be sent to {}", self.peer.address);
        if matches!(error, Error::Refused(_) | Error::Config(_) | Error::TooLarge(_)) {
            return Err(Failure::from(error).context(what));
        }
        tracing::info!(job = %self.origin.job, "{what}: {error}");
        self.is_unreachable = true;
        Ok(())
    }

    fn count(&self, traffic: &mut Traffic) {
        let Some(link) = &self.link else { return };
        for (on_device, bytes) in [(false, self.host_bytes_sent), (true, self.device_bytes_sent)] {
            if bytes > 0 {
                traffic.count_frames(link.link.info(), on_device, bytes);
            }
        }
    }
}

/// Sends a frame within the `window`, or else waits for the owner's credit. Gives what is left of the window.
async fn push(
    endpoint: Arc<Endpoint>,
    credited: Arc<CreditedLink>,
    mut window: Window,
    to: Arc<Peer>,
    parcel: peer::Parcel,
    frame: Frame,
) -> Result<Window, Error> {
    let CreditedLink { ref link, credit, .. } = *credited;
    let bytes = frame.len() as u64;
    let path = link.info().path_of(matches!(frame, Frame::Device(_)));
    if !window.spend(bytes) {
        let asking = link.ask(Request::Reserve { credit, bytes }, Vec::new());
        let (Reply::Credit { ahead }, _) =
            endpoint.waits.during(Cause::Credit(to.clone()), asking).await?
        else {
            return Err(Error::PeerLost("it gave no credit".to_owned()));
        };
        window = Window { bytes: ahead };
    }
    let telling = link.tell(Request::Push { credit, parcel }, vec![frame]);
    endpoint.waits.during(Cause::Link(to.clone()), telling).await?;
    endpoint.links.transfers.on_sent(to.id, path, bytes);
    Ok(window)
}
