//! Gives the partitions of a job's exchanges to its members, and moves them between members.

use overhand_protocol::worker::{OwnersSource, ToWorker};
use overhand_protocol::{ExchangeId, HandOverId, PartitionId, Role, Traffic, WorkerId};

use super::Job;
use crate::core::cluster::Cluster;
use crate::core::exchange::{Balancer, Exchange};
use crate::core::graph::State;
use crate::core::worker::Worker;

impl Job {
    /// A balancer among the members that can run an exchange's assembles, if there are any.
    pub(super) fn balancer(&self, exchange: usize, cluster: &Cluster) -> Option<Balancer> {
        let exchange = &self.exchanges[exchange];
        let kind = &self.kinds[self.graph[exchange.first_assemble()?].kind].kind;
        exchange.balancer(self.staying_members(cluster).filter(|worker| worker.supports(kind)))
    }

    /// An exchange's partitions that could move now, with their owners.
    pub(super) fn movable(&self, exchange: usize) -> impl Iterator<Item = (PartitionId, WorkerId)> {
        let is_running = |task| matches!(self.graph[task].state, State::Running { .. });
        self.exchanges[exchange].movable(is_running)
    }

    pub(super) fn assign_owners(&mut self, cluster: &Cluster) {
        for exchange in 0..self.exchanges.len() {
            if self.exchanges[exchange].lacks_owners()
                && let Some(balancer) = self.balancer(exchange, cluster)
            {
                self.graph.mark_stale(self.exchanges[exchange].assign_owners(balancer, cluster));
            }
        }
    }

    /// Gives newcomers their share of the partitions, while most of the data is still to come.
    pub(super) fn share_with_newcomers(&mut self, cluster: &Cluster) {
        if !self.has_newcomers || self.exchanges.iter().any(Exchange::has_moves) {
            return;
        }
        self.has_newcomers = false;
        for exchange in 0..self.exchanges.len() {
            if !self.exchanges[exchange].is_early() {
                continue;
            }
            let Some(balancer) = self.balancer(exchange, cluster) else { continue };
            let mut surplus = balancer.surplus();
            let mut spare = Vec::new();
            for (partition, owner) in self.movable(exchange) {
                if let Some(left @ 1..) = surplus.get_mut(&owner) {
                    *left -= 1;
                    spare.push((partition, owner));
                }
            }
            self.graph.mark_stale(self.exchanges[exchange].start_moves(spare, balancer, cluster));
        }
    }

    /// A loan is a whole frame, so the owner's other partitions will most likely miss shards too. They are
    /// sent again together, where to find that out one by one would take a pass for each.
    pub(super) fn on_loan_lost(&mut self, exchange: ExchangeId, partition: PartitionId) {
        let index = exchange.index();
        let owner = self.exchanges[index].owner(partition);
        let own = self.movable(index).filter(|(_, other)| Some(*other) == owner);
        let own = Vec::from_iter(own.map(|(partition, _)| partition));
        self.graph.mark_stale(self.exchanges[index].disown_no_newer_than(partition, own));
    }

    pub(super) fn order_hand_overs(&mut self, cluster: &mut Cluster) {
        if !self.exchanges.iter().any(Exchange::has_hand_overs_to_order) {
            return;
        }
        let is_split =
            |task| self.graph.get(task).is_some_and(|task| matches!(task.role, Role::Split { .. }));
        let runs = cluster.workers().flat_map(Worker::runs);
        let splits = runs.filter(|(_, run)| run.job == self.id && is_split(run.task));
        let oldest_split = splits.map(|(run, _)| *run).min();
        for exchange in &mut self.exchanges {
            exchange.order_hand_overs(oldest_split, cluster);
        }
    }

    pub fn on_owners_wanted(&self, worker: WorkerId, id: ExchangeId, cluster: &mut Cluster) {
        if let Some(exchange) =
            self.exchanges.get(id.index()).filter(|_| self.members.contains(worker))
        {
            let owners = OwnersSource::Scheduler(exchange.owners());
            cluster.send(worker, ToWorker::Owners { job: self.id, exchange: id, owners });
        }
    }

    pub fn on_handed_over(
        &mut self,
        exchange: ExchangeId,
        id: HandOverId,
        succeeded: bool,
        traffic: Traffic,
        cluster: &mut Cluster,
    ) {
        self.progress.on_traffic(traffic);
        if let Some(exchange) = self.exchanges.get_mut(exchange.index()) {
            self.graph.mark_stale(exchange.on_handed_over(id, succeeded));
            self.update_stale_tasks(cluster);
        }
    }
}
