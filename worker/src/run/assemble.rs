//! The step that turns the shards of a partition or a bin, in input order, into its share of the result.

use std::sync::Arc;

use bytes::Bytes;
use overhand_buffer::{DeviceBuffer, Frame};
use overhand_gpu::Gpu;
use overhand_protocol::Failure;
use overhand_protocol::worker::AssembleStep;
use overhand_rt::CancelToken;
use overhand_table::{Block, Counts, Shape, Sink, TablePlan};

use super::context::{Context, Output, check_cancelled, loader, until_cancelled};
use super::held_table::HeldTable;
use super::scratch::TaskScratch;
use super::syncing::Syncing;
use crate::errors::table_failure;

/// The shards of one of an exchange's partitions, which its owner has found complete, with the memory
/// to work on them. In a job that writes files, that is a bin.
pub struct Partition {
    pub plan: Arc<TablePlan>,
    pub number: u32,
    /// One list for each side.
    sides: [Vec<Block>; 2],
    /// If the plan joins shards on the GPU: the result's columns, and each shard that is there.
    on_gpu: Option<(Shape, Vec<Option<DeviceBuffer>>)>,
    scratch: TaskScratch,
}

impl Partition {
    /// Takes the shards from the exchange, and waits for the memory.
    pub async fn take(context: &Context, step: AssembleStep) -> Result<Self, Failure> {
        let shards = context.job.endpoint.receiver.take(step).await?;
        let plan = context.job.plan()?.clone();
        let buffers = || shards.iter().map(|named| named.shard.on_device().cloned()).collect();
        let on_gpu = plan.joined_on_gpu().map_err(table_failure)?.map(|shape| (shape, buffers()));
        let mut sides: [Vec<Block>; 2] = Default::default();
        for named in shards {
            let bytes = named.shard.len();
            let block = Block {
                rows: named.rows,
                bytes,
                load: loader(named.shard, context.lost_holder.clone()),
            };
            sides[plan.side_of(named.piece.0)].push(block);
        }
        let (needed, wanted) = plan.assembling_bytes(&sides);
        let scratch = TaskScratch::reserve(context, needed, wanted).await;
        Ok(Self { plan, number: step.partition.0, sides, on_gpu, scratch })
    }

    /// The result as one buffer, if the plan joins shards on the GPU. Like [`drain`](Self::drain), it
    /// works once.
    pub fn join_on(&mut self, gpu: Option<&Arc<Gpu>>) -> Result<Option<Frame>, Failure> {
        let Some((shape, buffers)) = self.on_gpu.take() else { return Ok(None) };
        let blocks = std::mem::take(&mut self.sides[0]);
        let rows = blocks.iter().map(|block| u64::from(block.rows)).sum();
        let shards = blocks.into_iter().zip(buffers).map(|(block, buffer)| {
            let shard = match buffer {
                Some(buffer) => Frame::Device(buffer),
                None => (block.load)().map_err(table_failure)?.into(),
            };
            HeldTable::of_shard(shape.with_rows(block.rows.into()).map_err(table_failure)?, shard)
        });
        let whole = shape.with_rows(rows).map_err(table_failure)?;
        Ok(Some(HeldTable::join(gpu, whole, shards)?.into_columns()))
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

/// Writes a bin's parts with their receipts, but for those that are `finished`.
pub async fn assemble(
    context: Context,
    step: AssembleStep,
    finished: Vec<u32>,
) -> Result<Output, Failure> {
    let bin = Partition::take(&context, step).await?;
    let compute = context.compute.clone();
    let write = move || {
        context.job.store.shared().spare_the_disk();
        write_parts(bin, &finished, &context).map_err(table_failure)
    };
    let mut syncing = compute.threads.run(write).await?;
    // Waiting for the last of them holds no compute thread.
    syncing.all_but(0).await.map_err(table_failure)?;
    Ok(Output::Receipt(Bytes::new()))
}

fn write_parts(
    bin: Partition,
    finished: &[u32],
    context: &Context,
) -> overhand_table::Result<Syncing> {
    let Partition { plan, number, sides, scratch, .. } = bin;
    let output = plan.files_output()?;
    let receipts = Arc::new(output.new_attempt());
    let mut syncing = Syncing::default();
    plan.divide(number, sides, &scratch, &mut |partition, sides, share| {
        check_cancelled(&context.cancel)?;
        if finished.binary_search(&partition).is_ok() {
            return Ok(());
        }
        let mut sync = |file| syncing.add(file);
        let setup = scratch.writer_setup(receipts.clone(), &mut sync);
        let mut writer = plan.partition_writer(partition, (&sides[0], &[]), setup)?;
        let counts = plan.assemble(sides, share, &mut context.writing_to(&mut writer))?;
        writer.finish(counts, Bytes::new())
    })?;
    Ok(syncing)
}
