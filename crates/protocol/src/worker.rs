//! Between a worker and the scheduler.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use overhand_comm::Address;
use serde::{Deserialize, Serialize};

use crate::{Failure, JobId, Peer, Resources, RunId, TaskId, Traffic, WorkerId};

/// The longest receipt: it passes through the scheduler, which carries no data.
pub const MAX_RECEIPT_BYTES: usize = 1024;

/// What a worker says of itself when it joins.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkerInfo {
    /// Unique in the cluster.
    pub name: String,
    /// Where others reach it.
    pub address: Address,
    /// What its comms have shown so far: `ucx`, `tcp` or `tls`.
    pub transport: String,
    /// Why that is not UCX, if UCX was asked for.
    pub fallback: Option<String>,
    /// Its process, on its own machine.
    pub pid: u32,
    /// Its GPU.
    pub device: Option<String>,
    /// Its compute threads.
    pub nthreads: u32,
    /// In bytes.
    pub memory_limit: u64,
    /// What it has in all.
    pub resources: Resources,
    /// What it can run.
    pub functions: BTreeSet<String>,
}

/// From the scheduler to a worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ToWorker {
    /// The first message: the worker's id, and how often it must be heard.
    Welcome(WorkerId, Duration),
    /// The first and last message: why the worker cannot join.
    Refused(String),
    /// Gets one [`FromWorker::Ready`].
    StartJob(Arc<JobStart>),
    /// Drop all that belongs to the job.
    EndJob {
        /// The job.
        job: JobId,
        /// Its client has gone without finishing it, so nobody else will remove its files.
        abandoned: bool,
    },
    /// The owners of one of a job's exchanges, for the splits that follow.
    Owners(JobId, u32, Arc<Owners>),
    /// Gets one [`FromWorker::Finished`], whatever happens.
    Run(Run),
    /// Stop this run, or free its result.
    Release(RunId),
    /// Drop this run if it has not started: another worker is idle.
    Revoke(RunId),
    /// Gets a [`FromWorker::Pong`] with the same number.
    Ping(u64),
    /// A worker has left the cluster. Wait for nothing from it.
    PeerGone(Arc<Peer>),
    /// Fetch these results of a job from a worker that is leaving.
    Copy(JobId, Vec<Input>),
    /// Gets one [`FromWorker::HandedOver`], unless the job has ended.
    HandOver(Box<HandOver>),
    /// The worker is leaving. [`Stop`](Self::Stop) follows once others have its data.
    Retire,
    /// Exit.
    Stop,
}

/// An order to pass partitions, as far as they have come, to their next owner.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HandOver {
    /// The job.
    pub job: JobId,
    /// The exchange.
    pub exchange: u32,
    /// The present epoch.
    pub epoch: u32,
    /// Names the order within its job.
    pub number: u64,
    /// The next owner.
    pub heir: Arc<Peer>,
    /// In order.
    pub partitions: Vec<u32>,
}

/// What a worker needs before it takes part in a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobStart {
    /// The job.
    pub job: JobId,
    /// See [`JobSpec::plan`](crate::JobSpec::plan).
    pub plan: Option<Bytes>,
    /// See [`JobSpec::required_lanes`](crate::JobSpec::required_lanes).
    pub required_lanes: Vec<String>,
    /// The workers whose links must be checked against those lanes.
    pub peers: Vec<Arc<Peer>>,
}

/// Who owns each partition of an exchange.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Owners {
    /// Counts changes of owners, from 1.
    pub epoch: u32,
    /// The owners.
    pub peers: Vec<Arc<Peer>>,
    /// For each partition, an index into `peers`; past its end if nobody needs the partition.
    pub owner: Vec<u32>,
    /// For each partition, the epoch at which it got its owner.
    pub since: Vec<u32>,
}

/// One attempt at a task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    /// The attempt, and its result.
    pub id: RunId,
    /// The job.
    pub job: JobId,
    /// The task.
    pub task: TaskId,
    /// What to call.
    pub function: Arc<str>,
    /// Its arguments.
    #[serde(default, skip_serializing_if = "Bytes::is_empty")]
    pub args: Bytes,
    /// Its inputs, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// Its part in an exchange.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange: Option<ExchangeStep>,
    /// Its result is a receipt, to be reported and not kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub receipt: bool,
}

/// A result that a run needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    /// The task that made it.
    pub task: TaskId,
    /// The attempt that made it.
    pub run: RunId,
    /// Its size.
    pub bytes: u64,
    /// A worker that has it.
    pub holder: Arc<Peer>,
}

/// A run's part in an exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeStep {
    /// Send a piece's shards, for the partitions that got their owner after `delivered`.
    Split {
        /// The exchange.
        exchange: u32,
        /// The piece.
        piece: u32,
        /// The epoch under which the piece was last delivered, or 0.
        delivered: u32,
        /// An earlier attempt may have sent these rows already.
        again: bool,
    },
    /// Take a partition's shards.
    Assemble {
        /// The exchange.
        exchange: u32,
        /// The partition.
        partition: u32,
        /// How many pieces must have been delivered.
        pieces: u32,
        /// The present epoch. Shards that were sent under it, or earlier, are late from now on.
        epoch: u32,
    },
}

/// From a worker to the scheduler.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FromWorker {
    /// The worker lives, and holds this many bytes in memory.
    Heartbeat(u64),
    /// What else the dashboard shows of it.
    Vitals(Box<crate::overview::Vitals>),
    /// Answers [`ToWorker::Ping`].
    Pong(u64),
    /// The worker has spilled this many more bytes for a job.
    Spilled(JobId, u64),
    /// Whether the worker can take part in the job. It may say later that it no longer can.
    Ready(JobId, Result<(), Failure>),
    /// A run has ended, after this many seconds of work.
    Finished(RunId, Outcome, f32),
    /// The worker wants to retire.
    Leaving,
    /// A job's order of this number has ended: whether the heir has everything, and what was sent.
    HandedOver(JobId, u64, bool, Box<Traffic>),
    /// The worker has a copy of a result.
    Holding(JobId, TaskId, RunId),
}

/// How a run ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Outcome {
    /// The worker holds its result, of this size.
    Stored(u64),
    /// See [`Keep::Receipt`](crate::Keep::Receipt).
    Receipt(Bytes),
    /// A split has delivered to every owner, except those listed.
    Sent(Box<Traffic>, Vec<WorkerId>),
    /// An input could not be had from this worker.
    Blocked(WorkerId),
    /// It was released or revoked.
    Dropped,
    /// It failed, and would fail anywhere.
    Failed(Box<Failure>),
}
