//! The scheduler's decisions, as a pure state machine: events and the time go in, and instructions
//! come out. It is public for the simulation only.

mod blame;
mod client_events;
mod cluster;
mod events;
mod exchange;
mod graph;
mod history;
mod job;
mod kinds;
mod link_faults;
mod members;
mod placement;
mod progress;
mod retirements;
#[cfg(test)]
mod testing;
mod worker;
mod worker_events;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::Duration;

use overhand_protocol::client::ToClient;
use overhand_protocol::overview::{Link, Overview};
use overhand_protocol::{ClusterStatus, Failure, JobId, JobState, JobStatus};

use self::cluster::Cluster;
pub use self::events::{ClientId, Event, Instruction};
use self::history::History;
use self::job::Job;
use self::placement::{Fairness, runs_to_revoke};
use self::retirements::Retirements;
use crate::limits::MAX_TICK;

/// All that a scheduler knows: the workers, and each job that has not ended.
///
/// Its driver passes every waiting event to [`handle`](Self::handle), then calls
/// [`decide`](Self::decide) once, and carries out the instructions. The handlers are in
/// `worker_events` and `client_events`, and pass what concerns one job to that job.
pub struct Core {
    worker_ttl: Duration,
    steal_after: Duration,
    cluster: Cluster,
    jobs: BTreeMap<JobId, Job>,
    jobs_accepted: u64,
    fairness: Fairness,
    retirements: Retirements,
    history: History,
    last_tick: Duration,
}

impl Core {
    /// A scheduler with no workers, at time 0.
    pub fn new(worker_ttl: Duration, steal_after: Duration) -> Self {
        Self {
            worker_ttl,
            steal_after,
            cluster: Cluster::default(),
            jobs: BTreeMap::new(),
            jobs_accepted: 0,
            fairness: Fairness::default(),
            retirements: Retirements::default(),
            history: History::default(),
            last_tick: Duration::ZERO,
        }
    }

    /// Takes in an event. What follows from it comes with the next [`decide`](Self::decide).
    pub fn handle(&mut self, now: Duration, event: Event) {
        self.cluster.set_time(now);
        match event {
            Event::WorkerJoined(id, info) => self.on_worker_joined(id, *info),
            Event::WorkerLeft { worker, cause } => self.on_worker_left(worker, Some(&cause)),
            Event::Worker(id, message) => self.on_worker_message(id, message),
            Event::ClientLeft(client) => self.on_client_left(client),
            Event::Client(client, message) => self.on_client_message(client, message),
            Event::Tick => self.on_tick(),
        }
    }

    /// Places tasks, and gives all instructions since the last call.
    pub fn decide(&mut self) -> Vec<Instruction> {
        let mut failed = Vec::new();
        for job in self.jobs.values_mut() {
            if let Err(failure) = job.advance(&mut self.cluster) {
                failed.push((job.id(), failure));
            }
        }
        for (job, failure) in failed {
            self.fail_job(job, JobState::Failed, failure);
        }
        self.place_tasks();
        self.cluster.take_instructions()
    }

    /// Offers tasks to the idlest worker, again and again, until none that has room finds one.
    fn place_tasks(&mut self) {
        let started = self.jobs.values_mut().filter(|job| job.members().has_started());
        let mut jobs = Vec::from_iter(started);
        while let Some(id) = self.cluster.next_to_offer() {
            let Some(worker) = self.cluster.worker(id) else { continue };
            let rank = |job: &Job| self.fairness.rank(job.client(), job.id());
            jobs.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal));
            let found = jobs.iter_mut().find_map(|job| {
                let task = job.next_task_for(worker, &self.cluster)?;
                Some((job, task))
            });
            let Some((job, task)) = found else { continue };
            // The worker is offered the task again when it has finished what it has.
            if job.must_isolate(task) && !worker.runs().is_empty() {
                continue;
            }
            let seconds = job.start_run(task, id, &mut self.cluster);
            self.fairness.on_run_started(job.client(), job.id(), seconds);
        }
    }

    fn on_tick(&mut self) {
        let passed = MAX_TICK.min(self.cluster.now().saturating_sub(self.last_tick));
        self.last_tick = self.cluster.now();
        self.evict_silent_workers(passed);
        self.advance_retirements();
        self.cluster.find_stalled(self.steal_after);
        for job in self.jobs.values_mut() {
            job.on_tick(&mut self.cluster);
        }
        if self.jobs.is_empty() {
            return;
        }
        // A task that has waited may be worth stealing by now.
        self.cluster.wake_all();
        let is_member =
            |job, worker| self.jobs.get(&job).is_some_and(|job| job.members().is_ready(worker));
        for (worker, run) in runs_to_revoke(&self.cluster, is_member) {
            self.cluster.revoke(worker, run);
        }
    }

    /// Ends a job that its client still waits for, and tells the client why.
    fn fail_job(&mut self, id: JobId, state: JobState, failure: Failure) {
        let Some(job) = self.jobs.remove(&id) else { return };
        let mut status = JobStatus { state, ..job.status() };
        status.error.get_or_insert_with(|| failure.message.clone());
        self.cluster.send_to_client(job.client(), ToClient::Ended { job: id, failure });
        self.end_job(job, status, false);
    }

    /// Frees all that a job has. It is `abandoned` if its client has gone without removing its files.
    fn end_job(&mut self, job: Job, status: JobStatus, abandoned: bool) {
        job.dismiss_members(abandoned, &mut self.cluster);
        self.fairness.on_job_ended(job.client(), job.id());
        tracing::info!("job {} ({}) has ended: {:?}", status.id, status.name, status.state);
        self.history.add_job(status);
    }

    /// Whether any task is unfinished or any worker is retiring, so that ticks should be frequent.
    pub fn has_work(&self) -> bool {
        self.jobs.values().any(Job::has_active_tasks) || !self.retirements.is_empty()
    }

    /// The cluster as `status` shows it.
    pub fn status(&self) -> ClusterStatus {
        let workers = self.cluster.workers().map(|worker| {
            let started = self.jobs.values().filter(|job| job.members().has_started());
            let without_it = started.filter(|job| !job.members().contains(worker.id()));
            worker.status(without_it.map(Job::id).collect())
        });
        let jobs = self.history.jobs().chain(self.jobs.values().map(Job::status));
        ClusterStatus { workers: workers.collect(), jobs: jobs.collect() }
    }

    /// The cluster as the dashboard shows it.
    pub fn overview(&self) -> Overview {
        let status = self.status();
        let logs = self.cluster.workers().map(|worker| worker.health.links.values().collect());
        Overview {
            seconds: self.cluster.now().as_secs_f64(),
            links: Link::all(&status, &Vec::from_iter(logs)),
            status,
            timeline: self.history.runs().collect(),
        }
    }

    /// Panics if the state contradicts itself. It takes time in proportion to all tasks.
    pub fn check(&self) {
        self.cluster.check();
        for job in self.jobs.values() {
            job.check(&self.cluster);
        }
    }

    /// How many tasks the core remembers.
    pub fn tasks(&self) -> usize {
        self.jobs.values().map(Job::task_count).sum()
    }
}
