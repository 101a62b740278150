//! Lets idle members take over the splits and assembles that wait behind another's long tasks.

use std::collections::BTreeMap;

use overhand_protocol::WorkerId;

use super::Job;
use crate::core::cluster::Cluster;
use crate::core::graph::State;
use crate::limits::TAKE_OVER_SECONDS;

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

    /// Gives each idle thread one of the partitions that wait on stalled members, or several if they are
    /// quick. Those of a lender stay, since moving a hot one would need room for all of it a second time.
    fn move_waiting_partitions(&mut self, index: usize, stalled: &[WorkerId], cluster: &Cluster) {
        let exchange = &self.exchanges[index];
        let Some(assemble) = exchange.first_assemble().filter(|_| !exchange.has_moves()) else {
            return;
        };
        let kind = &self.kinds[self.graph[assemble].kind];
        let members =
            self.staying_members(cluster).filter(|member| !member.health.vitals.is_short_of_room);
        let idle = Vec::from_iter(
            members.filter(|member| member.has_idle_thread() && member.supports(&kind.kind)),
        );
        let Some(balancer) = exchange.balancer(idle.iter().copied()) else { return };
        let idle_threads: usize =
            idle.iter().map(|member| member.threads() - member.runs().len()).sum();
        let per_thread = (TAKE_OVER_SECONDS / kind.estimated_seconds()).max(1.0) as usize;

        // Each with how many wait before it on its owner, so that the longest queues give most.
        let mut queued = BTreeMap::<WorkerId, usize>::new();
        let mut waiting = Vec::new();
        for (partition, owner) in self.movable(index) {
            if stalled.contains(&owner)
                && !self.lenders.contains(&owner)
                && exchange.is_complete(partition)
            {
                let ahead = queued.entry(owner).or_default();
                waiting.push((*ahead, partition, owner));
                *ahead += 1;
            }
        }
        waiting.sort();
        let taken = waiting
            .split_off(waiting.len().saturating_sub(idle_threads.saturating_mul(per_thread)));
        let taken = taken.into_iter().map(|(_, partition, owner)| (partition, owner)).collect();
        self.graph.mark_stale(self.exchanges[index].start_moves(taken, balancer, cluster));
    }
}
