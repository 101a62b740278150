//! Simulated workers that retire, and hand partitions over.

use overhand_protocol::peer::Origin;
use overhand_protocol::worker::{FromWorker, HandOver};
use overhand_protocol::{PartitionId, Traffic, WorkerId};

use super::state::{Action, Work};
use super::{DRAIN_TIMEOUT, Simulation};

impl Simulation {
    /// Has a worker ask to leave, as SIGTERM does.
    pub fn retire(&mut self, id: WorkerId) {
        self.send_up(id, Some(FromWorker::Leaving));
    }

    pub(super) fn end_overdue_drains(&mut self) {
        for id in self.alive() {
            if self.workers[&id].leaving_since.is_some_and(|since| self.now - since > DRAIN_TIMEOUT)
            {
                self.kill(id);
            }
        }
    }

    pub(super) fn hand_over(&mut self, id: WorkerId, mut order: Box<HandOver>) {
        let outcome = match (self.reaches(id, order.to.id), order.partitions.last()) {
            (_, None) => Some(true),
            (None, _) => None,
            (Some(reached), Some(&partition)) => {
                order.partitions.pop();
                self.pass(id, &order, partition, reached).is_none().then_some(false)
            }
        };
        match outcome {
            Some(arrived) => self.send_up(id, Some(order.report(arrived, Traffic::default()))),
            None => self.actions.push(Action::Work(id, Work::HandOver(order))),
        }
    }

    fn pass(
        &mut self,
        id: WorkerId,
        order: &HandOver,
        partition: PartitionId,
        reached: bool,
    ) -> Option<()> {
        let HandOver { job, exchange, epoch, .. } = *order;
        let given = self
            .worker(id)
            .store
            .jobs
            .get_mut(&job)?
            .with_all_of(partition)
            .give_up(partition, epoch)?;
        self.shards_handed += given.shards.len() as u64;
        if !reached {
            return None;
        }
        for piece in given.pieces {
            let (origin, mut rows) = (Origin { job, exchange, piece, epoch }, 0);
            for entry in given.shards.iter().filter(|entry| entry.piece == piece) {
                self.keep_shard(order.to.id, origin, entry.batch, partition, entry.shard.value);
                rows += u64::from(entry.rows);
            }
            self.worker(order.to.id)
                .store
                .jobs
                .get_mut(&job)
                .filter(|job| !job.has_withdrawn)?
                .seal(origin, partition, rows);
        }
        Some(())
    }
}
