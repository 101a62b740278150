//! A table task's share of the worker's memory, and its way to the store.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use overhand_protocol::{Failure, WorkerId};
use overhand_rt::CancelToken;
use overhand_table::{
    Counts, FileSync, Loader, PartitionSetup, Piece, Receipts, Scratch, Sink, TablePlan,
};

use super::context::{Context, Output, check_cancelled, loader};
use super::syncing::Syncing;
use crate::errors::{store_error, table_failure};
use crate::exchange::HeldShard;
use crate::jobs::Job;
use crate::limits::MIN_SCRATCH_BYTES;
use crate::store::{Reservation, Spiller};

/// The memory that a task has reserved. What does not fit goes to the store. Dropping it gives the
/// memory back.
pub struct TaskScratch {
    job: Arc<Job>,
    /// With files of its own, whose room is free when the task ends.
    spiller: Spiller,
    cancel: CancelToken,
    lost_holder: Arc<OnceLock<WorkerId>>,
    /// Only an assemble may. What a broadcast merge keeps outlives the run, which a lost holder fails.
    may_lend: bool,
    scratch_bytes: usize,
    /// By how much the task's needs exceed all the memory for tasks.
    shortfall_bytes: usize,
    _reservation: Reservation,
}

impl TaskScratch {
    /// Waits for `needed` bytes, and for as much scratch of `wanted` as leaves other threads theirs.
    pub async fn reserve(context: &Context, needed: usize, wanted: usize) -> Self {
        let store = &context.job.store;
        let working_bytes = store.shared().budget().working_bytes as usize;
        let share = working_bytes / context.compute.threads.len();
        let scratch_bytes = wanted.min(share.saturating_sub(needed).max(MIN_SCRATCH_BYTES));
        let reservation = context.job.reserve_working(needed + scratch_bytes).await;
        Self {
            job: context.job.clone(),
            spiller: store.new_spiller(),
            cancel: context.cancel.clone(),
            lost_holder: context.lost_holder.clone(),
            may_lend: context.run.exchange.is_some(),
            scratch_bytes,
            shortfall_bytes: (needed + scratch_bytes).saturating_sub(working_bytes),
            _reservation: reservation,
        }
    }

    /// For the writer of a partition, which makes up for any memory that the task lacks.
    pub fn writer_setup<'a>(
        &self,
        receipts: Arc<Receipts>,
        sync: &'a mut dyn FnMut(FileSync) -> overhand_table::Result<()>,
    ) -> PartitionSetup<'a> {
        PartitionSetup { receipts, shortfall_bytes: self.shortfall_bytes, sync }
    }

    /// Writes the one partition of a task that reads these `pieces` itself. `make` gives the rows to a
    /// sink, and then their counts and what they have matched of a broadcast side.
    pub fn write_partition(
        &self,
        context: &Context,
        plan: &TablePlan,
        (partition, pieces): (u32, &[Piece]),
        make: impl FnOnce(Sink<'_>) -> overhand_table::Result<(Counts, Bytes)>,
    ) -> overhand_table::Result<Syncing> {
        let mut syncing = Syncing::default();
        let mut sync = |file| syncing.add(file);
        let setup = self.writer_setup(Arc::new(plan.files_output()?.new_attempt()), &mut sync);
        let mut writer = plan.partition_writer(partition, (&[], pieces), setup)?;
        let (counts, matched) = make(&mut context.writing_to(&mut writer))?;
        context.rows.add_read((counts.rows[0] + counts.rows[1]) as usize);
        writer.finish(counts, matched)?;
        Ok(syncing)
    }

    /// Does a step that writes files on a compute thread. Waiting for the last of them holds neither that
    /// nor this memory.
    pub async fn write(
        self,
        context: Context,
        step: impl FnOnce(&Context, &Self) -> overhand_table::Result<Syncing> + Send + 'static,
    ) -> Result<Output, Failure> {
        let compute = context.compute.clone();
        let write = move || {
            let syncing = step(&context, &self).map_err(table_failure)?;
            Ok((syncing, context.output(Bytes::new())?))
        };
        let (mut syncing, output) = compute.threads.run(write).await?;
        syncing.all_but(0).await.map_err(table_failure)?;
        Ok(output)
    }

    /// Does a step with this memory on a compute thread, and makes its result the run's.
    pub async fn compute(
        self,
        context: Context,
        step: impl FnOnce(&Context, &Self) -> Result<Bytes, Failure> + Send + 'static,
    ) -> Result<Output, Failure> {
        let compute = context.compute.clone();
        compute.threads.run(move || context.output(step(&context, &self)?)).await
    }
}

impl Scratch for TaskScratch {
    fn memory_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn keep(&self, buffer: Bytes, lengths: &[usize]) -> overhand_table::Result<Vec<Loader>> {
        check_cancelled(&self.cancel)?;
        let kept = if self.may_lend {
            self.job.holdings().place_blocking(&self.spiller, buffer, lengths)
        } else {
            let kept =
                self.job.store.keep_with(&self.spiller, buffer, lengths).map_err(Failure::from);
            kept.map(|kept| kept.into_iter().map(HeldShard::Here).collect())
        };
        let kept = kept.map_err(store_error)?.into_iter();
        Ok(kept.map(|shard| loader(shard, self.lost_holder.clone())).collect())
    }
}
