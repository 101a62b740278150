//! What a run is given, and what it gives back.

use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use overhand_protocol::worker::Run;
use overhand_protocol::{Failure, Traffic, WorkerId, code};
use overhand_rt::CancelToken;
use overhand_table::Sink;

use crate::accelerator::Accelerator;
use crate::jobs::Job;
use crate::store::Stored;
use crate::threads::ThreadPool;

/// What a worker has to run tasks on.
pub struct Compute {
    pub worker_name: Arc<str>,
    pub threads: ThreadPool,
    pub accelerator: Accelerator,
}

/// All that one run can use. Its job leads to the store and to the other workers.
pub struct Context {
    pub run: Run,
    pub job: Arc<Job>,
    /// The results of its task's dependencies, in order.
    pub inputs: Vec<Stored>,
    pub compute: Arc<Compute>,
    /// Cancelled once nobody wants the run any more.
    pub cancel: CancelToken,
}

/// What a run has done.
pub enum Output {
    /// A result, for the worker to hold.
    Result(Stored),
    /// A few bytes for the client, from a task whose real work is on disk.
    Receipt(Bytes),
    /// A split has sent its piece.
    Sent { traffic: Box<Traffic>, unreachable: Vec<WorkerId> },
}

impl Context {
    /// It may wait for the disk.
    pub fn load_inputs(&self) -> Result<Vec<Bytes>, Failure> {
        self.inputs.iter().map(Stored::load).collect()
    }

    /// Keeps the run's result, unless that is a receipt. It may wait for the disk.
    pub fn output(&self, result: Bytes) -> Result<Output, Failure> {
        if self.run.receipt {
            return Ok(Output::Receipt(result));
        }
        let len = result.len();
        Ok(Output::Result(self.job.store.keep_blocking(result, &[len])?.remove(0)))
    }
}

pub fn cancelled() -> Failure {
    Failure::new(code::CANCELLED, "the task was cancelled")
}

/// Stops work in the table layer once its run is cancelled.
pub fn check_cancelled(cancel: &CancelToken) -> overhand_table::Result<()> {
    if cancel.is_cancelled() { Err(overhand_table::Error::internal(cancelled())) } else { Ok(()) }
}

/// A sink that takes rows until the run is cancelled.
pub fn until_cancelled(
    cancel: &CancelToken,
    sink: Sink<'_>,
) -> impl FnMut(&RecordBatch) -> overhand_table::Result<()> {
    move |batch| {
        check_cancelled(cancel)?;
        sink(batch)
    }
}
