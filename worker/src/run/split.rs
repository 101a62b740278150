//! The step that reads a piece, cuts it into shards and sends them to their owners. If the worker has
//! kept the piece's shards, it sends those and reads nothing.
//!
//! One batch is sent while the next is computed. A split that waits for credit holds no thread.

use std::sync::Arc;

use futures_lite::future;
use overhand_comm::Frame;
use overhand_protocol::peer::Origin;
use overhand_protocol::worker::{KeptCopy, Owners, OwnersSource, SplitStep};
use overhand_protocol::{Failure, PartitionId, Traffic, code};
use overhand_table::{Columns, Engine, Piece};

use super::context::{Context, Output};
use super::cutter::{BatchCutter, Source};
use super::held_table::HeldTable;
use super::workspace::ReaderMemory;
use crate::errors::table_failure;
use crate::exchange::{Delivery, PieceCopy, PieceSender};
use crate::store::Stored;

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
    let gpu = compute.accelerator.gpu().filter(|_| plan.engine == Engine::Gpu).cloned();
    let side = plan.side_of(step.piece.0);
    let held = plan.cut_on_gpu(side, &piece).map_err(table_failure)?.zip(gpu.clone());
    // A GPU cuts its table again sooner than a copy would be written.
    let mut copy = PieceCopy::new(job.kept.clone(), step.keep && held.is_none());
    let owners = owners.peers.iter().map(|peer| peer.id).collect();
    let cutters_job = job.clone();
    let reader = reader.with_pieces(vec![(side, vec![piece.clone()])], Columns::All).await?;
    let open = move || {
        let input = inputs.first();
        let load = || input.map(Stored::load).transpose();
        let source = match held {
            Some(((shape, key_columns), gpu)) => {
                let columns = match input.and_then(|input| input.split_off_device().1) {
                    Some(buffer) => Frame::Device(buffer),
                    None => load()?.unwrap_or_default().into(),
                };
                Source::Held {
                    table: HeldTable::new(shape, columns)?,
                    key_columns,
                    next_row: 0,
                    gpu,
                }
            }
            None => {
                let splitter = plan.split_for_parts(reader, step.piece.0, &piece, load()?);
                Source::Read(Box::new(splitter.map_err(table_failure)?), gpu)
            }
        };
        let traffic = Traffic::default();
        Ok(BatchCutter { source, destinations, owners, job: cutters_job, rows, traffic })
    };
    let cut = |mut cutter: BatchCutter| compute.threads.run(move || Ok((cutter.next()?, cutter)));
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
    drop(cutter.source);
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
