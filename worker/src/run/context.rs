//! What a run is given, and what it gives back.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use bytes::Bytes;
use overhand_buffer::{DeviceBuffer, Frame};
use overhand_protocol::worker::{FromWorker, KeptCopy, Run};
use overhand_protocol::{Failure, JobId, TaskId, Traffic, WorkerId, code};
use overhand_rt::CancelToken;
use overhand_table::{Loader, PartitionWriter, Sink, WriteRecords};

use crate::accelerator::Accelerator;
use crate::errors::{store_error, table_failure};
use crate::exchange::{HeldShard, LoadError};
use crate::jobs::Job;
use crate::limits::RESULT_PART_BYTES;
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
    /// Empty until the inputs are [left on the device](Self::leave_inputs_on_device).
    pub ends_on_device: Vec<Option<DeviceBuffer>>,
    pub compute: Arc<Compute>,
    /// Cancelled once nobody wants the run any more.
    pub cancel: CancelToken,
    /// Cancelled once the scheduler wants the run back for another worker.
    pub revoke: CancelToken,
    /// Set if the run has failed to get a lent shard back from that worker.
    pub lost_holder: Arc<OnceLock<WorkerId>>,
    pub rows: Arc<RowCounts>,
}

/// How far a run of a table job has come.
pub struct RowCounts {
    job: JobId,
    task: TaskId,
    read: AtomicU64,
    written: AtomicU64,
}

impl RowCounts {
    pub fn new(run: &Run) -> Self {
        Self { job: run.job, task: run.task, read: 0.into(), written: 0.into() }
    }

    pub fn add_read(&self, rows: usize) {
        self.read.fetch_add(rows as u64, Ordering::Relaxed);
    }

    /// The message for the scheduler, unless there is nothing to tell.
    pub fn report(&self) -> Option<FromWorker> {
        let [read, written] = [&self.read, &self.written].map(|rows| rows.load(Ordering::Relaxed));
        (read > 0 || written > 0).then_some(FromWorker::Rows {
            job: self.job,
            task: self.task,
            read,
            written,
        })
    }
}

/// What a run has done.
pub enum Output {
    /// A result, for the worker to hold.
    Result(Stored),
    /// A few bytes, or none, from a task whose real work is on disk.
    Receipt(Bytes),
    /// A split has sent its piece.
    Sent { traffic: Box<Traffic>, unreachable: Vec<WorkerId>, copy: KeptCopy },
    /// It has been given back, and has used nothing up.
    Revoked,
    /// It has found that it needs more memory, which its next attempt will reserve.
    TryAgain,
    /// It needs a shard that this worker does not give back.
    Blocked { holder: WorkerId },
}

impl Context {
    /// Takes what is on the device off the end of each input, so that it is not loaded.
    pub fn leave_inputs_on_device(&mut self) {
        (self.inputs, self.ends_on_device) =
            self.inputs.iter().map(Stored::split_off_device).unzip();
    }

    /// It may wait for the disk.
    pub fn load_inputs(&self) -> Result<Vec<Bytes>, Failure> {
        self.inputs.iter().map(Stored::load).collect()
    }

    /// The memory that [`load_inputs`](Self::load_inputs) takes.
    pub fn loading_bytes(&self) -> u64 {
        self.inputs.iter().map(Stored::loading_bytes).sum()
    }

    /// What has been [left on the device](Self::leave_inputs_on_device).
    pub fn bytes_on_device(&self) -> u64 {
        self.ends_on_device.iter().flatten().map(|end| end.len() as u64).sum()
    }

    /// Waits for a turn on a compute thread, and says whether the run is still wanted here. One that is
    /// not must leave the shards alone, since they may be those of a later epoch by now.
    pub async fn wait_for_thread(&self) -> bool {
        let turn = self.revoke.run_until_cancelled(self.compute.threads.run(|| Ok(())));
        self.cancel.run_until_cancelled(turn).await.flatten().is_some()
    }

    /// Keeps the run's result, unless that is a receipt. It may wait for the disk.
    pub fn output(&self, result: Bytes) -> Result<Output, Failure> {
        if self.run.receipt {
            return Ok(Output::Receipt(result));
        }
        Ok(Output::Result(self.job.store.keep_result_blocking(result)?))
    }

    /// The same for a result in two parts, whose `end` stays on the device if that has room.
    pub fn output_with_end(&self, start: Bytes, end: Frame) -> Result<Output, Failure> {
        futures_lite::future::block_on(self.job.store.keep_pair(start, end)).map(Output::Result)
    }

    /// A sink that counts rows into a part, until the run is cancelled.
    pub fn writing_to(
        &self,
        part: &mut PartitionWriter<'_>,
    ) -> impl FnMut(&RecordBatch) -> overhand_table::Result<()> {
        move |batch| {
            check_cancelled(&self.cancel)?;
            self.rows.written.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
            part.write(batch)
        }
    }

    /// Keeps what `make` writes as the run's result, a part at a time. It may wait for the disk.
    pub fn stream_output(
        &self,
        make: impl FnOnce(WriteRecords<'_>) -> overhand_table::Result<()>,
    ) -> Result<Output, Failure> {
        let keep = |part: &[u8]| self.job.store.keep_result_blocking(Bytes::copy_from_slice(part));
        let mut parts = Vec::new();
        let mut open = Vec::new();
        let made = make(&mut |bytes| {
            check_cancelled(&self.cancel)?;
            for step in bytes.chunks(RESULT_PART_BYTES) {
                if open.len() + step.len() > RESULT_PART_BYTES {
                    parts.push(keep(&open).map_err(store_error)?);
                    open.clear();
                }
                open.extend_from_slice(step);
            }
            Ok(())
        });
        made.map_err(table_failure)?;
        parts.push(keep(&open)?);
        Ok(Output::Result(Stored::joined(parts)))
    }
}

/// Loads results a part at a time. It may wait for the disk.
pub fn stream_inputs(inputs: &[Stored]) -> impl Iterator<Item = overhand_table::Result<Bytes>> {
    inputs.iter().flat_map(Stored::parts).map(|part| part.load().map_err(store_error))
}

/// The form in which the table layer takes a shard.
pub fn loader(shard: HeldShard, lost_holder: Arc<OnceLock<WorkerId>>) -> Loader {
    Arc::new(move || {
        shard.load().map_err(|error| {
            if let LoadError::Holder(holder) = error {
                lost_holder.get_or_init(|| holder);
            }
            store_error(error.into())
        })
    })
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
