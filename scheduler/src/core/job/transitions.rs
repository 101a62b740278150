//! The one rule that moves tasks between their states: a task that is needed gets computed, and one
//! that is not gets freed.

use std::sync::Arc;

use overhand_protocol::client::{TaskNews, ToClient};
use overhand_protocol::worker::ToWorker;
use overhand_protocol::{Failure, Keep, Role, TaskId, code};

use super::Job;
use crate::core::cluster::Cluster;
use crate::core::exchange::Exchange;
use crate::core::graph::{Stale, State, Task};

/// A split has no result, and is needed for as long as an owner lacks its shards.
pub(super) fn is_needed(task: &Task, exchanges: &[Exchange]) -> bool {
    match task.role {
        Role::Split { exchange, piece } => exchanges[exchange.index()].needs(piece),
        _ => task.is_wanted(),
    }
}

impl Job {
    /// The client no longer wants a task's result.
    pub fn on_task_released(&mut self, id: TaskId, cluster: &mut Cluster) {
        self.graph.release(id);
        self.update_stale_tasks(cluster);
    }

    pub fn on_task_cancelled(&mut self, id: TaskId, cluster: &mut Cluster) {
        let Some(task) = self.graph.get(id) else { return };
        if !matches!(task.state, State::Failed(_) | State::Reported) {
            let failure = Failure::new(code::CANCELLED, format!("task {id} was cancelled"));
            self.fail_task(id, Arc::new(failure), cluster);
            self.update_stale_tasks(cluster);
        }
    }

    pub(super) fn can_run(&self, id: TaskId, task: &Task) -> bool {
        let has_shards = match task.role {
            Role::Assemble { exchange, partition } => {
                self.exchanges[exchange.index()].is_complete(partition)
            }
            _ => true,
        };
        has_shards && task.has_inputs() && !self.link_faults.holds_back(id)
    }

    /// Applies the rule until no task is stale.
    pub(super) fn update_stale_tasks(&mut self, cluster: &mut Cluster) {
        while let Some(stale) = self.graph.next_stale(|task| is_needed(task, &self.exchanges)) {
            match stale {
                Stale::Needed(id) => self.update_needed(id, cluster),
                Stale::Unneeded(id) => self.update_unneeded(id, cluster),
            }
        }
    }

    fn update_needed(&mut self, id: TaskId, cluster: &mut Cluster) {
        let task = &self.graph[id];
        let role = task.role;
        if matches!(task.state, State::Held { .. } | State::Reported | State::Failed(_)) {
            return;
        }
        if let Some(failure) = task.failed_input.clone() {
            return self.fail_task(id, failure, cluster);
        }
        if let Some(why) = self.why_it_cannot_run_again(role, cluster) {
            return self.fail_task(id, Arc::new(Failure::new(code::DATA_LOST, why)), cluster);
        }
        if !self.can_run(id, task) {
            if !matches!(task.state, State::Waiting) {
                self.transition(id, State::Waiting, cluster);
            }
        } else if matches!(task.state, State::Idle | State::Waiting) {
            self.enqueue(id, cluster);
        }
        if let Role::Assemble { exchange, partition } = role {
            self.exchanges[exchange.index()].request(partition);
        }
    }

    fn why_it_cannot_run_again(&self, role: Role, cluster: &Cluster) -> Option<&'static str> {
        match role {
            Role::Data { .. } => Some("scattered data was lost, and cannot be computed again"),
            Role::On(worker) if cluster.worker(worker).is_none() => {
                Some("the task's worker has left")
            }
            Role::On(worker) if !self.members.is_waiting() && !self.members.contains(worker) => {
                Some("the task's worker no longer takes part in the job")
            }
            _ => None,
        }
    }

    fn update_unneeded(&mut self, id: TaskId, cluster: &mut Cluster) {
        let task = &self.graph[id];
        if task.state.is_active() || task.state.is_held() {
            return self.transition(id, State::Idle, cluster);
        }
        // Until its exchange has owners, a split is not needed, and is not done either.
        if matches!(task.role, Role::Split { .. }) {
            return;
        }
        let has_never_run = matches!(task.state, State::Idle) && !task.is_done;
        if has_never_run && (task.has_dependants() || task.role != Role::Anywhere) {
            // It stays in the graph for now, and must not hold the job's progress back.
            return self.transition(id, State::Idle, cluster);
        }
        // An exchange refers to its tasks for the job's whole life.
        if matches!(task.role, Role::Assemble { .. }) || task.has_dependants() {
            return;
        }
        if let Some(task) = self.graph.forget(id)
            && !task.is_done
        {
            self.progress.on_task_skipped(task.kind);
        }
    }

    pub(super) fn fail_task(&mut self, id: TaskId, failure: Arc<Failure>, cluster: &mut Cluster) {
        // Every partition needs every split.
        if self.id.is_round()
            || self.graph.get(id).is_some_and(|task| matches!(task.role, Role::Split { .. }))
        {
            self.failure.get_or_insert_with(|| Failure::clone(&failure));
        }
        self.transition(id, State::Failed(failure), cluster);
    }

    /// Changes a task's state. An assemble that stops running has used up its shards.
    pub(super) fn transition(&mut self, id: TaskId, state: State, cluster: &mut Cluster) {
        if let Some(Role::Assemble { exchange, partition }) = self.change_state(id, state, cluster)
        {
            self.exchanges[exchange.index()].on_assemble_ended(partition);
        }
    }

    /// Has a task placed anew that was queued, or whose run has used nothing up.
    pub(super) fn take_back(&mut self, id: TaskId, cluster: &mut Cluster) {
        self.change_state(id, State::Waiting, cluster);
    }

    /// Keeps the progress, the client and the workers in step with a task's state. Gives the task's role
    /// if it was running.
    fn change_state(&mut self, id: TaskId, state: State, cluster: &mut Cluster) -> Option<Role> {
        let task = self.graph.get(id)?;
        let role = task.role;
        tracing::debug!(
            job = %self.id,
            worker = state.worker().or(task.state.worker()).map(|worker| cluster.name(worker)),
            task = %id,
            function = &*self.kinds[task.kind].function,
            from = task.state.name(),
            to = state.name(),
            "a task has changed state"
        );
        if task.is_done && state.is_active() {
            self.progress.on_task_reopened(task.kind);
        } else if !task.is_done && !state.is_active() {
            self.progress.on_task_done(task.kind);
        }
        if state.is_held() || task.state.is_held() || matches!(state, State::Failed(_)) {
            self.send_news(id, task, news_of(&state, cluster), cluster);
        }
        match self.graph.set_state(id, state)? {
            State::Running { worker, run } => {
                // Unless the run's own end is the cause, it is still under way.
                if cluster.worker(worker).is_some_and(|worker| worker.runs().contains_key(&run)) {
                    cluster.send(worker, ToWorker::Release(run));
                }
                Some(role)
            }
            State::Held { run, holders, .. } => {
                for holder in holders {
                    cluster.send(holder, ToWorker::Release(run));
                }
                None
            }
            _ => None,
        }
    }

    /// Tells the client of a task, if it wants that task.
    pub(super) fn send_news(&self, id: TaskId, task: &Task, news: TaskNews, cluster: &mut Cluster) {
        if task.keep != Keep::Nothing && !self.id.is_round() {
            cluster.send_to_client(self.client, ToClient::Task { job: self.id, task: id, news });
        }
    }
}

/// What a client is told of a task in this state.
pub(super) fn news_of(state: &State, cluster: &Cluster) -> TaskNews {
    let holder = state.worker().and_then(|worker| cluster.peer(worker));
    match (state, holder) {
        (&State::Held { run, bytes, .. }, Some(holder)) => TaskNews::Held { run, bytes, holder },
        (State::Failed(failure), _) => TaskNews::Failed(failure.clone()),
        _ => TaskNews::Pending,
    }
}
