//! What the scheduler does when a worker joins, says something, retires or is lost.

use std::time::Duration;

use overhand_protocol::overview::{MAX_LINKS_OF_WORKER, Span, Vitals};
use overhand_protocol::worker::{FromWorker, Outcome, ToWorker, WorkerInfo};
use overhand_protocol::{RunId, WorkerId};

use super::Core;
use super::events::{Asker, Instruction};
use super::job::Job;
use super::members::Departure;
use super::retirements::Evacuation;
use crate::limits::HEARTBEAT;

impl Core {
    pub(super) fn on_worker_joined(&mut self, id: WorkerId, info: WorkerInfo) {
        if self.cluster.workers().any(|worker| **worker.name() == info.name) {
            let why = format!("another worker is named {:?}", info.name);
            self.cluster.send(id, ToWorker::NotAdmitted(why));
            return self.cluster.instruct(Instruction::Disconnect(id));
        }
        tracing::info!("worker {} joined from {}", info.name, info.address);
        self.cluster.add(id, info);
        let heartbeat = HEARTBEAT.min(self.worker_ttl / 5);
        self.cluster.send(id, ToWorker::Welcome { id, heartbeat });
        for job in self.jobs.values_mut() {
            job.on_worker_joined(id, &mut self.cluster);
        }
    }

    /// `loss` says why the worker has left, unless it has retired and handed everything over.
    pub(super) fn on_worker_left(&mut self, id: WorkerId, loss: Option<&str>) {
        let Some(worker) = self.cluster.remove(id) else { return };
        let name = worker.name();
        let misses_it = |job: &Job| job.has_active_tasks() && job.members().is_ready(id);
        match loss {
            Some(why) if self.jobs.values().any(misses_it) => {
                tracing::warn!("worker {name} left during a job: {why}");
            }
            _ => tracing::info!("worker {name} left"),
        }
        let departure = if loss.is_some() { Departure::Lost } else { Departure::Retired };
        for job in self.jobs.values_mut() {
            job.on_worker_left(&worker, departure, &mut self.cluster);
        }
        self.on_table_worker_left(id);
        self.retirements.on_worker_left(id, loss.is_none(), &mut self.cluster);
        if self.retirements.is_empty() {
            for job in self.jobs.values_mut() {
                job.on_retirements_ended();
            }
        }
        // Its comms may look alive for a long time, if it was stopped or cut off.
        for other in self.cluster.worker_ids() {
            self.cluster.send(other, ToWorker::PeerGone(worker.peer().clone()));
        }
    }

    pub(super) fn on_worker_message(&mut self, worker: WorkerId, message: FromWorker) {
        // What an evicted worker still says counts for nothing.
        let Some(health) = self.cluster.health(worker) else { return };
        health.silence = Duration::ZERO;
        match message {
            FromWorker::Heartbeat { bytes_held } => health.bytes_held = bytes_held,
            FromWorker::Waits(waits) => health.waits = waits,
            FromWorker::Rows { job, task, read, written } => self.on_rows(job, task, read, written),
            FromWorker::ReadyToPublish { job, fence } => {
                self.on_ready_to_publish(worker, job, fence)
            }
            FromWorker::Reviewed { job, fence, verdict, notes } => {
                self.on_reviewed(worker, job, fence, *verdict, notes);
            }
            FromWorker::Vitals(vitals) => self.on_vitals(worker, *vitals),
            FromWorker::Finished { run, outcome, seconds } => {
                self.on_run_ended(worker, run, outcome, seconds.into());
            }
            FromWorker::Leaving => self.retire(worker, None),
            FromWorker::Pong { number } => {
                for job in self.jobs.values_mut() {
                    job.on_pong(worker, number, &mut self.cluster);
                }
            }
            FromWorker::Ready(job) => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.on_worker_ready(worker, &mut self.cluster);
                }
            }
            FromWorker::Withdrawn { job, cause } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.on_worker_withdrawn(worker, *cause, &mut self.cluster);
                }
            }
            FromWorker::ClusterFull { job, cause } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.on_cluster_full(worker, *cause);
                }
            }
            FromWorker::MembersWanted(job) => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.on_members_wanted(worker, &mut self.cluster);
                }
            }
            FromWorker::OwnersWanted { job, exchange } => {
                if let Some(job) = self.jobs.get(&job) {
                    job.on_owners_wanted(worker, exchange, &mut self.cluster);
                }
            }
            FromWorker::Lending(job) => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.on_lending(worker);
                }
            }
            FromWorker::CopyFailed { job, run } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.on_copy_failed(run, worker);
                }
            }
            FromWorker::Spilled { job, bytes } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.on_spilled(bytes);
                }
            }
            FromWorker::HandedOver { job, exchange, id, succeeded, traffic } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    let name = self.cluster.name(worker);
                    tracing::debug!(job = %job.id(), worker = name, succeeded, "a hand-over has ended");
                    job.on_handed_over(exchange, id, succeeded, *traffic, &mut self.cluster);
                }
            }
            FromWorker::Holding { job, task, run } => {
                let job = self.jobs.get_mut(&job);
                if !job.is_some_and(|job| job.on_copy_made(task, run, worker)) {
                    self.cluster.send(worker, ToWorker::Release(run));
                }
            }
        }
    }

    fn on_vitals(&mut self, worker: WorkerId, mut vitals: Vitals) {
        let mut links = std::mem::take(&mut vitals.links);
        links.retain(|log| self.cluster.worker(log.peer).is_some());
        if let Some(health) = self.cluster.health(worker) {
            health.vitals = vitals;
            health.links.extend(links.into_iter().map(|log| (log.peer, log)));
            let mut peers = Vec::from_iter(health.links.keys().copied());
            peers.sort_by_key(|peer| peer.0.abs_diff(worker.0));
            for peer in peers.iter().skip(MAX_LINKS_OF_WORKER) {
                health.links.remove(peer);
            }
        }
    }

    fn on_run_ended(&mut self, id: WorkerId, run: RunId, outcome: Outcome, seconds: f64) {
        let Some(assignment) = self.cluster.end_run(id, run) else { return };
        let Some(job) = self.jobs.get_mut(&assignment.job) else { return };
        // A peer's NaN would spoil every estimate that it is added to.
        let seconds = if (0.0..1e9).contains(&seconds) { seconds } else { 0.0 };
        if seconds > 0.0
            && let Some(function) = job.function_of(assignment.task)
            && let Some(worker) = self.cluster.worker(id)
        {
            let worker = worker.name().clone();
            let end = self.cluster.now().as_secs_f64();
            self.history.add_run(Span {
                worker,
                job: job.id().of_whole_job(),
                function,
                start: end - seconds,
                end,
            });
        }
        self.fairness.on_run_ended(job.client(), job.id(), seconds - assignment.estimated_seconds);
        job.on_run_ended(id, run, &assignment, outcome, seconds, &mut self.cluster);
    }

    /// Adds the time that has `passed` to every worker's silence.
    pub(super) fn evict_silent_workers(&mut self, passed: Duration) {
        for id in self.cluster.worker_ids() {
            let Some(health) = self.cluster.health(id) else { continue };
            health.silence += passed;
            if health.silence > self.worker_ttl {
                self.cluster.instruct(Instruction::Disconnect(id));
                self.on_worker_left(id, Some(&format!("it was silent for {:?}", self.worker_ttl)));
            }
        }
    }

    pub(super) fn retire(&mut self, worker: WorkerId, asker: Option<Asker>) {
        if self.retirements.add(worker, asker) {
            self.cluster.start_leaving(worker);
            self.advance_retirements();
        }
    }

    /// Moves the retiring workers' data on, and stops those that have no more to give.
    pub(super) fn advance_retirements(&mut self) {
        for worker in self.retirements.workers() {
            let of_jobs = self.jobs.values_mut().map(|job| job.evacuate(worker, &mut self.cluster));
            let loss = match of_jobs.max().unwrap_or(Evacuation::Done) {
                Evacuation::UnderWay => continue,
                Evacuation::Stranded => Some("it retired, and no other worker could take its data"),
                Evacuation::Done => None,
            };
            self.cluster.send(worker, ToWorker::Stop);
            self.cluster.instruct(Instruction::Disconnect(worker));
            self.on_worker_left(worker, loss);
        }
    }
}
