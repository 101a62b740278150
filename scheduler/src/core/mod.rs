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
mod record;
mod retirements;
mod table_events;
mod table_job;
#[cfg(test)]
mod testing;
mod worker;
mod worker_events;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::Duration;

use overhand_process::ProcessIdentity;
use overhand_protocol::client::ToClient;
use overhand_protocol::overview::{JobView, Link, Overview, Span, WorkerView};
use overhand_protocol::table_job::SchedulerInfo;
use overhand_protocol::{ClusterStatus, Failure, JobId, JobState, JobStatus};

use self::cluster::Cluster;
pub use self::events::{ClientId, Event, Instruction};
use self::history::History;
use self::job::Job;
use self::placement::{Fairness, runs_to_revoke};
pub use self::record::{Record, Unfinished};
use self::retirements::Retirements;
use self::table_job::TableJob;
use crate::limits::MAX_TICK;

/// All that a scheduler knows: the workers, and each job that has not ended.
///
/// Its driver passes every waiting event to [`handle`](Self::handle), then calls
/// [`decide`](Self::decide) once, stores the [records](Self::take_records), and carries out the instructions.
/// The handlers are in `worker_events`, `client_events` and `table_events`, and pass what concerns one job to that job.
pub struct Core {
    worker_ttl: Duration,
    steal_after: Duration,
    cluster: Cluster,
    info: SchedulerInfo,
    /// Clients' graphs, and the rounds of table jobs.
    jobs: BTreeMap<JobId, Job>,
    tables: BTreeMap<JobId, TableJob>,
    unsaved: Vec<Record>,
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
            info: SchedulerInfo { process: ProcessIdentity::own(), keeps_state: false },
            jobs: BTreeMap::new(),
            tables: BTreeMap::new(),
            unsaved: Vec::new(),
            jobs_accepted: 0,
            fairness: Fairness::default(),
            retirements: Retirements::default(),
            history: History::default(),
            last_tick: Duration::ZERO,
        }
    }

    /// Says where its fences begin, and whether its records will be stored.
    pub fn set_start(&mut self, first_fence: u64, keeps_state: bool) {
        self.cluster.count_fences_from(first_fence);
        self.info.keeps_state = keeps_state;
    }

    /// Tells it the seconds since 1970, by which it shows the age of jobs.
    pub fn set_wall_clock(&mut self, seconds: f64) {
        self.cluster.set_wall_clock(seconds);
    }

    /// Takes in an event. What follows from it comes with the next [`decide`](Self::decide).
    pub fn handle(&mut self, now: Duration, event: Event) {
        self.cluster.set_time(now);
        match event {
            Event::WorkerJoined(id, info) => self.on_worker_joined(id, *info),
            Event::WorkerLeft { worker, cause } => self.on_worker_left(worker, Some(&cause)),
            Event::Worker(id, message) => self.on_worker_message(id, message),
            Event::ClientLeft(client) => self.on_client_left(client, false),
            Event::ClientCutOff(client) => self.on_client_left(client, true),
            Event::Client(client, message) => self.on_client_message(client, message),
            Event::Tick => self.on_tick(),
        }
    }

    /// Places tasks, and gives all instructions since the last call.
    pub fn decide(&mut self) -> Vec<Instruction> {
        let mut ended = Vec::new();
        for job in self.jobs.values_mut() {
            let outcome = job.advance(&mut self.cluster);
            if outcome.is_err() || job.is_finished_round() {
                ended.push((job.id(), outcome));
            }
        }
        for (job, outcome) in ended {
            match outcome {
                Err(failure) if !job.is_round() => self.fail_job(job, JobState::Failed, failure),
                outcome => self.end_round(job, outcome),
            }
        }
        self.advance_tables();
        self.place_tasks();
        self.cluster.take_instructions()
    }

    /// What must be stored before the last instructions are carried out.
    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.unsaved)
    }

    /// Has a job's record stored, and keeps it in the history if the job has ended.
    fn save(&mut self, record: Record) {
        if !matches!(record.view.status.state, JobState::Waiting | JobState::Running) {
            self.history.put_job(record.clone());
        }
        if self.info.keeps_state {
            self.unsaved.push(record);
        }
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
        self.report_table_progress();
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
        let (client, error) = (job.client(), failure.message.clone());
        self.cluster.send_to_client(client, ToClient::Ended { job: id, failure });
        self.end_job(job, state, Some(error));
    }

    /// Frees all that a client's graph has, and gives its last status.
    fn end_job(&mut self, job: Job, state: JobState, error: Option<String>) -> JobStatus {
        let mut view =
            JobView { running_tasks: 0, waiting_for: Vec::new(), ..job.view(&self.cluster) };
        let progress = if state == JobState::Done { 1.0 } else { view.status.progress };
        view.status =
            JobStatus { state, progress, error: view.status.error.or(error), ..view.status };
        let status = view.status.clone();
        job.dismiss_members(false, &mut self.cluster);
        self.fairness.on_job_ended(job.client(), job.id());
        tracing::info!("job {} ({}) has ended: {:?}", status.id, status.name, status.state);
        self.save(Record::of_tasks(view));
        status
    }

    /// Whether any task is unfinished or any worker is retiring, so that ticks should be frequent.
    pub fn has_work(&self) -> bool {
        self.jobs.values().any(Job::has_active_tasks) || !self.retirements.is_empty()
    }

    fn worker_views(&self) -> Vec<WorkerView> {
        let views = self.cluster.workers().map(|worker| {
            let started = self.jobs.values().filter(|job| job.members().has_started());
            let without_it = started.filter(|job| !job.members().contains(worker.id()));
            worker.view(without_it.map(|job| job.id().of_whole_job()).collect())
        });
        views.collect()
    }

    /// The latest that have ended, and then the others by their ids.
    fn job_views(&self) -> Vec<JobView> {
        let graphs = self
            .jobs
            .values()
            .filter(|job| !job.id().is_round())
            .map(|job| job.view(&self.cluster));
        let tables = self.tables.values().filter(|job| !job.has_ended());
        let tables = tables.map(|job| {
            job.view(job.round().and_then(|round| self.jobs.get(&round)), &self.cluster)
        });
        let mut running = Vec::from_iter(graphs.chain(tables));
        running.sort_by_key(|view| view.status.id);
        self.history.listed_jobs().chain(running).collect()
    }

    /// The cluster as programs see it.
    pub fn status(&self) -> ClusterStatus {
        ClusterStatus {
            workers: self.worker_views().into_iter().map(|view| view.status).collect(),
            jobs: self.job_views().into_iter().map(|view| view.status).collect(),
        }
    }

    /// The cluster as `status` shows it.
    pub fn survey(&self) -> Overview {
        let seconds = self.cluster.now().as_secs_f64();
        Overview {
            seconds,
            workers: self.worker_views(),
            jobs: self.job_views(),
            ..Overview::default()
        }
    }

    /// The cluster as the dashboard shows it.
    pub fn overview(&self) -> Overview {
        let mut overview = self.survey();
        let logs = self.cluster.workers().map(|worker| worker.health.links.values().collect());
        overview.links = Link::all(&overview.workers, &Vec::from_iter(logs));
        overview.timeline.extend(self.history.runs());
        for worker in self.cluster.workers() {
            overview.running.extend(worker.runs_on_threads().map(|run| Span {
                worker: worker.name().clone(),
                job: run.job.of_whole_job(),
                function: run.kind.function.as_str().into(),
                start: worker.start_of(run).as_secs_f64(),
                end: overview.seconds,
            }));
        }
        overview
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
