//! What the scheduler knows of one worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use overhand_protocol::overview::{Awaited, Vitals, Wait, WorkerView};
use overhand_protocol::peer::TransferLog;
use overhand_protocol::worker::{ExchangeStep, WorkerInfo};
use overhand_protocol::{
    Epoch, JobId, Kind, Peer, Resources, RunId, TaskId, WorkerId, WorkerStatus,
};

use crate::limits::{HEARTBEAT, PREFETCH_SECONDS};

/// A run that a worker has been given. It stays until the worker reports its end, even if nobody
/// wants it any more, because it may still hold a thread and resources.
pub struct Assignment {
    pub job: JobId,
    pub task: TaskId,
    pub kind: Arc<Kind>,
    pub sent_at: Duration,
    pub estimated_seconds: f64,
    pub step: Option<ExchangeStep>,
    /// For a split, the epoch of the owners that it uses.
    pub epoch: Epoch,
    /// Its task is not tied to this worker, and it has not been revoked yet.
    pub is_revocable: bool,
    /// Workers have died under its task, so it runs with nothing beside it.
    pub is_isolated: bool,
}

impl Assignment {
    /// Whether any worker could run it in this one's place, with no shards to move or to send again.
    pub fn can_run_anywhere(&self) -> bool {
        self.is_revocable && self.step.is_none()
    }

    /// A split takes a thread for one batch at a time. Any other run holds one until it ends.
    pub fn holds_a_thread(&self) -> bool {
        !matches!(self.step, Some(ExchangeStep::Split(_)))
    }
}

/// A worker that has joined, with the runs that it has been given and has not finished.
pub struct Worker {
    info: WorkerInfo,
    name: Arc<str>,
    peer: Arc<Peer>,
    runs: BTreeMap<RunId, Assignment>,
    /// The estimated cost of `runs`.
    backlog_seconds: f64,
    /// The resources that `runs` leave free.
    free: Resources,
    /// How many of `runs` hold a thread, or wait to.
    thread_holders: usize,
    /// When a thread last went to another of those.
    threads_changed_at: Duration,
    /// When any run last ended.
    run_ended_at: Duration,
    is_stalled: bool,
    /// It is retiring, and gets nothing new.
    is_leaving: bool,
    pub health: Health,
}

/// What a worker last said of itself. Of placement, only the taking over of partitions depends on it.
#[derive(Default)]
pub struct Health {
    /// How long the scheduler has listened without hearing from the worker.
    pub silence: Duration,
    pub bytes_held: u64,
    /// Without its links, which are kept by peer in `links`.
    pub vitals: Vitals,
    pub links: BTreeMap<WorkerId, TransferLog>,
    /// What holds it up, each with its job if it has one.
    pub waits: Vec<(Option<JobId>, Wait)>,
}

impl Worker {
    pub fn new(id: WorkerId, info: WorkerInfo) -> Self {
        Self {
            name: info.name.as_str().into(),
            peer: Arc::new(Peer { id, address: info.address.clone() }),
            runs: BTreeMap::new(),
            backlog_seconds: 0.0,
            free: info.resources.clone(),
            thread_holders: 0,
            threads_changed_at: Duration::ZERO,
            run_ended_at: Duration::ZERO,
            is_stalled: false,
            is_leaving: false,
            health: Health::default(),
            info,
        }
    }

    pub fn id(&self) -> WorkerId {
        self.peer.id
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn info(&self) -> &WorkerInfo {
        &self.info
    }

    pub fn peer(&self) -> &Arc<Peer> {
        &self.peer
    }

    pub fn runs(&self) -> &BTreeMap<RunId, Assignment> {
        &self.runs
    }

    pub fn backlog_seconds(&self) -> f64 {
        self.backlog_seconds
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn threads(&self) -> usize {
        self.info.nthreads.max(1) as usize
    }

    pub fn has_idle_thread(&self) -> bool {
        !self.is_leaving && self.runs.len() < self.threads()
    }

    /// Whether all its threads are held by long runs, so that any other would wait for who knows how long.
    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    pub fn check_for_stall(&mut self, now: Duration, after: Duration) {
        self.is_stalled = self.thread_holders >= self.threads()
            && now.saturating_sub(self.threads_changed_at) >= after;
    }

    /// The runs that it can have started. It takes them in order, and a split beyond its threads too.
    pub fn started_runs(&self) -> impl Iterator<Item = RunId> {
        let runs = self.runs.iter().take(self.threads() + 1).enumerate();
        let started =
            runs.filter(|(place, (_, run))| *place < self.threads() || !run.holds_a_thread());
        started.map(|(_, (id, _))| *id)
    }

    /// Those of its started runs that get time on a thread. A split gets none while other runs hold all.
    pub fn runs_on_threads(&self) -> impl Iterator<Item = &Assignment> {
        let started = self.started_runs().map(|run| &self.runs[&run]);
        let holders =
            self.runs.values().take(self.threads() + 1).filter(|run| run.holds_a_thread());
        let has_free_thread = holders.count() < self.threads();
        started.filter(move |run| run.holds_a_thread() || has_free_thread)
    }

    /// When a run got its thread, as far as the scheduler can tell.
    pub fn start_of(&self, run: &Assignment) -> Duration {
        if self.threads() == 1 && run.holds_a_thread() {
            run.sent_at.max(self.run_ended_at)
        } else {
            run.sent_at
        }
    }

    /// What holds up a job here, or with `None` the worker itself.
    pub fn waits_of(&self, job: Option<JobId>) -> impl Iterator<Item = Wait> {
        let silence = (self.health.silence > 2 * HEARTBEAT).then(|| Wait {
            seconds: Some(self.health.silence.as_secs_f64()),
            ..Wait::new(Awaited::Link, "the scheduler has heard no heartbeat".to_owned())
        });
        let own = self
            .health
            .waits
            .iter()
            .filter(move |(of, _)| *of == job)
            .map(|(_, wait)| wait.clone());
        silence
            .into_iter()
            .chain(own)
            .map(|wait| Wait { worker: Some(self.info.name.clone()), ..wait })
    }

    /// Whether it should be given another run. It gets one more than it has threads, so that no
    /// thread waits for the scheduler, and more still if they are short.
    pub fn has_room(&self) -> bool {
        let is_isolating = self.runs.values().next().is_some_and(|run| run.is_isolated);
        !is_isolating
            && !self.is_leaving
            && (self.runs.len() <= self.threads()
                || self.backlog_seconds < self.threads() as f64 * PREFETCH_SECONDS)
    }

    /// Whether it could run the kind once its present runs have ended.
    pub fn supports(&self, kind: &Kind) -> bool {
        !self.is_leaving
            && self.info.functions.contains(&kind.function)
            && covers(&self.info.resources, &kind.resources)
    }

    /// Whether it has the kind's function, and its resources are free now.
    pub fn can_start(&self, kind: &Kind) -> bool {
        self.info.functions.contains(&kind.function) && covers(&self.free, &kind.resources)
    }

    pub fn start_run(&mut self, run: RunId, assignment: Assignment, now: Duration) {
        if assignment.holds_a_thread() {
            self.thread_holders += 1;
            if self.thread_holders <= self.threads() {
                self.threads_changed_at = now;
            }
        }
        self.backlog_seconds += assignment.estimated_seconds;
        for (name, amount) in &assignment.kind.resources {
            if let Some(free) = self.free.get_mut(name) {
                *free -= amount;
            }
        }
        self.runs.insert(run, assignment);
    }

    pub fn end_run(&mut self, run: RunId, now: Duration) -> Option<Assignment> {
        let assignment = self.runs.remove(&run)?;
        self.run_ended_at = now;
        if assignment.holds_a_thread() {
            let earlier = self.runs.iter().take_while(|(id, _)| **id < run);
            let earlier = earlier.filter(|(_, run)| run.holds_a_thread());
            if earlier.take(self.threads()).count() < self.threads() {
                self.threads_changed_at = now;
                self.is_stalled = false;
            }
            self.thread_holders -= 1;
        }
        self.backlog_seconds -= assignment.estimated_seconds;
        if self.runs.is_empty() {
            // Rounding errors must not add up.
            self.backlog_seconds = 0.0;
        }
        for (name, amount) in &assignment.kind.resources {
            if let Some(free) = self.free.get_mut(name) {
                *free += amount;
            }
        }
        Some(assignment)
    }

    /// Notes that the worker has been asked to give a run back.
    pub fn mark_revoked(&mut self, run: RunId) {
        if let Some(assignment) = self.runs.get_mut(&run) {
            assignment.is_revocable = false;
        }
    }

    pub fn start_leaving(&mut self) {
        self.is_leaving = true;
    }

    pub fn view(&self, dropped_from: Vec<JobId>) -> WorkerView {
        let WorkerInfo { name, address, pid, device, nthreads, memory_limit, resources, .. } =
            self.info.clone();
        let status = WorkerStatus {
            id: self.id(),
            name,
            address,
            pid,
            device,
            nthreads,
            memory_limit,
            resources,
            tasks: self.runs.len(),
            bytes_held: self.health.bytes_held,
            bytes_on_disk: self.health.vitals.bytes_on_disk,
            bytes_on_device: self.health.vitals.bytes_on_device,
            retiring: self.is_leaving,
            dropped_from,
        };
        WorkerView {
            status,
            version: self.info.version.clone(),
            waiting_for: self.waits_of(None).collect(),
        }
    }

    /// Panics unless its free resources and those of its runs add up.
    pub fn check(&self) {
        for (name, total) in &self.info.resources {
            let used: u32 = self.runs.values().filter_map(|run| run.kind.resources.get(name)).sum();
            assert_eq!(self.free[name] + used, *total, "resource {name}");
        }
    }
}

fn covers(have: &Resources, need: &Resources) -> bool {
    need.iter().all(|(name, amount)| have.get(name).unwrap_or(&0) >= amount)
}
