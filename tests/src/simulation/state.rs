//! What the simulated workers hold, and what may happen next.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use overhand_protocol::worker::{FromWorker, HandOver, Owners, OwnersSource, Run, ToWorker};
use overhand_protocol::{JobId, PieceId, RunId, WorkerId};
use overhand_scheduler::core::ClientId;
use overhand_worker::core::{Tasks, Window};

use super::store::Store;

/// One step of the simulation.
pub enum Action {
    /// The next message from a worker to the scheduler arrives.
    Up(WorkerId),
    Down(WorkerId),
    /// The next message from a client arrives.
    Client(ClientId),
    Work(WorkerId, Work),
}

/// What a worker has begun, and does a step at a time.
pub enum Work {
    /// One step of a run.
    Run(RunId),
    Fetch(WorkerId, Vec<RunId>),
    /// From that worker.
    FetchOwners(JobId, u64, WorkerId),
    /// The next partition of an order.
    HandOver(Box<HandOver>),
}

/// An exchange's owners, as far as a worker has them.
#[derive(Clone)]
pub enum Fetch {
    UnderWay,
    Done(Arc<Owners>),
    Failed,
}

/// How far a split has come.
#[derive(Default, Clone, Copy)]
pub struct Progress {
    /// The place of the owner that it is at.
    pub owner: usize,
    pub batch: u32,
    pub window: Window,
    /// It has asked that owner for credit.
    pub is_waiting: bool,
}

/// A run that has started.
pub struct Running {
    pub run: Run,
    pub inputs: Vec<u64>,
    pub owners: Option<OwnersSource>,
    pub progress: Progress,
    /// At each owner, if it sends to all at once.
    pub windows: Vec<Window>,
    pub unreachable: Vec<WorkerId>,
    pub cancelled: bool,
    pub revoked: bool,
}

/// A worker: its real core, credits and inboxes, and its two queues of messages.
pub struct Worker {
    pub threads: usize,
    pub gpus: u32,
    pub tasks: Tasks,
    pub running: BTreeMap<RunId, Running>,
    pub results: HashMap<RunId, u64>,
    pub store: Store,
    pub owners: HashMap<JobId, (u64, Fetch)>,
    /// The pieces that it has kept a copy of.
    pub kept: BTreeSet<(JobId, PieceId)>,
    pub leaving_since: Option<std::time::Duration>,
    pub gone: BTreeSet<WorkerId>,
    /// `None` is the end of the comm.
    pub up: VecDeque<Option<FromWorker>>,
    pub down: VecDeque<Option<ToWorker>>,
    pub dead: bool,
    /// While it is stopped, the actions that wait for it.
    pub stopped: Option<Vec<Action>>,
}
