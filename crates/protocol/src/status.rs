//! What the scheduler tells of its workers and jobs.

use std::collections::{BTreeMap, BTreeSet};

use overhand_comm::{Address, CommInfo};
use serde::{Deserialize, Serialize};

use crate::{JobId, Resources, WorkerId};

/// A few reasons say what is wrong; thousands of links may give them.
const MAX_FALLBACK_REASONS: usize = 16;

/// The cluster at one moment.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// In the order that they joined.
    pub workers: Vec<WorkerStatus>,
    /// The latest jobs that have ended, then those that have not.
    pub jobs: Vec<JobStatus>,
}

/// A worker at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkerStatus {
    /// Its id.
    pub id: WorkerId,
    /// Unique in the cluster.
    pub name: String,
    /// Where it listens.
    pub address: Address,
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
    /// The tasks that it has been given and has not finished.
    pub tasks: usize,
    /// The bytes of results and shards that it holds in memory.
    pub bytes_held: u64,
    /// The size of its spill files.
    pub bytes_on_disk: u64,
    /// The bytes of its buffers on its GPU.
    pub bytes_on_device: u64,
    /// It is handing its data over, and will leave.
    pub retiring: bool,
    /// The running jobs that go on without it.
    pub dropped_from: Vec<JobId>,
}

/// How far a job is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobState {
    /// It waits for workers.
    Waiting,
    /// Its tasks run.
    Running,
    /// Its client has all that it wanted.
    Done,
    /// It cannot be finished.
    Failed,
    /// It was cancelled, or its client went away.
    Cancelled,
}

/// A job at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    /// Its id.
    pub id: JobId,
    /// Such as `shuffle`.
    pub name: String,
    /// How far it is.
    pub state: JobState,
    /// From 0 to 1.
    pub progress: f64,
    /// One for each function, in the graph's order.
    pub phases: Vec<Phase>,
    /// The workers that take part.
    pub workers: usize,
    /// Those of them that have a GPU.
    pub gpus: usize,
    /// The workers that it has lost.
    pub workers_lost: u32,
    /// The first failure of one of its tasks, or its own.
    pub error: Option<String>,
    /// What its finished tasks sent.
    pub traffic: Traffic,
}

/// The tasks of a job that run one function.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Phase {
    /// The function.
    pub name: String,
    /// Tasks that have ended.
    pub done: u64,
    /// All tasks.
    pub total: u64,
    /// From the first start to the last end.
    pub seconds: f64,
}

/// Shards that went from one worker to another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Their bytes.
    pub bytes_sent: u64,
    /// The part of them that was sent because of a loss.
    pub bytes_resent: u64,
    /// Bytes that workers wrote to their spill folders.
    pub bytes_spilled: u64,
    /// The bytes sent, by what carried them.
    pub bytes_by_lane: BTreeMap<String, u64>,
    /// Such as `ucx` and `tcp`.
    pub transports: BTreeSet<String>,
    /// The bytes that went over TCP instead of UCX, by the reason.
    pub fallbacks: BTreeMap<String, u64>,
    /// The batches that GPUs cut into shards.
    pub gpu_batches: u64,
    /// Those that were meant for a GPU and took the CPU's path, by the reason.
    pub cpu_batches: BTreeMap<String, u64>,
}

impl Traffic {
    /// Counts bytes that were sent on a comm, from host memory.
    pub fn count(&mut self, comm: &CommInfo, bytes: u64) {
        self.count_frames(comm, false, bytes);
    }

    /// Counts bytes that were sent on a comm, from a device's memory or from the host's.
    #[doc(hidden)]
    pub fn count_frames(&mut self, comm: &CommInfo, on_device: bool, bytes: u64) {
        let lane = match comm.lanes_of(on_device).join("+") {
            lanes if lanes.is_empty() => comm.transport.clone(),
            // Apart from the socket's.
            lanes if lanes == "tcp" => "ucx_tcp".to_owned(),
            lanes => lanes,
        };
        self.add(Self {
            bytes_sent: bytes,
            bytes_by_lane: [(lane, bytes)].into(),
            transports: [comm.transport.clone()].into(),
            fallbacks: comm.fallback.iter().map(|reason| (reason.clone(), bytes)).collect(),
            ..Self::default()
        });
    }

    /// Adds another count to this one.
    pub fn add(&mut self, other: Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.bytes_sent, other.bytes_sent);
        add(&mut self.bytes_resent, other.bytes_resent);
        add(&mut self.bytes_spilled, other.bytes_spilled);
        self.transports.extend(other.transports);
        for (lane, bytes) in other.bytes_by_lane {
            add(self.bytes_by_lane.entry(lane).or_default(), bytes);
        }
        add(&mut self.gpu_batches, other.gpu_batches);
        for (sums, more) in
            [(&mut self.fallbacks, other.fallbacks), (&mut self.cpu_batches, other.cpu_batches)]
        {
            for (reason, amount) in more {
                if sums.len() < MAX_FALLBACK_REASONS || sums.contains_key(&reason) {
                    add(sums.entry(reason).or_default(), amount);
                }
            }
        }
    }
}
