//! Lets idle members take over the splits and assembles that wait behind another's long tasks.

use std::collections::BTreeMap;

use overhand_protocol::{PartitionId, WorkerId};

use super::Job;
use crate::core::cluster::Cluster;
use crate::core::graph::State;

impl Job {
    pub(super) fn relieve_stalled_members(&mut self, cluster: &mut Cluster) {
        if self.exchanges.is_empty()
            || !self.staying_members(cluster).any(|member| member.has_idle_thread())
        {
            return;
        }
        let stalled = self.staying_members(cluster).filter(|member| member.is_stalled());
        let stalled = Vec::from_iter(stalled.map(|member| member.id()));
        if stalled.is_empty() {
            return;
        }
        for &worker in &stalled {
            self.revoke_exchange_runs(worker, cluster);
            self.release_kept_pieces(worker, cluster);
        }
        for exchange in 0..self.exchanges.len() {
            self.move_waiting_partitions(exchange, &stalled, cluster);
        }
        self.update_stale_tasks(cluster);
    }

    /// The worker keeps an assemble that has its thread already.
    fn revoke_exchange_runs(&self, worker: WorkerId, cluster: &mut Cluster) {
        let runs = cluster.worker(worker).into_iter().flat_map(|worker| worker.runs());
        let own =
            runs.filter(|(_, run)| run.job == self.id && run.step.is_some() && run.is_revocable);
        for run in Vec::from_iter(own.map(|(run, _)| *run)) {
            cluster.revoke(worker, run);
        }
    }

    /// Lets any worker read the pieces that wait for this one to send its copy.
    pub(super) fn release_kept_pieces(&mut self, worker: WorkerId, cluster: &mut Cluster) {
        for exchange in 0..self.exchanges.len() {
            for (piece, task) in Vec::from_iter(self.exchanges[exchange].kept_by(worker)) {
                if matches!(self.graph[task].state, State::Queued { .. }) {
                    self.exchanges[exchange].set_keeper(piece, None);
                    self.take_back(task, cluster);
                }
            }
        }
    }

    /// Gives idle members the later half of the complete partitions that each stalled one owns. Those of
    /// a lender stay, since moving a hot one would need room for all of it a second time.
    fn move_waiting_partitions(&mut self, index: usize, stalled: &[WorkerId], cluster: &Cluster) {
        let exchange = &self.exchanges[index];
        let Some(assemble) = exchange.first_assemble().filter(|_| !exchange.has_moves()) else {
            return;
        };
        let kind = &self.kinds[self.graph[assemble].kind].kind;
        let idle = self
            .staying_members(cluster)
            .filter(|member| member.has_idle_thread() && member.supports(kind));
        let Some(balancer) = exchange.balancer(idle) else { return };
        let mut waiting = BTreeMap::<WorkerId, Vec<(PartitionId, WorkerId)>>::new();
        for (partition, owner) in self.movable(index) {
            if stalled.contains(&owner)
                && !self.lenders.contains(&owner)
                && exchange.is_complete(partition)
            {
                waiting.entry(owner).or_default().push((partition, owner));
            }
        }
        let later_halves = waiting.into_values().flat_map(|mut own| own.split_off(own.len() / 2));
        self.graph.mark_stale(self.exchanges[index].start_moves(
            later_halves.collect(),
            balancer,
            cluster,
        ));
    }
}
