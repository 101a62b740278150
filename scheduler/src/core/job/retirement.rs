//! Moves a job's results and partitions off a worker that is retiring.

use std::collections::BTreeMap;

use overhand_protocol::worker::{Input, ToWorker};
use overhand_protocol::{RunId, WorkerId};

use super::Job;
use crate::core::cluster::Cluster;
use crate::core::graph::State;
use crate::core::retirements::{CopyOrder, Evacuation};
use crate::core::worker::Worker;

pub(super) fn stays(worker: WorkerId, cluster: &Cluster) -> bool {
    !cluster.worker(worker).is_some_and(Worker::is_leaving)
}

impl Job {
    /// Starts whatever can now be moved off a retiring worker, and says how far that is.
    pub fn evacuate(&mut self, worker: WorkerId, cluster: &mut Cluster) -> Evacuation {
        if !self.members.contains(worker) {
            return Evacuation::Done;
        }
        self.release_kept_pieces(worker, cluster);
        let takers = Vec::from_iter(self.members.ready().filter(|id| stays(*id, cluster)));
        let mut runs = cluster.worker(worker).into_iter().flat_map(Worker::runs);
        let mut is_under_way = runs.any(|(_, run)| run.job == self.id);
        drop(runs);
        is_under_way |= self.order_copies(worker, &takers, cluster);
        is_under_way |= self.exchanges.iter().any(|exchange| exchange.is_moving_from(worker));
        let mut is_stranded = false;
        for exchange in 0..self.exchanges.len() {
            if !self.exchanges[exchange].has_owner(worker) {
                continue;
            }
            let own = Vec::from_iter(self.movable(exchange).filter(|(_, owner)| *owner == worker));
            if let Some(balancer) = self.balancer(exchange, cluster) {
                self.graph.mark_stale(self.exchanges[exchange].start_moves(own, balancer, cluster));
                is_under_way = true;
            } else if own.is_empty() || takers.is_empty() {
                // They are in use, or members that are still preparing may take them later.
                is_under_way = true;
            } else {
                is_stranded = true;
            }
        }
        self.update_stale_tasks(cluster);
        if is_under_way && self.members.all().any(|id| stays(id, cluster)) {
            Evacuation::UnderWay
        } else if is_under_way || is_stranded {
            Evacuation::Stranded
        } else {
            Evacuation::Done
        }
    }

    /// Asks the `takers` to fetch the results that only retiring workers have, and says whether this
    /// worker has any.
    fn order_copies(
        &mut self,
        worker: WorkerId,
        takers: &[WorkerId],
        cluster: &mut Cluster,
    ) -> bool {
        let mut has_any = false;
        let mut orders = BTreeMap::<WorkerId, Vec<Input>>::new();
        for (id, task) in self.graph.iter() {
            let State::Held { run, bytes, holders } = &task.state else { continue };
            if !holders.contains(&worker) || holders.iter().any(|holder| stays(*holder, cluster)) {
                continue;
            }
            has_any = true;
            let order = self.copies_ordered.entry(*run).or_default();
            if !order.taker.is_some_and(|asked| takers.contains(&asked))
                && let Some(&taker) =
                    takers.get((id.0 as usize + order.failures) % takers.len().max(1))
                && let Some(holder) = cluster.peer(worker)
            {
                order.taker = Some(taker);
                orders.entry(taker).or_default().push(Input {
                    task: id,
                    run: *run,
                    bytes: *bytes,
                    holder,
                });
            }
        }
        for (taker, mut results) in orders {
            results.sort_by_key(|result| result.task);
            cluster.send(taker, ToWorker::Copy { job: self.id, results });
        }
        has_any
    }

    /// The copy is ordered again at the next tick, from the next worker.
    pub fn on_copy_failed(&mut self, run: RunId, taker: WorkerId) {
        if let Some(order) = self.copies_ordered.get_mut(&run)
            && order.taker == Some(taker)
        {
            *order = CopyOrder { taker: None, failures: order.failures + 1 };
        }
    }

    /// No worker is retiring any more.
    pub fn on_retirements_ended(&mut self) {
        self.copies_ordered.clear();
    }
}
