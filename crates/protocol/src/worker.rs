//! Between a worker and the scheduler.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use overhand_comm::Address;
use serde::{Deserialize, Serialize};

use crate::overview::{Note, Vitals, Wait};
pub use crate::owners::{Owners, OwnersSource};
use crate::table_job::{Review, Verdict};
use crate::{
    Epoch, ExchangeId, Failure, HandOverId, JobId, PartitionId, Peer, PieceId, Resources, RunId,
    TaskId, Traffic, WorkerId,
};

/// The longest receipt: it passes through the scheduler, which carries no data.
pub const MAX_RECEIPT_BYTES: usize = 1024;

/// What a worker says of itself when it joins.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkerInfo {
    /// Unique in the cluster.
    pub name: String,
    /// Its release.
    pub version: String,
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
    /// The first message.
    Welcome {
        /// The worker's id, for as long as this comm lasts.
        id: WorkerId,
        /// How often the scheduler must hear from it.
        heartbeat: Duration,
    },
    /// The first and last message: why the worker can never join this scheduler.
    Refused(String),
    /// The first and last message: why the worker cannot join now. It may try again.
    NotAdmitted(String),
    /// Gets one [`FromWorker::Ready`] or [`FromWorker::Withdrawn`].
    StartJob(Arc<JobStart>),
    /// Drop all that belongs to the job.
    EndJob {
        /// The job.
        job: JobId,
        /// Its client has gone without finishing it, and the scheduler may be about to go too.
        abandoned: bool,
    },
    /// The owners of one of a job's exchanges, for the splits that follow.
    Owners {
        /// The job.
        job: JobId,
        /// The exchange.
        exchange: ExchangeId,
        /// Who owns its partitions now.
        owners: OwnersSource,
    },
    /// Gets one [`FromWorker::Finished`], whatever happens.
    Run(Run),
    /// Stop this run, or free its result.
    Release(RunId),
    /// Give this run back, since another worker is idle. That works for a run that has not started, for
    /// an assemble that still waits for a thread, and for any split.
    Revoke(RunId),
    /// Asks for a sign of life.
    Ping {
        /// Comes back in the [`FromWorker::Pong`].
        number: u64,
    },
    /// A worker has left the cluster. Wait for nothing from it.
    PeerGone(Arc<Peer>),
    /// Fetch results from a worker that is leaving.
    Copy {
        /// Their job.
        job: JobId,
        /// The results.
        results: Vec<Input>,
    },
    /// Gets one [`FromWorker::HandedOver`], unless the job has ended.
    HandOver(Box<HandOver>),
    /// Answers [`FromWorker::MembersWanted`].
    Members {
        /// The job.
        job: JobId,
        /// Those who work on it now.
        members: Members,
    },
    /// Gets one [`FromWorker::Reviewed`].
    Review(Box<Review>),
    /// Answers [`FromWorker::ReadyToPublish`].
    Publish {
        /// The review.
        fence: u64,
        /// Whether its job is still wanted, and is still this review's to commit.
        is_allowed: bool,
    },
    /// The worker is leaving. [`Stop`](Self::Stop) follows once others have its data.
    Retire,
    /// Exit.
    Stop,
}

/// The workers that are ready for a job, and are not leaving.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Members {
    /// All but the worker that has asked.
    pub others: Vec<Arc<Peer>>,
    /// Their compute threads and its own.
    pub threads: u64,
}

/// An order to pass partitions, with the shards that have come so far, to their next owner.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HandOver {
    /// The job.
    pub job: JobId,
    /// The exchange.
    pub exchange: ExchangeId,
    /// Names the order within its exchange.
    pub id: HandOverId,
    /// The present epoch.
    pub epoch: Epoch,
    /// The next owner.
    pub to: Arc<Peer>,
    /// In order.
    pub partitions: Vec<PartitionId>,
}

impl HandOver {
    /// The message that ends the order.
    pub fn report(&self, succeeded: bool, traffic: Traffic) -> FromWorker {
        let Self { job, exchange, id, .. } = *self;
        FromWorker::HandedOver { job, exchange, id, succeeded, traffic: Box::new(traffic) }
    }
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
    /// See [`JobSpec::io_timeout`](crate::JobSpec::io_timeout).
    pub io_timeout: Option<Duration>,
    /// The workers whose links must be checked against those lanes before the job starts.
    pub peers: Vec<Arc<Peer>>,
    /// The compute threads of the whole cluster.
    pub threads: u64,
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
    /// Send a piece's shards.
    Split(SplitStep),
    /// Take a partition's shards.
    Assemble(AssembleStep),
}

/// Which shards a split sends: those of the partitions that got their owner after `delivered`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SplitStep {
    /// The exchange.
    pub exchange: ExchangeId,
    /// The piece.
    pub piece: PieceId,
    /// The epoch in which the piece was last delivered, or [`Epoch::NONE`].
    pub delivered: Epoch,
    /// An earlier attempt may have sent these rows already.
    pub is_repeat: bool,
    /// The worker should keep a copy of the piece's shards, if it has room.
    pub keep: bool,
}

/// Which shards an assemble takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssembleStep {
    /// The exchange.
    pub exchange: ExchangeId,
    /// The partition.
    pub partition: PartitionId,
    /// How many pieces must have been delivered.
    pub pieces: u32,
    /// The present epoch. Shards that were sent in it, or earlier, are late from now on.
    pub epoch: Epoch,
}

/// From a worker to the scheduler.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FromWorker {
    /// The worker lives.
    Heartbeat {
        /// The results and shards in its memory.
        bytes_held: u64,
    },
    /// What else the dashboard shows of it.
    Vitals(Box<Vitals>),
    /// All that holds it up now, each with its job if it has one. It is sent when that has changed.
    Waits(Vec<(Option<JobId>, Wait)>),
    /// How far a run of a table job has come.
    Rows {
        /// Its job.
        job: JobId,
        /// Its task.
        task: TaskId,
        /// The rows that it has read from the input.
        read: u64,
        /// Those that it has written to parts.
        written: u64,
    },
    /// A review has gathered the parts, and asks for leave to make them appear.
    ReadyToPublish {
        /// The job.
        job: JobId,
        /// The review.
        fence: u64,
    },
    /// A review has ended.
    Reviewed {
        /// The job.
        job: JobId,
        /// The review.
        fence: u64,
        /// What it has found.
        verdict: Box<Verdict>,
        /// What the job's user should hear.
        notes: Vec<Note>,
    },
    /// Answers [`ToWorker::Ping`].
    Pong {
        /// The ping's number.
        number: u64,
    },
    /// The worker has written to its spill files.
    Spilled {
        /// The job whose data it was.
        job: JobId,
        /// The bytes since the last such message.
        bytes: u64,
    },
    /// The worker can take part in the job.
    Ready(JobId),
    /// The worker cannot take part in a job, or no longer can.
    Withdrawn {
        /// The job.
        job: JobId,
        /// Why not.
        cause: Box<Failure>,
    },
    /// Neither the worker nor any other member has room for the job's data.
    ClusterFull {
        /// The job.
        job: JobId,
        /// Why the worker itself has none.
        cause: Box<Failure>,
    },
    /// The worker has more than its share of a job's shards, and looks for others to lend them to.
    MembersWanted(JobId),
    /// The worker could not get an exchange's owners from the peer that was said to have them.
    OwnersWanted {
        /// The job.
        job: JobId,
        /// The exchange.
        exchange: ExchangeId,
    },
    /// The worker has lent some of a job's shards for the first time.
    Lending(JobId),
    /// A run has ended.
    Finished {
        /// The run.
        run: RunId,
        /// How it ended.
        outcome: Outcome,
        /// How long it took.
        seconds: f32,
    },
    /// The worker wants to retire.
    Leaving,
    /// A [`HandOver`] has ended.
    HandedOver {
        /// Its job.
        job: JobId,
        /// Its exchange.
        exchange: ExchangeId,
        /// Its id.
        id: HandOverId,
        /// The next owner has every shard.
        succeeded: bool,
        /// What was sent.
        traffic: Box<Traffic>,
    },
    /// A result that [`ToWorker::Copy`] named could not be fetched.
    CopyFailed {
        /// The result's job.
        job: JobId,
        /// The attempt that made it.
        run: RunId,
    },
    /// The worker has a copy of a result.
    Holding {
        /// The result's job.
        job: JobId,
        /// Its task.
        task: TaskId,
        /// The attempt that made it.
        run: RunId,
    },
}

/// How a run ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Outcome {
    /// The worker holds its result.
    Stored {
        /// The result's size.
        bytes: u64,
    },
    /// See [`Keep::Receipt`](crate::Keep::Receipt).
    Receipt(Bytes),
    /// A split has sent its piece.
    Sent {
        /// What went to other workers.
        traffic: Box<Traffic>,
        /// The owners that did not take all their shards.
        unreachable: Vec<WorkerId>,
        /// The worker's copy of the piece's shards.
        copy: KeptCopy,
    },
    /// An input, or a shard that was lent, could not be fetched.
    Blocked {
        /// The worker that has it.
        holder: WorkerId,
    },
    /// It was given back, and has used nothing up.
    Revoked,
    /// It was released, or it should run elsewhere.
    Dropped,
    /// It failed, and would fail anywhere.
    Failed(Box<Failure>),
}

/// Whether a worker has a copy of the shards of a piece that it has just sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeptCopy {
    /// It has none.
    None,
    /// It has read the piece, and made one.
    Made,
    /// It has sent the one that it had, and read nothing.
    Replayed,
}
