//! The receiving half of an exchange: streams a partition's shards, in input order, to its part or
//! to a user's function.

use std::sync::Arc;

use overhand_protocol::worker::{ExchangeStep, Outcome};
use overhand_protocol::{Failure, code};
use overhand_table::{Counts, PartReceipt, PartWriter, Sink, TablePlan};

use crate::job::table_failure;
use crate::node::{Cancellation, Node, Started};
use crate::store::Stored;

/// A partition's shards, which its owner has found complete.
pub struct Partition {
    pub plan: Arc<TablePlan>,
    pub index: u32,
    /// One list for each side.
    shards: [Vec<Stored>; 2],
}

impl Partition {
    /// Gives the partition's share of the result, freeing each shard as it goes.
    pub fn drain(
        self,
        cancellation: &Cancellation,
        sink: Sink<'_>,
    ) -> overhand_table::Result<Counts> {
        let load = |shard: Stored| shard.load().map_err(overhand_table::Error::internal);
        let [mut left, mut right] = self.shards.map(|shards| shards.into_iter().map(load));
        self.plan.assemble([&mut left, &mut right], &mut cancellation.checking(sink))
    }
}

pub async fn run(node: &Arc<Node>, started: Started) -> Result<Outcome, Failure> {
    let Some(ExchangeStep::Assemble { exchange, partition: index, pieces, epoch }) =
        started.run.exchange
    else {
        return Err(Failure::new(code::INTERNAL, "an assemble has no partition"));
    };
    let taken = started.job.inboxes.lock().entry(exchange).or_default().take(index, pieces, epoch);
    let mut partition = Partition { plan: started.job.plan()?, index, shards: Default::default() };
    for (piece, shard) in taken.map_err(|what| Failure::new(code::INTERNAL, what))? {
        partition.shards[partition.plan.side_of(piece)].push(shard);
    }
    let Some(output) = partition.plan.output().cloned() else {
        let caller = node.clone();
        return node.site.compute.run(move || caller.call(&started, Some(partition))).await;
    };
    let (attempt, cancellation) = (started.run.id.0, started.cancellation.clone());
    let encode = move || {
        let mut writer = PartWriter::create(&output, index, attempt)?;
        let counts = partition.drain(&cancellation, &mut |batch| writer.write(batch))?;
        Ok((counts, writer.finish()?))
    };
    let (counts, sync) = node.site.compute.run(move || encode().map_err(table_failure)).await?;
    let rows = overhand_rt::unblock(sync).await.map_err(table_failure)?;
    node.conclude(&started, overhand_comm::encode(&PartReceipt { attempt, rows, counts })?)
}
