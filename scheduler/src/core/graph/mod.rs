//! A job's tasks, and the edges between them.

mod task;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::HashMap;
use std::ops::Index;

use overhand_protocol::{Failure, Graph, Keep, RunId, TaskId, TaskMap, TaskSpec, WorkerId};

pub use self::task::{State, Task};
use super::kinds::KindId;

/// Holds the tasks, and keeps each one's counts of its neighbours true as states change.
///
/// It decides nothing. Every change marks the tasks that it may affect as *stale*, and the job then
/// takes them one by one from [`next_stale`](Self::next_stale), to decide their states anew.
#[derive(Default)]
pub struct TaskGraph {
    tasks: TaskMap<Task>,
    /// An id is never used again, since other tasks may still list a forgotten one.
    last_id: Option<TaskId>,
    active: u32,
    roots_added: u64,
    stale: Vec<TaskId>,
    /// Stale tasks that nothing needs so far. They wait until all others have said what they need, so
    /// that no result is freed and then found to be needed.
    maybe_unneeded: Vec<TaskId>,
}

/// A task whose state may be out of date.
#[derive(Debug, PartialEq)]
pub enum Stale {
    Needed(TaskId),
    Unneeded(TaskId),
}

impl TaskGraph {
    pub fn get(&self, id: TaskId) -> Option<&Task> {
        self.tasks.get(&id)
    }

    /// In no order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (TaskId, &Task)> {
        self.tasks.iter().map(|(id, task)| (*id, task))
    }

    pub fn has_active_tasks(&self) -> bool {
        self.active > 0
    }

    /// Says what is wrong with a client's graph, or gives the order in which to [`add`](Self::add)
    /// its tasks, by their places in it. It may name this many `exchanges`.
    pub fn validate(&self, graph: &Graph, exchanges: usize) -> Result<Vec<usize>, Failure> {
        validate::validate(graph, exchanges, &self.tasks, self.last_id)
    }

    pub fn reserve(&mut self, more: usize) {
        self.tasks.reserve(more);
    }

    /// Adds an idle task, whose dependencies are all in the graph.
    pub fn add(&mut self, spec: TaskSpec, kind: KindId) {
        let mut task = Task {
            kind,
            args: spec.args,
            deps: spec.deps.into(),
            role: spec.role,
            keep: spec.keep,
            priority: 0,
            state: State::Idle,
            failed_input: None,
            input_bytes: spec.input_bytes,
            is_done: false,
            dependants: Vec::new(),
            remembered_dependants: 0,
            active_dependants: 0,
            missing_inputs: 0,
        };
        for dep in &task.deps {
            let Some(dep) = self.tasks.get_mut(dep) else { continue };
            dep.dependants.push(spec.id);
            dep.remembered_dependants += 1;
            if !dep.state.is_held() {
                task.missing_inputs += 1;
            }
            if let State::Failed(failure) = &dep.state {
                task.failed_input = Some(failure.clone());
            }
            // A task is as urgent as its last root, so a branch ends before the next begins.
            task.priority = task.priority.max(dep.priority);
        }
        if task.deps.is_empty() {
            self.roots_added += 1;
            task.priority = self.roots_added;
        }
        self.last_id = self.last_id.max(Some(spec.id));
        self.tasks.insert(spec.id, task);
        self.stale.push(spec.id);
    }

    /// Removes a task that nothing can need again. Its dependencies may then go too.
    pub fn forget(&mut self, id: TaskId) -> Option<Task> {
        let task = self.tasks.remove(&id)?;
        for &dep_id in &task.deps {
            let Some(dep) = self.tasks.get_mut(&dep_id) else { continue };
            dep.remembered_dependants -= 1;
            // Taking each forgotten task out of a long list at once would cost its square.
            if dep.dependants.len() > 2 * dep.remembered_dependants as usize + 8 {
                let mut dependants = std::mem::take(&mut dep.dependants);
                dependants.retain(|dependant| self.tasks.contains_key(dependant));
                self.tasks.entry(dep_id).and_modify(|dep| dep.dependants = dependants);
            }
            self.maybe_unneeded.push(dep_id);
        }
        Some(task)
    }

    /// The only way that a state changes. Gives the old one.
    pub fn set_state(&mut self, id: TaskId, state: State) -> Option<State> {
        let task = self.tasks.get_mut(&id)?;
        let is_active = state.is_active();
        let is_held = state.is_held();
        let failure = match &state {
            State::Failed(failure) => Some(failure.clone()),
            _ => None,
        };
        let old = std::mem::replace(&mut task.state, state);
        task.is_done = !is_active;
        // The lists are borrowed, since the neighbours are in the same map.
        let deps = std::mem::take(&mut task.deps);
        let dependants = std::mem::take(&mut task.dependants);
        if is_active != old.is_active() {
            count(&mut self.active, is_active);
            for dep in &deps {
                if let Some(dep) = self.tasks.get_mut(dep) {
                    count(&mut dep.active_dependants, is_active);
                }
            }
            self.stale.extend(&deps);
        }
        if is_held != old.is_held() || failure.is_some() {
            for dependant in &dependants {
                let Some(dependant) = self.tasks.get_mut(dependant) else { continue };
                if is_held != old.is_held() {
                    count(&mut dependant.missing_inputs, !is_held);
                }
                if dependant.failed_input.is_none() {
                    dependant.failed_input.clone_from(&failure);
                }
            }
            self.stale.extend(dependants.iter().rev());
        }
        let task = self.tasks.get_mut(&id)?;
        task.deps = deps;
        task.dependants = dependants;
        self.stale.push(id);
        Some(old)
    }

    /// The last of these is looked at first.
    pub fn mark_stale(&mut self, tasks: impl IntoIterator<Item = TaskId>) {
        self.stale.extend(tasks);
    }

    /// The next task to look at. The needed ones come first.
    pub fn next_stale(&mut self, is_needed: impl Fn(&Task) -> bool) -> Option<Stale> {
        while let Some(id) = self.stale.pop() {
            match self.tasks.get(&id) {
                Some(task) if is_needed(task) => return Some(Stale::Needed(id)),
                Some(_) => self.maybe_unneeded.push(id),
                None => {}
            }
        }
        while let Some(id) = self.maybe_unneeded.pop() {
            if self.tasks.get(&id).is_some_and(|task| !is_needed(task)) {
                return Some(Stale::Unneeded(id));
            }
        }
        None
    }

    /// The client no longer wants a task's result.
    pub fn release(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get_mut(&id)
            && task.keep == Keep::Result
        {
            task.keep = Keep::Nothing;
            self.stale.push(id);
        }
    }

    /// Notes a worker's copy of a result, and says whether it is of the attempt that counts.
    pub fn add_holder(&mut self, id: TaskId, copy: RunId, worker: WorkerId) -> bool {
        let Some(task) = self.tasks.get_mut(&id) else { return false };
        let State::Held { run, holders, .. } = &mut task.state else { return false };
        if *run == copy && !holders.contains(&worker) {
            holders.push(worker);
        }
        *run == copy
    }

    /// Forgets a worker's copy of a result. If that was the last, the caller must change the state.
    pub fn remove_holder(&mut self, id: TaskId, worker: WorkerId) {
        if let Some(Task { state: State::Held { holders, .. }, .. }) = self.tasks.get_mut(&id) {
            holders.retain(|holder| *holder != worker);
        }
    }

    /// Panics if a count is wrong, or a task is stale.
    pub fn check(&self) {
        assert!(self.stale.is_empty() && self.maybe_unneeded.is_empty());
        let mut dependants = HashMap::<TaskId, (u32, u32)>::new();
        for task in self.tasks.values() {
            for dep in &task.deps {
                let (remembered, active) = dependants.entry(*dep).or_default();
                *remembered += 1;
                *active += u32::from(task.state.is_active());
            }
        }
        for (id, task) in &self.tasks {
            let counted = (task.remembered_dependants, task.active_dependants);
            assert_eq!(counted, dependants.get(id).copied().unwrap_or_default(), "task {id}");
            let missing = task.deps.iter().filter(|dep| !self.tasks[dep].state.is_held()).count();
            assert_eq!(task.missing_inputs as usize, missing, "task {id}");
        }
    }
}

impl Index<TaskId> for TaskGraph {
    type Output = Task;

    fn index(&self, id: TaskId) -> &Task {
        &self.tasks[&id]
    }
}

fn count(counter: &mut u32, up: bool) {
    if up {
        *counter += 1;
    } else {
        *counter -= 1;
    }
}
