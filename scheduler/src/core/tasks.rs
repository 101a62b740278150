//! A task's states, and the one rule that moves between them.
//!
//! A task that is needed gets computed, and one that is not gets let go. Every event only changes
//! a fact and marks tasks dirty; [`Job::settle`] applies the rule. So recovery is no special case:
//! a lost result is a needed task that is not held.

use std::sync::Arc;

use bytes::Bytes;
use overhand_protocol::client::{TaskNews, ToClient};
use overhand_protocol::worker::ToWorker;
use overhand_protocol::{Failure, Keep, Role, RunId, TaskId, TaskSpec, WorkerId, code};

use super::job::Job;
use super::queue::Place;
use super::workers::Cluster;

pub enum State {
    /// Not needed, or only just needed. It is remembered so that its dependants can be redone.
    Idle,
    Waiting,
    /// A queue entry counts only while its ticket is the task's.
    Queued {
        ticket: u64,
        place: Place,
    },
    Running {
        worker: WorkerId,
        run: RunId,
    },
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
    /// Whether the task needs its dependencies.
    pub fn is_active(&self) -> bool {
        matches!(self, Self::Waiting | Self::Queued { .. } | Self::Running { .. })
    }

    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held { .. })
    }
}

pub struct Task {
    pub group: u32,
    pub args: Bytes,
    pub deps: Box<[TaskId]>,
    pub role: Role,
    pub keep: Keep,
    /// Lower runs first.
    pub priority: u64,
    pub state: State,
    /// May list tasks that have been forgotten.
    pub dependants: Vec<TaskId>,
    /// The dependants that are remembered.
    pub children: u32,
    /// The dependants that are active.
    pub needed_by: u32,
    /// The dependencies that are not held.
    pub missing: u32,
    /// The failure of a dependency.
    pub doomed: Option<Arc<Failure>>,
    /// Link failures that it waits to hear the cause of.
    pub doubts: u32,
    pub deaths: u8,
    /// Whether it counts as done in the job's progress.
    counted: bool,
}

impl Task {
    pub fn new(spec: TaskSpec, group: u32) -> Self {
        Self {
            group,
            args: spec.args,
            deps: spec.deps.into(),
            role: spec.role,
            keep: spec.keep,
            priority: 0,
            state: State::Idle,
            dependants: Vec::new(),
            children: 0,
            needed_by: 0,
            missing: 0,
            doomed: None,
            doubts: 0,
            deaths: 0,
            counted: false,
        }
    }

    pub fn add_dependant(&mut self, id: TaskId) {
        self.dependants.push(id);
        self.children += 1;
    }

    /// Whether the loss of the worker changes anything for the task.
    pub fn concerns(&self, worker: WorkerId) -> bool {
        match &self.state {
            State::Running { worker: at, .. } => *at == worker,
            State::Queued { place, .. } => place.worker() == Some(worker),
            State::Held { holders, .. } => holders.contains(&worker),
            _ => self.role == Role::On(worker),
        }
    }
}

impl Job {
    pub fn is_needed(&self, task: &Task) -> bool {
        match task.role {
            Role::Split { exchange, piece } => self.exchanges[exchange as usize].needs(piece),
            _ => task.keep != Keep::Nothing || task.needed_by > 0,
        }
    }

    pub fn can_run(&self, task: &Task) -> bool {
        let has_shards = match task.role {
            Role::Assemble { exchange, partition } => {
                self.exchanges[exchange as usize].is_complete(partition)
            }
            _ => true,
        };
        has_shards && task.missing == 0 && task.doubts == 0
    }

    /// Brings every dirty task up to date.
    pub fn settle(&mut self, cluster: &mut Cluster) {
        loop {
            if let Some(id) = self.dirty.pop() {
                match self.tasks.get(&id).map(|task| self.is_needed(task)) {
                    Some(true) => self.pursue(id, cluster),
                    Some(false) => self.unsure.push(id),
                    None => {}
                }
            } else if let Some(id) = self.unsure.pop() {
                self.let_go(id, cluster);
            } else {
                return;
            }
        }
    }

    fn pursue(&mut self, id: TaskId, cluster: &mut Cluster) {
        let task = &self.tasks[&id];
        if !task.state.is_active() && !matches!(task.state, State::Idle) {
            return;
        }
        if let Some(failure) =
            task.doomed.clone().or_else(|| self.stranded(task.role, cluster).map(Arc::new))
        {
            return self.fail(id, failure, cluster);
        }
        match (&task.state, self.can_run(task)) {
            (State::Idle | State::Waiting, true) => self.enqueue(id, cluster),
            (State::Waiting, false) | (_, true) => {}
            (_, false) => self.set_state(id, State::Waiting, cluster),
        }
        if let Role::Assemble { exchange, partition } = self.tasks[&id].role {
            self.exchanges[exchange as usize].demand(partition);
        }
    }

    fn let_go(&mut self, id: TaskId, cluster: &mut Cluster) {
        let Some(task) = self.tasks.get(&id).filter(|task| !self.is_needed(task)) else { return };
        match (&task.state, task.role) {
            (state, _) if state.is_active() || state.is_held() => {
                return self.set_state(id, State::Idle, cluster);
            }
            // Until its exchange has owners, a split is not needed, and is not done either.
            (_, Role::Split { .. }) => return,
            (State::Idle, role)
                if !task.counted && (task.children > 0 || role != Role::Anywhere) =>
            {
                return self.set_state(id, State::Idle, cluster);
            }
            (_, Role::Assemble { .. }) => return,
            _ if task.children > 0 => return,
            _ => {}
        }
        let Some(task) = self.tasks.remove(&id) else { return };
        self.groups[task.group as usize].total -= u64::from(!task.counted);
        for &dep_id in &task.deps {
            let Some(dep) = self.tasks.get_mut(&dep_id) else { continue };
            dep.children -= 1;
            if dep.dependants.len() > 2 * dep.children as usize + 8 {
                let mut dependants = std::mem::take(&mut dep.dependants);
                dependants.retain(|dependant| self.tasks.contains_key(dependant));
                self.tasks.entry(dep_id).and_modify(|dep| dep.dependants = dependants);
            }
            self.unsure.push(dep_id);
        }
    }

    pub fn fail(&mut self, id: TaskId, failure: Arc<Failure>, cluster: &mut Cluster) {
        // Every partition needs every split.
        if self.tasks.get(&id).is_some_and(|task| matches!(task.role, Role::Split { .. })) {
            self.failure.get_or_insert_with(|| Failure::clone(&failure));
        }
        self.set_state(id, State::Failed(failure), cluster);
    }

    /// The only way that a state changes. It keeps the neighbours' counts, the workers and the
    /// client in step.
    pub fn set_state(&mut self, id: TaskId, state: State, cluster: &mut Cluster) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let old = std::mem::replace(&mut task.state, state);
        let (active, held, role) = (task.state.is_active(), task.state.is_held(), task.role);
        let (failure, news) = match &task.state {
            State::Failed(failure) => {
                (Some(failure.clone()), Some(TaskNews::Failed(failure.clone())))
            }
            State::Held { run, bytes, holders } => {
                (None, cluster.peer(holders[0]).map(|peer| TaskNews::Held(*run, *bytes, peer)))
            }
            _ => (None, old.is_held().then_some(TaskNews::Pending)),
        };
        if active == task.counted {
            task.counted = !active;
            let done = &mut self.groups[task.group as usize].done;
            *done = if active { *done - 1 } else { *done + 1 };
        }
        let (deps, dependants) =
            (std::mem::take(&mut task.deps), std::mem::take(&mut task.dependants));
        let step = |count: &mut u32, up: bool| *count = if up { *count + 1 } else { *count - 1 };
        if active != old.is_active() {
            step(&mut self.active_tasks, active);
            for dep in &deps {
                self.tasks.entry(*dep).and_modify(|dep| step(&mut dep.needed_by, active));
            }
            self.dirty.extend(&deps);
        }
        if held != old.is_held() || failure.is_some() {
            for dependant in &dependants {
                let Some(dependant) = self.tasks.get_mut(dependant) else { continue };
                if held != old.is_held() {
                    step(&mut dependant.missing, !held);
                }
                dependant.doomed = dependant.doomed.take().or_else(|| failure.clone());
            }
            self.dirty.extend(dependants.iter().rev());
        }
        self.tasks.entry(id).and_modify(|task| (task.deps, task.dependants) = (deps, dependants));
        self.dirty.push(id);
        news.into_iter().for_each(|news| self.tell_news(id, news, cluster));
        self.leave(old, role, cluster);
    }

    /// Frees what a task had in its old state.
    fn leave(&mut self, old: State, role: Role, cluster: &mut Cluster) {
        match old {
            State::Running { worker, run } => {
                if cluster.workers.get(&worker).is_some_and(|worker| worker.runs.contains_key(&run))
                {
                    cluster.tell(worker, ToWorker::Release(run));
                }
                // An assemble uses its shards up, so another attempt needs them sent again.
                if let Role::Assemble { exchange, partition } = role {
                    self.exchanges[exchange as usize].consume(partition);
                }
            }
            State::Held { run, holders, .. } => {
                holders.into_iter().for_each(|holder| cluster.tell(holder, ToWorker::Release(run)));
            }
            _ => {}
        }
    }

    pub fn tell_news(&self, id: TaskId, news: TaskNews, cluster: &mut Cluster) {
        if self.tasks.get(&id).is_some_and(|task| task.keep != Keep::Nothing) {
            self.tell_client(ToClient::Task(self.id, id, news), cluster);
        }
    }

    pub fn release(&mut self, id: TaskId, cluster: &mut Cluster) {
        if let Some(task) = self.tasks.get_mut(&id).filter(|task| task.keep == Keep::Result) {
            task.keep = Keep::Nothing;
            self.dirty.push(id);
            self.settle(cluster);
        }
    }

    pub fn cancel(&mut self, id: TaskId, cluster: &mut Cluster) {
        if self
            .tasks
            .get(&id)
            .is_some_and(|task| !matches!(task.state, State::Failed(_) | State::Reported))
        {
            self.fail(
                id,
                Arc::new(Failure::new(code::CANCELLED, format!("task {id} was cancelled"))),
                cluster,
            );
            self.settle(cluster);
        }
    }

    /// Notes a copy of a result, and says whether it is still wanted.
    pub fn add_holder(&mut self, id: TaskId, copy: RunId, worker: WorkerId) -> bool {
        match self.tasks.get_mut(&id).map(|task| &mut task.state) {
            Some(State::Held { run, holders, .. })
                if *run == copy && self.members.includes(worker) =>
            {
                if !holders.contains(&worker) {
                    holders.push(worker);
                }
                true
            }
            _ => false,
        }
    }
}
