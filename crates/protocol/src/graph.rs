//! Jobs and their task graphs, as clients describe them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{ExchangeId, PartitionId, PieceId, TaskId, WorkerId};

/// Amounts of named things, such as `GPU=1`.
pub type Resources = BTreeMap<String, u32>;

/// A job. More tasks can be added to it until it ends.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JobSpec {
    /// What `status` calls it.
    pub name: String,
    /// Who has submitted it.
    pub user: String,
    /// A table job's plan, which each worker gets once. The scheduler does not look inside.
    pub plan: Option<Bytes>,
    /// The number of partitions of each exchange.
    pub exchanges: Vec<u32>,
    /// The job starts once this many workers are ready for it.
    pub min_workers: u32,
    /// How long the job waits for workers, at first and after losing them all. `None` is for ever.
    pub patience: Option<Duration>,
    /// The job goes on without a worker on which one call to storage takes this long.
    pub io_timeout: Option<Duration>,
    /// If any are named, no link between workers may use another lane.
    pub required_lanes: Vec<String>,
    /// When its splits keep a copy of what they send.
    pub keep_shards: KeepShards,
    /// Its first tasks, which include all that belong to an exchange.
    pub graph: Graph,
}

/// When workers keep a copy of the shards that they send, on their own disks. A loss then costs a second
/// read of the lost worker's pieces only, in place of the whole input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum KeepShards {
    /// From the job's first loss on.
    #[default]
    Auto,
    /// From its start.
    Always,
    /// Not at all.
    Never,
}

/// Tasks. They may depend on each other, and on those that the job already has.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Graph {
    /// What the tasks' `kind` counts in.
    pub kinds: Vec<Kind>,
    /// In any order.
    pub tasks: Vec<TaskSpec>,
}

/// What tasks have in common that run alike.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kind {
    /// A name that workers have registered.
    pub function: String,
    /// What each task holds while it runs.
    pub resources: Resources,
    /// The function is a step of a table job, and runs none of a user's code.
    pub is_built_in: bool,
}

impl Kind {
    /// The function of scattered data, which no worker needs to have.
    pub const DATA: &str = "(data)";
    /// The function whose result is its arguments.
    pub const CONSTANT: &str = "(constant)";
    /// The function of workers that run Python.
    pub const PYTHON: &str = "(python)";
    /// A function that needs no resources.
    pub fn new(function: &str) -> Self {
        Self { function: function.to_owned(), ..Self::default() }
    }
}

/// One call of a function.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskSpec {
    /// Unique within the job, and above those of its earlier graphs.
    pub id: TaskId,
    /// An index into the graph's kinds.
    pub kind: u32,
    /// The function's arguments.
    #[serde(default, skip_serializing_if = "Bytes::is_empty")]
    pub args: Bytes,
    /// The tasks whose results are its inputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deps: Vec<TaskId>,
    /// Where it runs.
    #[serde(default, skip_serializing_if = "Role::is_anywhere")]
    pub role: Role,
    /// What the client wants of it. A task runs only if it is wanted, or a wanted one needs it.
    pub keep: Keep,
    /// For [`Role::Data`], the workers that have it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<WorkerId>,
    /// How much of the job's input a run of it reads.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub input_bytes: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// Where a task runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Where the scheduler sees fit.
    #[default]
    Anywhere,
    /// On one worker, and nowhere if that is lost.
    On(WorkerId),
    /// Anywhere. It pushes shards to the exchange's owners, and has no result.
    Split {
        /// The exchange.
        exchange: ExchangeId,
        /// Its place in the input. An exchange's pieces are listed in order, from 0.
        piece: PieceId,
    },
    /// On the partition's owner, once every split has delivered.
    Assemble {
        /// The exchange.
        exchange: ExchangeId,
        /// Each has one such task.
        partition: PartitionId,
    },
    /// Nowhere: the client puts its result on the task's holders, under
    /// [`scattered_run`](crate::peer::scattered_run).
    Data {
        /// Its size.
        bytes: u64,
    },
}

impl Role {
    fn is_anywhere(&self) -> bool {
        *self == Self::Anywhere
    }
}

/// What a client wants of a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keep {
    /// Nothing: the result goes once its dependants have it.
    Nothing,
    /// The result stays on the workers until the client releases it.
    Result,
    /// The task's work is on disk. Its result is a short receipt, which goes to the client and
    /// outlives the worker. No task can depend on it.
    Receipt,
}
