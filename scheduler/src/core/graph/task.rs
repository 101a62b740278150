//! A task, and the states that it goes through.

use std::sync::Arc;

use bytes::Bytes;
use overhand_protocol::{Failure, Keep, Role, RunId, TaskId, WorkerId};

use crate::core::kinds::KindId;
use crate::core::placement::Place;

/// Where a task is in its life. A task that loses its worker or its result goes back, and runs again.
pub enum State {
    /// Not needed, or only just needed. It is remembered so that its dependants can be redone.
    Idle,
    /// Needed, and it lacks an input or its shards, or waits to hear why a link failed.
    Waiting,
    /// It could run. Its entry in the queue counts only while the entry has this ticket.
    Queued {
        ticket: u64,
        place: Place,
    },
    /// It has been sent to a worker.
    Running {
        worker: WorkerId,
        run: RunId,
    },
    /// Its result is on these workers, of which there is at least one.
    Held {
        run: RunId,
        bytes: u64,
        holders: Vec<WorkerId>,
    },
    /// Its receipt has gone to the client.
    Reported,
    Failed(Arc<Failure>),
}

impl State {
    /// Whether the task is on its way to a result, and so needs its dependencies.
    pub fn is_active(&self) -> bool {
        matches!(self, Self::Waiting | Self::Queued { .. } | Self::Running { .. })
    }

    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held { .. })
    }

    /// Whether this is the attempt that the task waits for. Any other has been released.
    pub fn is_running(&self, attempt: RunId) -> bool {
        matches!(self, Self::Running { run, .. } if *run == attempt)
    }

    /// For the log.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Waiting => "waiting",
            Self::Queued { .. } => "queued",
            Self::Running { .. } => "running",
            Self::Held { .. } => "held",
            Self::Reported => "reported",
            Self::Failed(_) => "failed",
        }
    }

    /// The worker that the task is meant for, runs on, or is first held by.
    pub fn worker(&self) -> Option<WorkerId> {
        match self {
            Self::Queued { place, .. } => place.worker(),
            Self::Running { worker, .. } => Some(*worker),
            Self::Held { holders, .. } => holders.first().copied(),
            _ => None,
        }
    }
}

/// One call of a function. Only its [`TaskGraph`](super::TaskGraph) can change it.
pub struct Task {
    pub kind: KindId,
    pub args: Bytes,
    pub deps: Box<[TaskId]>,
    pub role: Role,
    pub keep: Keep,
    /// Lower runs first.
    pub priority: u64,
    pub state: State,
    /// The failure of a dependency, which becomes this task's as soon as it is needed.
    pub failed_input: Option<Arc<Failure>>,
    /// How much of the job's input a run of it reads.
    pub input_bytes: u64,
    /// Whether it counts as done in the job's progress.
    pub is_done: bool,
    /// May list tasks that have been forgotten.
    pub(super) dependants: Vec<TaskId>,
    /// How many of its dependants are remembered, and how many of those are active.
    pub(super) remembered_dependants: u32,
    pub(super) active_dependants: u32,
    /// How many of its dependencies are not held.
    pub(super) missing_inputs: u32,
}

impl Task {
    pub fn has_one_active_dependant(&self) -> bool {
        self.active_dependants == 1
    }

    /// Whether its client or an active dependant wants its result.
    pub fn is_wanted(&self) -> bool {
        self.keep != Keep::Nothing || self.active_dependants > 0
    }

    pub fn has_inputs(&self) -> bool {
        self.missing_inputs == 0
    }

    /// Whether it may have to run again, for a dependant that loses its own result.
    pub fn has_dependants(&self) -> bool {
        self.remembered_dependants > 0
    }

    /// Whether the loss of the worker changes anything for the task.
    pub fn depends_on_worker(&self, worker: WorkerId) -> bool {
        match &self.state {
            State::Held { holders, .. } => holders.contains(&worker),
            State::Running { .. } | State::Queued { .. } => self.state.worker() == Some(worker),
            _ => self.role == Role::On(worker),
        }
    }
}
