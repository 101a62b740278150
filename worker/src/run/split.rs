//! The step that reads a piece, cuts it into shards and sends them to their owners. If the worker has
//! kept the piece's shards, it sends those and reads nothing.
//!
//! One batch is sent while the next is computed. A split that waits for credit holds no thread.

use std::collections::HashMap;
use std::sync::Arc;

use futures_lite::future;
use overhand_comm::Frame;
use overhand_gpu::Gpu;
use overhand_protocol::peer::Origin;
use overhand_protocol::worker::{KeptCopy, Owners, OwnersSource, SplitStep};
use overhand_protocol::{Failure, PartitionId, Traffic, WorkerId, code};
use overhand_table::{Columns, Engine, Parcel, Piece, Splitter};

use super::context::{Context, Output, RowCounts};
use super::workspace::ReaderMemory;
use crate::errors::table_failure;
use crate::exchange::{Delivery, PieceCopy, PieceSender};
use crate::jobs::Job;
use crate::store::{SlabPlace, Stored};

/// Goes to a compute thread for each batch, and comes back with its parcels.
struct BatchCutter {
    splitter: Splitter,
    /// For each partition, the place of its owner.
    destinations: Vec<u32>,
    /// By their places.
    owners: Vec<WorkerId>,
    job: Arc<Job>,
    rows: Arc<RowCounts>,
    gpu: Option<Arc<Gpu>>,
    /// Counts the batches by the engine that cut them.
    traffic: Traffic,
}

/// A batch's parcels, and the places of those that lie in shared memory, by their groups.
type CutBatch = (Vec<Parcel<Frame>>, HashMap<u32, SlabPlace>);

impl BatchCutter {
    fn next(&mut self) -> overhand_table::Result<Option<CutBatch>> {
        let start = self.splitter.position();
        let Some(rows) = self.splitter.next_rows()? else { return Ok(None) };
        self.rows.add_read((self.splitter.position() - start) as usize);
        if let Some(gpu) = &self.gpu {
            match gpu.split(&rows, &self.destinations) {
                Ok(parcels) => {
                    self.traffic.gpu_batches += 1;
                    let frames = parcels.into_iter().map(|parcel| parcel.map(Frame::Device));
                    return Ok(Some((frames.collect(), HashMap::new())));
                }
                Err(reason) => *self.traffic.cpu_batches.entry(reason.0).or_default() += 1,
            }
        }
        let (sharing, slabs) = (&self.job.endpoint.sharing, self.job.store.shared().slabs());
        let mut places = HashMap::new();
        let parcels = rows.scatter_with(&self.destinations, true, &mut |group, len| {
            let (buffer, place) =
                sharing.allocate(slabs, self.job.id, *self.owners.get(group as usize)?, len)?;
            places.insert(group, place);
            Some(buffer)
        })?;
        Ok(Some((parcels.into_iter().map(|parcel| parcel.map(Frame::Host)).collect(), places)))
    }
}

pub async fn split(
    context: Context,
    piece: Piece,
    step: SplitStep,
    owners: OwnersSource,
) -> Result<Output, Failure> {
    let job = context.job.clone();
    // The scheduler sends newer owners, or these themselves, before it sends the split again.
    let Some(owners) = job.owners.get(step.exchange, owners).await else {
        return Ok(Output::Revoked);
    };
    let (reader, bytes) = ReaderMemory::new(&job, job.plan()?, std::slice::from_ref(&piece));
    let _memory = job.reserve_working(bytes + context.loading_bytes() as usize).await;
    reader.outcome(send_piece(context, piece, step, &owners, reader.clone()).await)
}

async fn send_piece(
    context: Context,
    piece: Piece,
    step: SplitStep,
    owners: &Owners,
    reader: Arc<ReaderMemory>,
) -> Result<Output, Failure> {
    let Context { job, inputs, compute, rows, .. } = context;
    let plan = job.plan()?.clone();
    let destinations = Vec::from_iter(owners.destinations(step.delivered));
    if destinations.len() != plan.bins() as usize || owners.owner.len() != owners.since.len() {
        return Err(Failure::new(
            code::BAD_GRAPH,
            "a split's exchange does not fit the job's plan",
        ));
    }
    let mut due = vec![Vec::new(); owners.peers.len()];
    for (partition, owner) in (0..).map(PartitionId).zip(&destinations) {
        if let Some(partitions) = due.get_mut(*owner as usize) {
            partitions.push(partition);
        }
    }
    let origin =
        Origin { job: job.id, exchange: step.exchange, piece: step.piece, epoch: owners.epoch };
    let new_sender =
        || PieceSender::new(&job.endpoint, origin, owners.peers.iter().cloned().zip(due.clone()));

    if step.is_repeat {
        let mut sender = new_sender();
        if job.kept.replay(origin, &destinations, &mut sender).await? {
            return Ok(sent(step, sender.finish().await?, KeptCopy::Replayed));
        }
    }

    let mut sender = new_sender();
    let mut copy = PieceCopy::new(job.kept.clone(), step.keep);
    let gpu = compute.accelerator.gpu().filter(|_| plan.engine == Engine::Gpu).cloned();
    let owners = owners.peers.iter().map(|peer| peer.id).collect();
    let cutters_job = job.clone();
    let side = plan.side_of(step.piece.0);
    let reader = reader.with_pieces(vec![(side, vec![piece.clone()])], Columns::All).await?;
    let open = move || {
        let input = inputs.first().map(Stored::load).transpose()?;
        let splitter =
            plan.split_for_parts(reader, step.piece.0, &piece, input).map_err(table_failure)?;
        Ok(BatchCutter {
            splitter,
            destinations,
            owners,
            job: cutters_job,
            rows,
            gpu,
            traffic: Traffic::default(),
        })
    };
    let cut = |mut cutter: BatchCutter| {
        compute.threads.run(move || Ok((cutter.next().map_err(table_failure)?, cutter)))
    };
    let (mut next, mut cutter) = cut(compute.threads.run(open).await?).await?;
    let mut batch = 0;
    while let Some((parcels, places)) = next {
        let copying = copy.add(&parcels);
        let sending =
            async { future::zip(sender.send_shared(batch, parcels, places), copying).await.0 };
        ((next, cutter), ()) = future::try_zip(cut(cutter), sending).await?;
        batch += 1;
    }
    // The reader's memory need not wait for the owners.
    drop(cutter.splitter);
    let mut delivery = sender.finish().await?;
    delivery.traffic.add(cutter.traffic);
    let copy = if copy.finish(origin).await { KeptCopy::Made } else { KeptCopy::None };
    Ok(sent(step, delivery, copy))
}

fn sent(
    step: SplitStep,
    Delivery { mut traffic, unreachable }: Delivery,
    copy: KeptCopy,
) -> Output {
    if step.is_repeat {
        traffic.bytes_resent = traffic.bytes_sent;
    }
    Output::Sent { traffic: Box::new(traffic), unreachable, copy }
}
