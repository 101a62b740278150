//! The step that turns a partition's shards, in input order, into its share of the result.

use std::sync::Arc;

use overhand_protocol::Failure;
use overhand_protocol::worker::AssembleStep;
use overhand_rt::CancelToken;
use overhand_table::{Block, Counts, OutputPlan, PartReceipt, PartWriter, Sink, TablePlan};

use super::context::{Context, Output, check_cancelled, until_cancelled};
use super::scratch::TaskScratch;
use crate::errors::table_failure;

/// A partition's shards, which its owner has found complete, with the memory to work on them.
pub struct Partition {
    pub plan: Arc<TablePlan>,
    pub number: u32,
    /// One list for each side.
    sides: [Vec<Block>; 2],
    scratch: TaskScratch,
}

impl Partition {
    /// Takes the shards from the exchange, and waits for the memory.
    pub async fn take(context: &Context, step: AssembleStep) -> Result<Self, Failure> {
        let shards = context.job.endpoint.receiver.take(step).await?;
        let plan = context.job.plan()?.clone();
        let mut sides: [Vec<Block>; 2] = Default::default();
        for named in shards {
            let bytes = named.shard.len();
            let block = Block { rows: named.rows, bytes, load: named.shard.into_loader() };
            sides[plan.side_of(named.piece.0)].push(block);
        }
        let (needed, wanted) = plan.assembling_bytes(&sides);
        let scratch = TaskScratch::reserve(context, needed, wanted).await;
        Ok(Self { plan, number: step.partition.0, sides, scratch })
    }

    /// Gives the rows of the result to a sink, and frees each shard as it goes. It works once, and
    /// the memory stays reserved for what the sink holds.
    pub fn drain(
        &mut self,
        cancel: &CancelToken,
        sink: Sink<'_>,
    ) -> overhand_table::Result<Counts> {
        let sides = std::mem::take(&mut self.sides);
        self.plan.assemble(sides, &self.scratch, &mut until_cancelled(cancel, sink))
    }
}

/// Writes a partition's part.
pub async fn assemble(
    context: Context,
    step: AssembleStep,
    output: OutputPlan,
) -> Result<Output, Failure> {
    let mut partition = Partition::take(&context, step).await?;
    let attempt = context.run.id.0;
    let cancel = context.cancel.clone();
    let mut encode = move || {
        check_cancelled(&cancel)?;
        let mut writer = PartWriter::create(&output, partition.number, attempt)?;
        let counts = partition.drain(&cancel, &mut |batch| writer.write(batch))?;
        Ok((counts, writer.finish()?))
    };
    let (counts, sync) =
        context.compute.threads.run(move || encode().map_err(table_failure)).await?;
    // Waiting for the disk holds no compute thread.
    let rows = overhand_rt::unblock(sync).await.map_err(table_failure)?;
    context.output(overhand_comm::encode(&PartReceipt { attempt, rows, counts })?)
}
