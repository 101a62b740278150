//! Moves partitions between live workers, with the shards that they already have.
//!
//! The new owner is the owner at once, in the same epoch, so later splits send to it. Once the earlier
//! splits have ended, the old owner hands over what it holds. If that fails, the partitions count as
//! lost.

use std::collections::BTreeMap;

use overhand_protocol::worker::{HandOver, ToWorker};
use overhand_protocol::{HandOverId, PartitionId, RunId, TaskId, WorkerId};

use super::{Balancer, Exchange, PendingHandOver};
use crate::core::cluster::Cluster;

impl Exchange {
    /// The partitions that could move now, with their owners. One whose assemble `is_running` cannot.
    pub fn movable(
        &self,
        is_running: impl Fn(TaskId) -> bool,
    ) -> impl Iterator<Item = (PartitionId, WorkerId)> {
        let partitions = (0..).map(PartitionId).zip(&self.partitions);
        partitions
            .filter(move |(_, partition)| !partition.is_moving && !is_running(partition.task))
            .filter_map(|(id, partition)| Some((id, partition.owner?)))
    }

    /// Gives some of the [`movable`](Self::movable) partitions to the workers that own least.
    pub fn start_moves(
        &mut self,
        partitions: Vec<(PartitionId, WorkerId)>,
        mut balancer: Balancer,
        cluster: &Cluster,
    ) -> Vec<TaskId> {
        if partitions.is_empty() {
            return Vec::new();
        }
        let mut by_route = BTreeMap::<_, Vec<PartitionId>>::new();
        for (partition, from) in partitions {
            let to = balancer.next_owner();
            if to != from {
                by_route.entry((from, to)).or_default().push(partition);
            }
        }
        let mut affected = Vec::new();
        for ((from, to), partitions) in by_route {
            for id in &partitions {
                let partition = &mut self.partitions[id.index()];
                partition.owner = Some(to);
                partition.is_moving = true;
                affected.push(partition.task);
                let [worker, from] = [to, from].map(|id| cluster.name(id));
                tracing::debug!(job = %self.job, worker, from, partition = %id, "a partition is moving");
            }
            self.hand_overs_started += 1;
            let pending =
                PendingHandOver { from, to, partitions, last_run_before: Some(cluster.last_run()) };
            self.hand_overs.insert(HandOverId(self.hand_overs_started), pending);
        }
        self.publish(self.epoch(), cluster);
        affected
    }

    pub fn has_moves(&self) -> bool {
        !self.hand_overs.is_empty()
    }

    pub fn is_moving_from(&self, worker: WorkerId) -> bool {
        self.hand_overs.values().any(|pending| pending.from == worker)
    }

    /// Whether an old owner still waits for its order.
    pub fn has_hand_overs_to_order(&self) -> bool {
        self.hand_overs.values().any(|pending| pending.last_run_before.is_some())
    }

    /// Sends its order to each old owner that will get no more shards, given the oldest of the job's
    /// splits that still runs.
    pub fn order_hand_overs(&mut self, oldest_split: Option<RunId>, cluster: &mut Cluster) {
        let epoch = self.epoch();
        for (&id, pending) in &mut self.hand_overs {
            let Some(last_sender) = pending.last_run_before else { continue };
            if oldest_split.is_some_and(|oldest| oldest <= last_sender) {
                continue;
            }
            pending.last_run_before = None;
            if let Some(to) = cluster.peer(pending.to) {
                let partitions = pending.partitions.clone();
                let order =
                    HandOver { job: self.job, exchange: self.id, id, epoch, to, partitions };
                cluster.send(pending.from, ToWorker::HandOver(Box::new(order)));
            }
        }
    }

    pub fn on_handed_over(&mut self, id: HandOverId, succeeded: bool) -> Vec<TaskId> {
        let Some(ended) = self.hand_overs.remove(&id) else { return Vec::new() };
        let mut affected = Vec::new();
        for id in ended.partitions {
            let partition = &mut self.partitions[id.index()];
            partition.is_moving = false;
            if !succeeded {
                partition.owner = None;
                tracing::debug!(job = %self.job, partition = %id, "a partition has lost its owner");
            }
            affected.push(partition.task);
        }
        affected
    }

    /// Ends the moves that a lost worker had a part in.
    pub(super) fn fail_hand_overs_of(&mut self, worker: WorkerId) -> Vec<TaskId> {
        let broken = self
            .hand_overs
            .iter()
            .filter(|(_, pending)| worker == pending.from || worker == pending.to);
        let broken = Vec::from_iter(broken.map(|(id, _)| *id));
        broken.into_iter().flat_map(|id| self.on_handed_over(id, false)).collect()
    }
}
