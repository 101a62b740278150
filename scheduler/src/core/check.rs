//! The invariants of the core, which the simulation checks after each decision.

use std::collections::HashMap;

use overhand_protocol::TaskId;

use super::Core;
use super::job::Job;
use super::tasks::State;
use super::workers::Cluster;

impl Core {
    /// Panics if the state contradicts itself. It takes time in proportion to all tasks.
    pub fn check(&self) {
        for worker in self.cluster.workers.values() {
            assert_eq!(
                worker.has_room(),
                self.cluster.is_listed(worker),
                "a worker with room is overlooked"
            );
            for (name, total) in &worker.info.resources {
                let used: u32 =
                    worker.runs.values().filter_map(|run| run.kind.resources.get(name)).sum();
                assert_eq!(worker.free[name] + used, *total, "resource {name}");
            }
        }
        self.jobs.values().for_each(|job| job.check(&self.cluster));
    }

    /// The tasks that the core remembers.
    pub fn tasks(&self) -> usize {
        self.jobs.values().map(|job| job.tasks.len()).sum()
    }
}

impl Job {
    fn check(&self, cluster: &Cluster) {
        assert!(self.dirty.is_empty() && self.unsure.is_empty());
        self.exchanges.iter().for_each(|exchange| exchange.check());
        let mut counts = HashMap::<TaskId, (u32, u32)>::new();
        for task in self.tasks.values() {
            for dep in &task.deps {
                let (children, needed_by) = counts.entry(*dep).or_default();
                *children += 1;
                *needed_by += u32::from(task.state.is_active());
            }
        }
        for (id, task) in &self.tasks {
            assert_eq!(
                (task.children, task.needed_by),
                counts.get(id).copied().unwrap_or_default(),
                "task {id}"
            );
            let missing = task.deps.iter().filter(|dep| !self.tasks[dep].state.is_held()).count();
            assert_eq!(task.missing as usize, missing, "task {id}");
            let needed = self.is_needed(task);
            match &task.state {
                State::Idle => assert!(!needed, "task {id} is needed, and idle"),
                State::Waiting => {
                    assert!(needed && !self.can_run(task), "task {id} waits for nothing")
                }
                State::Queued { ticket, place } => {
                    assert!(needed && self.can_run(task), "task {id} is queued too soon");
                    assert!(
                        self.groups[task.group as usize].queue.contains(*place, *ticket),
                        "task {id} is in no queue"
                    );
                }
                State::Running { worker, run } => {
                    assert!(
                        needed && self.can_run(task) && self.has_member(*worker),
                        "task {id} should not run"
                    );
                    assert_eq!(cluster.workers[worker].runs[run].task, *id);
                }
                State::Held { holders, .. } => {
                    assert!(needed, "task {id} is held for nobody");
                    assert!(
                        !holders.is_empty()
                            && holders.iter().all(|holder| self.members.includes(*holder))
                    );
                }
                State::Reported | State::Failed(_) => {}
            }
        }
    }
}
