//! Queues a job's tasks, and chooses the next one for a worker.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use overhand_protocol::{Kind, Role, TaskId, WorkerId};

use super::Job;
use super::retirement::stays;
use crate::core::cluster::Cluster;
use crate::core::graph::{State, Task, TaskGraph};
use crate::core::placement::{Entry, Place, is_worth_stealing};
use crate::core::worker::Worker;

fn is_current(graph: &TaskGraph, entry: &Entry) -> bool {
    let state = graph.get(entry.task).map(|task| &task.state);
    matches!(state, Some(State::Queued { ticket, .. }) if *ticket == entry.ticket)
}

/// A smaller input is fetched in about the time that it takes to start a task.
const LARGE_INPUT_BYTES: u64 = 1 << 20;

fn is_in_exchange(role: Role) -> bool {
    matches!(role, Role::Split { .. } | Role::Assemble { .. })
}

impl Job {
    /// Queues a task that can run, and wakes a worker that could take it.
    pub(super) fn enqueue(&mut self, id: TaskId, cluster: &mut Cluster) {
        let task = &self.graph[id];
        let kind = self.kinds[task.kind].kind.clone();
        let mut input_bytes = 0u64;
        let mut bytes_by_holder = BTreeMap::<WorkerId, u64>::new();
        for dep in &task.deps {
            let State::Held { bytes, holders, .. } = &self.graph[*dep].state else { continue };
            input_bytes = input_bytes.saturating_add(*bytes);
            for holder in holders {
                // Even an empty input saves a fetch.
                let held = bytes_by_holder.entry(*holder).or_default();
                *held = held.saturating_add(*bytes).saturating_add(1);
            }
        }
        let place = match task.role {
            Role::On(worker) => Place::Only(worker),
            Role::Assemble { exchange, partition } => self.exchanges[exchange.index()]
                .owner(partition)
                .map_or(Place::Anywhere, Place::Only),
            Role::Split { .. } if task.deps.iter().any(|dep| self.is_held_piece(*dep)) => {
                self.nearest(bytes_by_holder, &kind, cluster).map_or(Place::Anywhere, Place::Near)
            }
            // All of a sort's splits share one input, which must not draw them to one worker.
            Role::Split { exchange, piece } => {
                let keeper = self.exchanges[exchange.index()].keeper(piece);
                keeper.filter(|id| stays(*id, cluster)).map_or(Place::Anywhere, Place::Only)
            }
            _ => self.nearest(bytes_by_holder, &kind, cluster).map_or(Place::Anywhere, Place::Near),
        };
        let ticket = self.queues.next_ticket();
        let queued_at = cluster.now();
        let entry =
            Entry { priority: self.priority(task), ticket, task: id, queued_at, input_bytes };
        self.queues.push(task.kind, place, entry);
        self.transition(id, State::Queued { ticket, place }, cluster);
        if let Some(worker) = place.worker() {
            cluster.wake(worker);
        }
        if !matches!(place, Place::Only(_)) && self.members.has_started() {
            cluster
                .wake_one(|worker| worker.can_start(&kind) && self.members.is_ready(worker.id()));
        }
    }

    /// Whether a split's input is worth going to: it is large, and no other task waits to use it.
    fn is_held_piece(&self, input: TaskId) -> bool {
        let input = &self.graph[input];
        input.has_one_active_dependant()
            && matches!(input.state, State::Held { bytes, .. } if bytes >= LARGE_INPUT_BYTES)
    }

    /// A piece that has been delivered before comes after all other work, and the longest ago first.
    /// Otherwise each loss would start the input from its beginning, and steady losses would keep the
    /// job from its end.
    fn priority(&self, task: &Task) -> u64 {
        let Role::Split { exchange, piece } = task.role else { return task.priority };
        u64::from(self.exchanges[exchange.index()].delivered(piece).0) << 32 | task.priority
    }

    /// The member that holds most of a task's input and can run it. Among equals, the idlest.
    fn nearest(
        &self,
        bytes_by_holder: BTreeMap<WorkerId, u64>,
        kind: &Kind,
        cluster: &Cluster,
    ) -> Option<WorkerId> {
        let holders = bytes_by_holder
            .into_iter()
            .filter_map(|(id, bytes)| Some((cluster.worker(id)?, bytes)));
        holders
            .filter(|(worker, _)| worker.supports(kind) && self.members.is_ready(worker.id()))
            .max_by_key(|(worker, bytes)| (*bytes, Reverse(worker.runs().len())))
            .map(|(worker, _)| worker.id())
    }

    /// The task that a worker should run next, if it is a member and there is one for it.
    pub fn next_task_for(&mut self, worker: &Worker, cluster: &Cluster) -> Option<TaskId> {
        if !self.members.is_ready(worker.id()) {
            return None;
        }
        self.most_urgent_for(worker).or_else(|| self.task_to_steal(worker, cluster))
    }

    /// Among the tasks that are meant for this worker, or for any.
    fn most_urgent_for(&mut self, worker: &Worker) -> Option<TaskId> {
        let mut best = None::<Entry>;
        for (id, kind) in self.kinds.iter() {
            for place in [Place::Only(worker.id()), Place::Near(worker.id()), Place::Anywhere] {
                let first = self.queues.peek(id, place, |entry| is_current(&self.graph, entry));
                if let Some((entry, _)) = first
                    && best.is_none_or(|best| entry < best)
                    && worker.can_start(&kind.kind)
                    && !(worker.is_stalled() && is_in_exchange(self.graph[entry.task].role))
                {
                    best = Some(entry);
                }
            }
        }
        best.map(|entry| entry.task)
    }

    fn task_to_steal(&mut self, thief: &Worker, cluster: &Cluster) -> Option<TaskId> {
        for (id, kind) in self.kinds.iter() {
            for victim in self.queues.victims(id) {
                let place = Place::Near(victim);
                let first = self.queues.peek(id, place, |entry| is_current(&self.graph, entry));
                if let Some((entry, queued)) = first
                    && let Some(victim) = cluster.worker(victim)
                    && is_worth_stealing(&entry, queued, kind, thief, victim, cluster.now())
                {
                    return Some(entry.task);
                }
            }
        }
        None
    }
}
