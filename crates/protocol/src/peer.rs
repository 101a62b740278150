//! Requests to a worker, from other workers and from clients. All data moves this way.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::owners::Owners;
use crate::{
    Epoch, ExchangeId, Failure, JobId, PartitionId, Peer, PieceId, RunId, TaskId, WorkerId,
};

/// The name of data that a client scatters. It is apart from every run that a scheduler names.
pub fn scattered_run(job: JobId, task: TaskId) -> RunId {
    RunId(1 << 63 | job.0 << 32 | u64::from(task.0))
}

/// The job and task that a run is the scattered data of, if it is.
pub fn scattered_task(run: RunId) -> Option<(JobId, TaskId)> {
    (run.0 >> 63 == 1).then_some((JobId(run.0 << 1 >> 33), TaskId(run.0 as u32)))
}

/// A request to a worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    /// The first request each way on a comm between workers, which both then use. It has no reply.
    Hello {
        /// The worker at the other end.
        from: Peer,
        /// Why it has dialled over TCP, if UCX was wanted.
        fallback: Option<String>,
    },
    /// Asks for credit. The reply, [`Reply::Credit`], comes when there is room for the bytes.
    Reserve {
        /// The sender's name for the credit. What is left of an earlier one of that name goes back.
        credit: u64,
        /// The size of the next frame that it will push.
        bytes: u64,
    },
    /// Spends credit on one frame of shards. It has no reply.
    Push {
        /// The credit.
        credit: u64,
        /// What the frame holds.
        parcel: Parcel,
    },
    /// Names a frame of shards in memory that the sender shares. It needs no credit, since nothing
    /// arrives. The reply is [`Reply::Gone`] if the frame must be pushed after all.
    Share {
        /// Where the frame lies.
        frame: SharedFrame,
        /// What it holds.
        parcel: Parcel,
    },
    /// Ends a piece. The reply says that all its shards are stored.
    Seal {
        /// What is left of it goes back.
        credit: u64,
        /// What the piece has sent.
        seal: Seal,
    },
    /// Gives back what is left of a credit, for a piece that will not be sealed. It has no reply.
    ReturnCredit(u64),
    /// Gets an exchange's owners, which the scheduler has told the worker to have.
    Owners {
        /// The job.
        job: JobId,
        /// The exchange.
        exchange: ExchangeId,
        /// See [`Owners::version`].
        version: u64,
    },
    /// Brings one frame of shards for the worker to hold for their owner. The reply is
    /// [`Reply::Failed`] if it has no room.
    Lend {
        /// Names the frame.
        loan: LoanId,
        /// Of its shards, in order.
        lengths: Vec<u64>,
    },
    /// Gets one shard of a loan, which the worker goes on holding.
    ReadLoan {
        /// The loan.
        loan: LoanId,
        /// The shard's place in it.
        shard: u32,
    },
    /// Frees a loan. It has no reply.
    EndLoan(LoanId),
    /// Gets results, one in each frame of the reply.
    Fetch {
        /// The worker that asks, or `None` for a client.
        from: Option<WorkerId>,
        /// The runs that made the results.
        results: Vec<RunId>,
    },
    /// Gets the next bytes of a result, in one frame. The reply is [`Reply::More`] until its end.
    FetchPart {
        /// The worker that asks, or `None` for a client.
        from: Option<WorkerId>,
        /// The run that made the result.
        result: RunId,
        /// How much of it the asker has.
        offset: u64,
    },
    /// Brings one frame of scattered data. The reply says that all the listed workers have it.
    Put(Chunk),
    /// Gets the log of transfers.
    Transfers,
}

/// Names a segment of System V shared memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SegmentId {
    /// The kernel's number for it.
    pub number: i32,
    /// The random number that it starts with.
    pub token: u64,
}

/// The place of a frame in shared memory.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SharedFrame {
    /// What holds it.
    pub segment: SegmentId,
    /// Where it starts there.
    pub offset: u64,
}

/// Names a frame of shards that their owner has lent to another worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LoanId {
    /// Their job.
    pub job: JobId,
    /// Their owner.
    pub owner: WorkerId,
    /// Counts the owner's loans in that job.
    pub number: u64,
}

/// A worker's reply.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reply {
    /// It is done.
    Done,
    /// A credit, to spend on the same comm.
    Credit {
        /// Its window: so many bytes may follow the next frame, with no further request.
        ahead: u64,
    },
    /// An exchange's owners.
    Owners(Arc<Owners>),
    /// Some of the results are in GPU memory. Each has two frames: its start, and what lay on the GPU.
    InPairs,
    /// The results are too large to load at once, and must be [fetched in parts](Request::FetchPart).
    InParts,
    /// The result goes on after this part.
    More,
    /// One entry for each peer.
    Transfers(Vec<TransferLog>),
    /// The worker no longer has the job, the result or the loan.
    Gone,
    /// The request cannot be met.
    Failed(Failure),
}

/// Describes a part of a buffer that is scattered or broadcast.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Chunk {
    /// The job.
    pub job: JobId,
    /// The task whose result the buffer is.
    pub task: TaskId,
    /// The buffer's length.
    pub total: u64,
    /// Where the part belongs.
    pub offset: u64,
    /// The worker that passes it on, or `None` from the client.
    pub from: Option<WorkerId>,
    /// The workers that the receiver must get it to.
    pub onward: Vec<Peer>,
}

/// What a worker has exchanged with one peer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TransferLog {
    /// The peer.
    pub peer: WorkerId,
    /// Bytes to it.
    pub sent_bytes: u64,
    /// The path of the last of them, such as `ucx/sysv`.
    pub sent_over: String,
    /// Bytes from it.
    pub received_bytes: u64,
    /// In how many transfers they came.
    pub receives: u64,
    /// Of the recent ones' bytes a second. Only those that had to ask for credit are timed.
    pub quartiles: Option<[f64; 3]>,
}

/// One piece's way into one exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The job.
    pub job: JobId,
    /// The exchange.
    pub exchange: ExchangeId,
    /// The piece.
    pub piece: PieceId,
    /// The epoch of the owners that the sender used.
    pub epoch: Epoch,
}

/// Describes a frame of shards.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parcel {
    /// Their piece.
    pub origin: Origin,
    /// Their batch within the piece.
    pub batch: u32,
    /// The shards, in the frame's order.
    pub shards: Vec<ShardHeader>,
}

/// Describes one shard of a frame. A frame may have thousands, so this is encoded without its names.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(PartitionId, u32, u64)", into = "(PartitionId, u32, u64)")]
pub struct ShardHeader {
    /// The partition that its rows belong to.
    pub partition: PartitionId,
    /// Its rows.
    pub rows: u32,
    /// Its length in the frame.
    pub bytes: u64,
}

impl From<(PartitionId, u32, u64)> for ShardHeader {
    fn from((partition, rows, bytes): (PartitionId, u32, u64)) -> Self {
        Self { partition, rows, bytes }
    }
}

impl From<ShardHeader> for (PartitionId, u32, u64) {
    fn from(header: ShardHeader) -> Self {
        (header.partition, header.rows, header.bytes)
    }
}

/// What a piece sent to one owner in all.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seal {
    /// The piece.
    pub origin: Origin,
    /// Each of the owner's partitions that the run covered, with its rows, which may be 0.
    pub rows: Vec<(PartitionId, u64)>,
}
