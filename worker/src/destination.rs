//! Sends one piece's shards to one owner, under its credits.

use std::sync::Arc;

use overhand_comm::{Error, Frame};
use overhand_protocol::peer::{self, Origin, Reply, Request, Seal};
use overhand_protocol::{Failure, Peer, Traffic, WorkerId};
use overhand_table::Parcel;

use crate::job::Job;
use crate::node::{Node, PeerLink};

/// One owner, and what has been sent to it.
pub struct Destination {
    node: Arc<Node>,
    job: Arc<Job>,
    peer: Arc<Peer>,
    origin: Origin,
    /// One link for the whole piece: its seal vouches only for what came before it on that comm.
    link: Option<Arc<PeerLink>>,
    /// Each partition that it is due, in order, with the rows sent so far.
    rows: Vec<(u32, u64)>,
    host_bytes_sent: u64,
    device_bytes_sent: u64,
    unreachable: bool,
}

impl Destination {
    /// `partitions` are in order.
    pub fn new(
        node: &Arc<Node>,
        job: &Arc<Job>,
        peer: &Arc<Peer>,
        origin: Origin,
        partitions: Vec<u32>,
    ) -> Self {
        let (node, job, peer) = (node.clone(), job.clone(), peer.clone());
        let rows = partitions.into_iter().map(|partition| (partition, 0)).collect();
        Self {
            node,
            job,
            peer,
            origin,
            link: None,
            rows,
            host_bytes_sent: 0,
            device_bytes_sent: 0,
            unreachable: false,
        }
    }

    /// The owner, if it has not taken everything.
    pub fn unreachable(&self) -> Option<WorkerId> {
        self.unreachable.then_some(self.peer.id)
    }

    pub fn count(&self, traffic: &mut Traffic) {
        let Some(link) = &self.link else { return };
        for (on_device, bytes) in [(false, self.host_bytes_sent), (true, self.device_bytes_sent)] {
            if bytes > 0 {
                traffic.count_frames(link.info(), on_device, bytes);
            }
        }
    }

    fn is_local(&self) -> bool {
        self.peer.id == self.node.id
    }

    pub async fn send(
        &mut self,
        batch: u32,
        Parcel { frame, shards, .. }: Parcel<Frame>,
    ) -> Result<(), Failure> {
        for shard in &shards {
            let place = self.rows.partition_point(|(partition, _)| *partition < shard.partition);
            self.rows[place].1 += u64::from(shard.rows);
        }
        let shards =
            shards.iter().map(|shard| (shard.partition, shard.rows, shard.bytes)).collect();
        let (parcel, bytes) =
            (peer::Parcel { origin: self.origin, batch, shards }, frame.len() as u64);
        if self.is_local() {
            let _credit = self.node.site.credits.reserve(bytes).await;
            self.job.receive(&self.node, parcel, frame).await;
            return Ok(());
        }
        let Some(link) = self.link().await? else { return Ok(()) };
        let on_device = matches!(frame, Frame::Device(_));
        self.job.check_lanes(link.info(), on_device)?;
        let (node, from, to) = (self.node.clone(), self.node.id, self.peer.id);
        let (done, pushed) = futures_channel::oneshot::channel();
        // It goes on if the split is cancelled, because only a push gives the credit back.
        overhand_rt::spawn(async move {
            let push = async {
                match link.ask(Request::Reserve { from, bytes }, Vec::new()).await? {
                    (Reply::Credit(credit), _) => {
                        link.tell(Request::Push(credit, parcel), vec![frame]).await
                    }
                    _ => Err(Error::PeerLost("it gave no credit".to_owned())),
                }
            };
            let _ = done.send(
                push.await
                    .inspect(|()| node.transfers.sent(to, link.info().path_of(on_device), bytes)),
            );
        })
        .detach();
        match pushed.await.unwrap_or(Err(Error::Aborted)) {
            Ok(()) if on_device => self.device_bytes_sent += bytes,
            Ok(()) => self.host_bytes_sent += bytes,
            Err(error) => self.give_up(error)?,
        }
        Ok(())
    }

    pub async fn seal(&mut self) -> Result<(), Failure> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let seal = Seal { origin: self.origin, rows: std::mem::take(&mut self.rows) };
        if self.is_local() {
            self.unreachable = !self.job.seal(&seal);
        } else if let Some(link) = self.link().await? {
            match link.ask(Request::Seal(seal), Vec::new()).await {
                Ok((reply, _)) => self.unreachable = !matches!(reply, Reply::Done),
                Err(error) => self.give_up(error)?,
            }
        }
        Ok(())
    }

    async fn link(&mut self) -> Result<Option<Arc<PeerLink>>, Failure> {
        if self.link.is_none() && !self.unreachable {
            match self.node.link(&self.peer).await {
                Ok(link) => self.link = Some(link),
                Err(error) => self.give_up(error)?,
            }
        }
        Ok(self.link.clone().filter(|_| !self.unreachable))
    }

    /// The other owners still get their shards, and the scheduler decides what becomes of this one.
    fn give_up(&mut self, error: Error) -> Result<(), Failure> {
        let what = format!("shards cannot be sent to {}: {error}", self.peer.address);
        if matches!(error, Error::Refused(_) | Error::Config(_) | Error::TooLarge(_)) {
            return Err(Failure::new(&Failure::from(error).code, what));
        }
        tracing::info!("{what}");
        self.unreachable = true;
        Ok(())
    }
}
