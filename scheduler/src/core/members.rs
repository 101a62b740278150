//! Which workers take part in a job, and what the job does when it loses one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use overhand_protocol::client::TaskNews;
use overhand_protocol::worker::{JobStart, ToWorker};
use overhand_protocol::{Failure, Role, RunId, TaskId, Traffic, WorkerId, code};

use super::job::Job;
use super::tasks::State;
use super::workers::{Cluster, Worker};
use crate::limits::{MAX_DEATHS, MAX_LINK_FAILURES};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Too few workers have joined the cluster.
    Gathering,
    /// The first members prove that they see the job's files.
    Preparing,
    Started,
}

/// A task that could not reach a worker. It waits until that worker is known to be dead or alive.
struct Doubt {
    task: TaskId,
    run: RunId,
    reporter: WorkerId,
    suspect: WorkerId,
    ping: u64,
}

pub struct Members {
    stage: Stage,
    min_workers: usize,
    patience: Option<Duration>,
    /// Since when the job has had too few workers.
    short_since: Duration,
    preparing: BTreeSet<WorkerId>,
    ready: BTreeSet<WorkerId>,
    pub lost: u32,
    /// The workers with a GPU that have ever been ready.
    pub with_gpu: BTreeSet<WorkerId>,
    /// The transports of the workers that have ever been ready, with no bytes.
    pub transports: Traffic,
    doubts: Vec<Doubt>,
    /// By reporter and suspect: how often the link has failed, and the last run that had begun by then.
    /// The runs up to it shared that one failure.
    link_failures: BTreeMap<(WorkerId, WorkerId), (u8, RunId)>,
    /// Workers whose reports have cost another its place.
    accusers: BTreeSet<WorkerId>,
}

impl Members {
    pub fn new(min_workers: u32, patience: Option<Duration>, now: Duration) -> Self {
        Self {
            stage: Stage::Gathering,
            min_workers: min_workers.max(1) as usize,
            patience,
            short_since: now,
            preparing: BTreeSet::new(),
            ready: BTreeSet::new(),
            lost: 0,
            with_gpu: BTreeSet::new(),
            transports: Traffic::default(),
            doubts: Vec::new(),
            link_failures: BTreeMap::new(),
            accusers: BTreeSet::new(),
        }
    }

    pub fn started(&self) -> bool {
        self.stage == Stage::Started
    }

    pub fn is_ready(&self, worker: WorkerId) -> bool {
        self.ready.contains(&worker)
    }

    /// Whether the worker has been told of the job, and has not been dropped from it.
    pub fn includes(&self, worker: WorkerId) -> bool {
        self.is_ready(worker) || self.preparing.contains(&worker)
    }

    pub fn ready(&self) -> impl Iterator<Item = WorkerId> {
        self.ready.iter().copied()
    }
}

impl Job {
    /// Invites the workers once there are enough, and starts once all of them have answered.
    pub fn muster(&mut self, cluster: &mut Cluster) {
        if self.members.stage == Stage::Gathering
            && cluster.workers.len() >= self.members.min_workers
        {
            self.members.stage = Stage::Preparing;
            // Tasks that came before any worker could not be checked then.
            let unknown = self
                .groups
                .iter()
                .find_map(|group| Self::check_function(&group.kind, cluster).err());
            self.failure = self.failure.take().or(unknown);
            self.invite(&Vec::from_iter(cluster.workers.keys().copied()), cluster);
        }
        if self.members.stage == Stage::Preparing && self.members.preparing.is_empty() {
            self.members.stage = Stage::Started;
            cluster.wake_all();
        }
    }

    pub fn worker_joined(&mut self, worker: WorkerId, cluster: &mut Cluster) {
        if self.members.stage != Stage::Gathering {
            self.invite(&[worker], cluster);
        }
    }

    fn invite(&mut self, workers: &[WorkerId], cluster: &mut Cluster) {
        let checked = cluster.workers.values().filter(|_| !self.start.required_lanes.is_empty());
        let start = Arc::new(JobStart {
            peers: checked.map(|worker| worker.peer.clone()).collect(),
            ..self.start.clone()
        });
        for &worker in workers {
            self.members.preparing.insert(worker);
            cluster.tell(worker, ToWorker::StartJob(start.clone()));
        }
    }

    pub fn worker_ready(
        &mut self,
        worker: WorkerId,
        outcome: &Result<(), Failure>,
        cluster: &mut Cluster,
    ) {
        if !self.members.includes(worker) {
            return;
        }
        match outcome {
            Ok(()) => {
                self.members.preparing.remove(&worker);
                self.members.ready.insert(worker);
                if let Some(Worker { info, .. }) = cluster.workers.get(&worker) {
                    self.members.with_gpu.extend(info.device.is_some().then_some(worker));
                    self.members.transports.add(Traffic {
                        transports: [info.transport.clone()].into(),
                        fallbacks: info.fallback.iter().map(|why| (why.clone(), 0)).collect(),
                        ..Traffic::default()
                    });
                }
                self.has_newcomers |= self.members.started();
                cluster.wake(worker);
            }
            // A worker that cannot help is no reason to give up what the others have done.
            Err(failure)
                if self.members.started() && self.members.ready().any(|other| other != worker) =>
            {
                let name = failure.worker.as_deref().unwrap_or_default();
                tracing::warn!("job {} goes on without worker {name}: {failure}", self.id);
                self.drop_member(worker, cluster);
            }
            Err(failure) => self.failure = Some(failure.clone()),
        }
    }

    pub fn check_patience(&mut self, cluster: &Cluster) {
        let members = &mut self.members;
        let (code, what) = match members.stage {
            Stage::Gathering => {
                let (joined, wanted) = (cluster.workers.len(), members.min_workers);
                (
                    code::NO_WORKERS,
                    format!(
                        "only {joined} of {wanted} workers joined; start more, or raise --wait-timeout"
                    ),
                )
            }
            _ if members.ready.is_empty() && members.preparing.is_empty() => {
                (code::CLUSTER_LOST, "the job lost all its workers, and no other joined".to_owned())
            }
            _ => return members.short_since = cluster.now,
        };
        if let Some(patience) =
            members.patience.filter(|patience| cluster.now - members.short_since >= *patience)
        {
            self.failure = Some(Failure::new(code, format!("after {patience:?}, {what}")));
        }
    }

    /// Tells every member that the job is over.
    pub fn dismiss(&self, abandoned: bool, cluster: &mut Cluster) {
        for &worker in self.members.ready.iter().chain(&self.members.preparing) {
            cluster.tell(worker, ToWorker::EndJob { job: self.id, abandoned });
        }
    }

    /// The worker has already left the cluster. Its tasks are under suspicion.
    pub fn worker_died(&mut self, worker: &Worker, cluster: &mut Cluster) {
        let mut killers = Vec::new();
        for (run, assigned) in worker.runs.iter().filter(|(_, assigned)| assigned.job == self.id) {
            let Some(task) = self.tasks.get_mut(&assigned.task) else { continue };
            let is_current =
                matches!(task.state, State::Running { run: current, .. } if current == *run);
            if is_current && !worker.leaving {
                task.deaths += 1;
                killers.extend((task.deaths >= MAX_DEATHS).then_some(assigned));
            }
        }
        for assigned in killers {
            let (task, function) = (assigned.task, &assigned.kind.function);
            let what = format!(
                "{MAX_DEATHS} workers died while they ran task {task} ({function}); look at their logs"
            );
            self.fail(
                task,
                Arc::new(Failure::new(code::TASK_KILLS_WORKERS, what).on(&worker.info.name)),
                cluster,
            );
        }
        self.drop_member(worker.peer.id, cluster);
    }

    /// The worker has left the cluster with nothing that the job needs.
    pub fn worker_retired(&mut self, worker: WorkerId, cluster: &mut Cluster) {
        self.members.ready.remove(&worker);
        self.drop_member(worker, cluster);
    }

    /// Forgets all that the job has on a worker. Everything elsewhere stays where it is.
    fn drop_member(&mut self, worker: WorkerId, cluster: &mut Cluster) {
        let was_ready = self.members.ready.remove(&worker);
        if (self.members.preparing.remove(&worker) || was_ready)
            && cluster.workers.contains_key(&worker)
        {
            cluster.tell(worker, ToWorker::EndJob { job: self.id, abandoned: false });
        }
        self.members.lost += u32::from(was_ready);
        self.groups.iter_mut().for_each(|group| group.queue.forget(worker));
        self.end_moves_of(worker);
        self.exchanges.iter_mut().for_each(|exchange| self.dirty.extend(exchange.disown(worker)));
        self.resolve_doubts(|doubt| doubt.suspect == worker || doubt.reporter == worker);
        let mut touched = Vec::from_iter(
            self.tasks.iter().filter(|(_, task)| task.concerns(worker)).map(|(id, _)| *id),
        );
        touched.sort();
        for id in touched {
            let Some(task) = self.tasks.get_mut(&id) else { continue };
            if let State::Held { holders, run, bytes } = &mut task.state {
                let was_first = holders[0] == worker;
                holders.retain(|holder| *holder != worker);
                match holders.first().and_then(|holder| cluster.peer(*holder)) {
                    Some(peer) if was_first => {
                        let news = TaskNews::Held(*run, *bytes, peer);
                        self.tell_news(id, news, cluster);
                    }
                    Some(_) => {}
                    None => self.set_state(id, State::Idle, cluster),
                }
            } else if task.state.is_active() {
                self.set_state(id, State::Waiting, cluster);
            }
        }
        self.settle(cluster);
    }

    /// Holds a task back until it is known why it could not reach the suspect.
    pub fn doubt(
        &mut self,
        task: TaskId,
        run: RunId,
        reporter: WorkerId,
        suspect: WorkerId,
        cluster: &mut Cluster,
    ) {
        if let Some(held) = self.tasks.get_mut(&task).filter(|_| self.members.is_ready(suspect)) {
            held.doubts += 1;
            self.members.doubts.push(Doubt {
                task,
                run,
                reporter,
                suspect,
                ping: cluster.ping(suspect),
            });
        }
    }

    /// The suspect has answered a ping, so the links that failed before it are at fault.
    pub fn judge_links(&mut self, suspect: WorkerId, ping: u64, cluster: &mut Cluster) {
        for Doubt { run, reporter, .. } in
            self.resolve_doubts(|doubt| doubt.suspect == suspect && doubt.ping <= ping)
        {
            let (failures, counted_to) =
                self.members.link_failures.entry((reporter, suspect)).or_insert((0, RunId(0)));
            if run > *counted_to {
                (*failures, *counted_to) = (failures.saturating_add(1), cluster.last_run());
            }
            if *failures >= MAX_LINK_FAILURES
                && self.has_member(reporter)
                && self.has_member(suspect)
            {
                // A worker that cannot reach a second peer is likely the one at fault.
                let dropped =
                    if self.members.accusers.insert(reporter) { suspect } else { reporter };
                let name = |id| cluster.workers.get(&id).map_or("", |worker| &worker.info.name);
                tracing::warn!(
                    "worker {} cannot reach worker {}, so job {} goes on without {}",
                    name(reporter),
                    name(suspect),
                    self.id,
                    name(dropped)
                );
                self.drop_member(dropped, cluster);
            }
        }
        self.settle(cluster);
    }

    /// Lets the tasks of some doubts run again.
    fn resolve_doubts(&mut self, mut test: impl FnMut(&Doubt) -> bool) -> Vec<Doubt> {
        let resolved = Vec::from_iter(self.members.doubts.extract_if(.., |doubt| test(doubt)));
        for doubt in &resolved {
            self.tasks
                .entry(doubt.task)
                .and_modify(|task| task.doubts = task.doubts.saturating_sub(1));
            self.dirty.push(doubt.task);
        }
        resolved
    }

    /// Why a task can never run again, if its place has gone.
    pub fn stranded(&self, role: Role, cluster: &Cluster) -> Option<Failure> {
        let what = match role {
            Role::Data { .. } => "scattered data was lost, and cannot be computed again",
            Role::On(worker) if !cluster.workers.contains_key(&worker) => {
                "the task's worker has left"
            }
            Role::On(worker)
                if self.members.stage != Stage::Gathering && !self.members.includes(worker) =>
            {
                "the task's worker no longer takes part in the job"
            }
            _ => return None,
        };
        Some(Failure::new(code::DATA_LOST, what))
    }
}
