//! The sending half of an exchange: reads a piece, partitions it and pushes the shards.
//!
//! One batch is sent while the next is computed. A split that waits for credit holds no thread.

use std::sync::Arc;

use futures_lite::future;
use futures_util::future::try_join_all;
use overhand_comm::Error;
use overhand_protocol::peer::{self, Origin, Reply, Request, Seal};
use overhand_protocol::worker::{ExchangeStep, Outcome, Owners};
use overhand_protocol::{Failure, Peer, Traffic, code};
use overhand_table::{Parcel, Splitter};

use crate::job::{Job, table_failure};
use crate::node::{Node, PeerLink, Started};
use crate::store::Stored;

/// One owner, and what has been sent to it.
struct Destination {
    node: Arc<Node>,
    job: Arc<Job>,
    peer: Arc<Peer>,
    origin: Origin,
    /// One link for the whole piece: its seal vouches only for what came before it on that comm.
    link: Option<Arc<PeerLink>>,
    /// Each partition that it is due, in order, with the rows sent so far.
    rows: Vec<(u32, u64)>,
    bytes_sent: u64,
    unreachable: bool,
}

pub async fn run(
    node: &Arc<Node>,
    started: Started,
    owners: Option<Arc<Owners>>,
) -> Result<Outcome, Failure> {
    let Started { run, job, inputs, .. } = started;
    let plan = job.plan()?;
    let partitions = plan.partitions() as usize;
    let owners = owners
        .filter(|owners| owners.owner.len() == partitions && owners.since.len() == partitions);
    let (Some(ExchangeStep::Split { exchange, piece, delivered, again }), Some(owners)) =
        (run.exchange, owners)
    else {
        return Err(Failure::new(
            code::BAD_GRAPH,
            "a split's exchange does not fit the job's plan",
        ));
    };
    let origin = Origin { job: job.id, exchange, piece, epoch: owners.epoch };
    let destination = |peer: &Arc<Peer>| {
        let (node, job, peer) = (node.clone(), job.clone(), peer.clone());
        Destination {
            node,
            job,
            peer,
            origin,
            link: None,
            rows: Vec::new(),
            bytes_sent: 0,
            unreachable: false,
        }
    };
    let mut destinations = Vec::from_iter(owners.peers.iter().map(destination));
    let due = owners
        .owner
        .iter()
        .zip(&owners.since)
        .map(|(owner, since)| if *since > delivered { *owner } else { u32::MAX });
    let destination_of: Arc<[u32]> = due.collect();
    for (partition, index) in (0..).zip(&*destination_of) {
        destinations
            .get_mut(*index as usize)
            .into_iter()
            .for_each(|to| to.rows.push((partition, 0)));
    }

    let open = move || {
        let bounds = inputs.first().map(Stored::load).transpose()?;
        plan.split(piece, &overhand_comm::decode(&run.args)?, bounds).map_err(table_failure)
    };
    // The splitter goes to a compute thread for each batch, and comes back with its parcels.
    let cut = |mut cutter: Splitter| {
        let destination_of = destination_of.clone();
        node.site
            .compute
            .run(move || Ok((cutter.next_parcels(&destination_of).map_err(table_failure)?, cutter)))
    };
    let (mut next, mut batch) = (cut(node.site.compute.run(open).await?).await?, 0);
    while let (Some(parcels), cutter) = next {
        let mut parcels = parcels.into_iter().peekable();
        let sends = (0..).zip(&mut destinations).filter_map(|(index, to)| {
            parcels.next_if(|parcel| parcel.group == index).map(|parcel| to.send(batch, parcel))
        });
        let sends = try_join_all(Vec::from_iter(sends));
        drop(parcels);
        (next, _) = future::try_zip(cut(cutter), sends).await?;
        batch += 1;
    }
    try_join_all(destinations.iter_mut().filter(|to| !to.rows.is_empty()).map(Destination::seal))
        .await?;

    let mut traffic = Traffic::default();
    for to in &destinations {
        to.link
            .iter()
            .filter(|_| to.bytes_sent > 0)
            .for_each(|link| traffic.count(link.info(), to.bytes_sent));
    }
    traffic.bytes_resent = if again { traffic.bytes_sent } else { 0 };

    let unreachable = destinations.iter().filter(|to| to.unreachable).map(|to| to.peer.id);
    Ok(Outcome::Sent(Box::new(traffic), unreachable.collect()))
}

impl Destination {
    fn is_local(&self) -> bool {
        self.peer.id == self.node.id
    }

    async fn send(
        &mut self,
        batch: u32,
        Parcel { frame, shards, .. }: Parcel,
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
            let _ = done.send(push.await.inspect(|()| node.transfers.sent(to, link.info(), bytes)));
        })
        .detach();
        match pushed.await.unwrap_or(Err(Error::Aborted)) {
            Ok(()) => self.bytes_sent += bytes,
            Err(error) => self.give_up(error)?,
        }
        Ok(())
    }

    async fn seal(&mut self) -> Result<(), Failure> {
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
                Ok(link) => self.job.check_lanes(self.link.insert(link).info())?,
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
