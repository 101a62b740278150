//! Simulated splits: they learn the owners, wait for credit, push their shards and seal.

use std::sync::Arc;

use overhand_protocol::peer::Origin;
use overhand_protocol::worker::{FromWorker, Owners, OwnersSource, SplitStep};
use overhand_protocol::{ExchangeId, Failure, JobId, PartitionId, WorkerId, code};
use overhand_worker::core::Window;

use super::state::{Action, Fetch, Progress, Running, Work};
use super::store::{Placed, Sender, shard_bytes};
use super::{Simulation, graphs};

/// The most shards that a piece has for one partition.
const BATCHES: u32 = 2;

/// How a step of a split has ended.
pub enum Sent {
    Some,
    All,
    /// The owners that it was sent with cannot be had.
    Nothing,
}

impl Simulation {
    pub(super) fn on_owners(&mut self, id: WorkerId, job: JobId, source: &OwnersSource) {
        let fetch = match source {
            OwnersSource::Scheduler(owners) => {
                self.cost.owners_sent += (owners.peers.len() + owners.owner.len()) as u64;
                Fetch::Done(owners.clone())
            }
            OwnersSource::Peer { version, holder } => {
                self.actions.push(Action::Work(id, Work::FetchOwners(job, *version, holder.id)));
                Fetch::UnderWay
            }
        };
        self.worker(id).owners.insert(job, (source.version(), fetch));
    }

    fn owners_of(&self, id: WorkerId, job: JobId, version: u64) -> Fetch {
        let worker = &self.workers[&id];
        match worker.owners.get(&job) {
            _ if !worker.store.jobs.contains_key(&job) => Fetch::Failed,
            Some((known, fetch)) if *known == version => fetch.clone(),
            Some((known, _)) if *known > version => Fetch::Failed,
            // The scheduler's word is on its way, unless it has evicted the worker.
            _ if worker.down.is_empty() => Fetch::Failed,
            _ => Fetch::UnderWay,
        }
    }

    pub(super) fn fetch_owners(
        &mut self,
        id: WorkerId,
        job: JobId,
        version: u64,
        holder: WorkerId,
    ) {
        let fetch = match self.reaches(id, holder) {
            Some(true) => self.owners_of(holder, job, version),
            Some(false) => Fetch::Failed,
            None => Fetch::UnderWay,
        };
        match fetch {
            Fetch::UnderWay => {
                return self
                    .actions
                    .push(Action::Work(id, Work::FetchOwners(job, version, holder)));
            }
            Fetch::Failed => {
                self.send_up(id, Some(FromWorker::OwnersWanted { job, exchange: ExchangeId(0) }))
            }
            Fetch::Done(_) => {}
        }
        if let Some((known, old @ Fetch::UnderWay)) = self.worker(id).owners.get_mut(&job)
            && *known == version
        {
            *old = fetch;
        }
    }

    /// Does the next step of a split.
    pub(super) fn send(&mut self, id: WorkerId, running: &mut Running, step: SplitStep) -> Sent {
        let owners = match running.owners.clone().expect("a split has no owners") {
            OwnersSource::Scheduler(owners) => owners,
            OwnersSource::Peer { version, .. } => {
                match self.owners_of(id, running.run.job, version) {
                    Fetch::Done(owners) => owners,
                    Fetch::UnderWay => return Sent::Some,
                    Fetch::Failed => return Sent::Nothing,
                }
            }
        };
        running.owners = Some(OwnersSource::Scheduler(owners.clone()));
        if self.thorough {
            self.send_to_next_owner(id, running, step, &owners)
        } else {
            self.send_next_batch(id, running, step, &owners)
        }
    }

    /// Sends the next owner a request for credit, a frame, or the seal.
    fn send_to_next_owner(
        &mut self,
        id: WorkerId,
        running: &mut Running,
        step: SplitStep,
        owners: &Owners,
    ) -> Sent {
        let Progress { owner, batch, .. } = running.progress;
        let Some(to) = owners.peers.get(owner).map(|peer| peer.id) else { return Sent::All };
        let origin = Origin {
            job: running.run.job,
            exchange: step.exchange,
            piece: step.piece,
            epoch: owners.epoch,
        };
        let sender = (id, running.run.id);
        let due = (0..).map(PartitionId).zip(owners.destinations(step.delivered));
        let due = Vec::from_iter(due.filter(|(_, place)| *place as usize == owner).map(
            |(partition, _)| {
                (partition, graphs::shards(step.piece.0, partition.0, &running.inputs))
            },
        ));
        let reached = if due.is_empty() { Some(true) } else { self.reaches(id, to) };
        let Some(reached) = reached else { return Sent::Some };
        if reached && !due.is_empty() && batch < BATCHES {
            let frame = due
                .iter()
                .filter_map(|(partition, shards)| Some((*partition, *shards.get(batch as usize)?)));
            let bytes: u64 = frame.clone().map(|(_, value)| shard_bytes(value)).sum();
            if bytes > 0 {
                if !self.has_credit(sender, to, bytes, &mut running.progress) {
                    return Sent::Some;
                }
                for (partition, value) in frame {
                    self.keep_shard(to, origin, batch, partition, value);
                    self.flow.shards += 1;
                }
                self.worker(to).store.spend(sender, bytes);
                self.flow.bytes += bytes;
                self.flow.messages += 1;
            }
            running.progress.batch += 1;
            return Sent::Some;
        }
        let store = &mut self.worker(to).store;
        store.take_back(sender);
        match store.jobs.get_mut(&origin.job).filter(|job| reached && !job.has_withdrawn) {
            _ if due.is_empty() => {}
            Some(job) => {
                due.iter().for_each(|(partition, shards)| {
                    job.seal(origin, *partition, shards.len() as u64)
                });
                self.flow.messages += 2;
            }
            None => running.unreachable.push(to),
        }
        running.progress = Progress { owner: owner + 1, ..Progress::default() };
        Sent::Some
    }

    /// Whether a frame may go now. If not, its credit has been asked for.
    fn has_credit(
        &mut self,
        sender: Sender,
        to: WorkerId,
        bytes: u64,
        progress: &mut Progress,
    ) -> bool {
        if !progress.is_waiting {
            if progress.window.spend(bytes) {
                return true;
            }
            self.worker(to).store.request(sender, bytes);
            self.flow.messages += 2;
            progress.is_waiting = true;
            return false;
        }
        let Some(window) = self.worker(to).store.granted(sender) else {
            self.flow.waits += 1;
            return false;
        };
        progress.window = window;
        progress.is_waiting = false;
        true
    }

    pub(super) fn keep_shard(
        &mut self,
        owner: WorkerId,
        origin: Origin,
        batch: u32,
        partition: PartitionId,
        value: u64,
    ) {
        match self.worker(owner).store.keep(origin, batch, partition, value) {
            Placed::Disk => self.flow.spilled_bytes += shard_bytes(value),
            Placed::Withdrawal => {
                self.flow.withdrawals += 1;
                let cause = Box::new(Failure::new(code::NO_ROOM, "the disk is full"));
                self.send_up(owner, Some(FromWorker::Withdrawn { job: origin.job, cause }));
            }
            Placed::Memory | Placed::Nowhere => {}
        }
    }

    /// Sends all owners their share of a planned batch, as sizes alone, or else seals the piece.
    fn send_next_batch(
        &mut self,
        id: WorkerId,
        running: &mut Running,
        step: SplitStep,
        owners: &Arc<Owners>,
    ) -> Sent {
        let Some(planned) = &self.planned else { return Sent::All };
        let batches = planned.plan.expected_batches(&planned.pieces[step.piece.index()]);
        let sender = (id, running.run.id);
        let Some(&batch_bytes) = batches.get(running.progress.batch as usize) else {
            for peer in &owners.peers {
                self.worker(peer.id).store.take_back(sender);
                self.flow.messages += 2 * u64::from(peer.id != id);
            }
            return Sent::All;
        };
        let mut bins = vec![0; owners.peers.len()];
        for owner in owners.destinations(step.delivered) {
            bins[owner as usize] += 1;
        }
        running.windows.resize(bins.len(), Window::default());
        for ((peer, bins), window) in owners.peers.iter().zip(bins).zip(&mut running.windows) {
            let bytes = batch_bytes * bins / owners.owner.len() as u64;
            let store = &mut self.workers.get_mut(&peer.id).unwrap().store;
            if peer.id != id {
                if !window.spend(bytes) {
                    // A frame is stored in the step that sends it, so only windows are out.
                    store.request(sender, bytes);
                    *window = store.granted(sender).expect("a request waits for a window");
                    self.flow.messages += 2;
                }
                store.spend(sender, bytes);
                self.flow.messages += 1;
                self.flow.bytes += bytes;
            }
            if store.place(running.run.job, bytes) == Placed::Disk {
                self.flow.spilled_bytes += bytes;
            }
            self.flow.shards += bins;
        }
        running.progress.batch += 1;
        Sent::Some
    }
}
