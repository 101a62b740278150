//! The invariants of a job, which the simulation checks after each decision.

use super::Job;
use super::transitions::is_needed;
use crate::core::cluster::Cluster;
use crate::core::graph::State;

impl Job {
    /// Panics if a part contradicts itself, or a task's state is not the one that the rule gives.
    pub fn check(&self, cluster: &Cluster) {
        self.graph.check();
        for exchange in &self.exchanges {
            exchange.check();
        }
        for (id, task) in self.graph.iter() {
            let needed = is_needed(task, &self.exchanges);
            let can_run = self.can_run(id, task);
            match &task.state {
                State::Idle => assert!(!needed, "task {id} is needed, and idle"),
                State::Waiting => assert!(needed && !can_run, "task {id} waits for nothing"),
                State::Queued { ticket, place } => {
                    assert!(needed && can_run, "task {id} is queued too soon");
                    let is_listed = self.queues.contains(task.kind, *place, *ticket);
                    assert!(is_listed, "task {id} is in no queue");
                }
                State::Running { worker, run } => {
                    let is_member = self.members.is_ready(*worker);
                    assert!(needed && can_run && is_member, "task {id} should not run");
                    assert_eq!(cluster.worker(*worker).map(|at| at.runs()[run].task), Some(id));
                }
                State::Held { holders, .. } => {
                    assert!(needed, "task {id} is held for nobody");
                    assert!(!holders.is_empty(), "task {id} is held by nobody");
                    assert!(holders.iter().all(|holder| self.members.contains(*holder)));
                }
                State::Reported | State::Failed(_) => {}
            }
        }
    }
}
