//! A table task's share of the worker's memory, and its way to the store.

use std::sync::Arc;

use bytes::Bytes;
use overhand_protocol::Failure;
use overhand_rt::CancelToken;
use overhand_table::{Loader, Scratch};

use super::context::{Context, Output, check_cancelled};
use crate::errors::store_error;
use crate::limits::MIN_SCRATCH_BYTES;
use crate::store::{JobStore, Reservation, Stored};

/// The memory that a task has reserved. What does not fit goes to the store. Dropping it gives the
/// memory back.
pub struct TaskScratch {
    store: Arc<JobStore>,
    cancel: CancelToken,
    scratch_bytes: usize,
    _reservation: Reservation,
}

impl TaskScratch {
    /// Waits for `needed` bytes, and for as much scratch of `wanted` as leaves other threads theirs.
    pub async fn reserve(context: &Context, needed: usize, wanted: usize) -> Self {
        let store = context.job.store.clone();
        let share = store.shared().budget().working_bytes as usize / context.compute.threads.len();
        let scratch_bytes = wanted.min(share.saturating_sub(needed).max(MIN_SCRATCH_BYTES));
        let reservation = store.shared().reserve_working(needed + scratch_bytes).await;
        Self { store, cancel: context.cancel.clone(), scratch_bytes, _reservation: reservation }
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
        let kept = self.store.keep_blocking(buffer, lengths).map_err(store_error)?;
        Ok(kept.into_iter().map(Stored::into_loader).collect())
    }
}
