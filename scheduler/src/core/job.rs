//! A job's state, its start and end, and what it tells of its progress.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use overhand_protocol::client::ToClient;
use overhand_protocol::worker::JobStart;
use overhand_protocol::{
    Failure, JobId, JobSpec, JobState, JobStatus, Kind, Phase, RunId, TaskId, TaskMap, Traffic,
    WorkerId, code,
};

use super::exchange::Exchange;
use super::members::Members;
use super::moves::Move;
use super::queue::Queue;
use super::tasks::Task;
use super::workers::Cluster;
use super::{ClientId, Instruction};
use crate::limits::{MAX_EXCHANGES, OVERHEAD_SECONDS, UNKNOWN_SECONDS};

/// The tasks of one kind.
pub struct Group {
    pub kind: Arc<Kind>,
    pub function: Arc<str>,
    pub queue: Queue,
    /// A moving average of how long its tasks take.
    seconds: Option<f64>,
    pub total: u64,
    pub done: u64,
    /// From the first start to the last end.
    span: Option<(Duration, Duration)>,
}

impl Group {
    pub fn new(kind: Kind) -> Self {
        let function = kind.function.as_str().into();
        Self {
            kind: Arc::new(kind),
            function,
            queue: Queue::default(),
            seconds: None,
            total: 0,
            done: 0,
            span: None,
        }
    }

    pub fn estimate(&self) -> f64 {
        self.seconds.unwrap_or(UNKNOWN_SECONDS) + OVERHEAD_SECONDS
    }

    pub fn learn(&mut self, seconds: f64) {
        self.seconds = Some(self.seconds.map_or(seconds, |before| 0.75 * before + 0.25 * seconds));
    }

    pub fn was_active(&mut self, now: Duration) {
        self.span.get_or_insert((now, now)).1 = now;
    }
}

pub struct Job {
    pub id: JobId,
    pub client: ClientId,
    name: String,
    pub start: JobStart,
    pub members: Members,
    pub tasks: TaskMap<Task>,
    /// An id is never used again, since other tasks may still list a forgotten one.
    pub last_task: Option<TaskId>,
    pub active_tasks: u32,
    pub groups: Vec<Group>,
    pub group_of: HashMap<Arc<Kind>, u32>,
    pub exchanges: Vec<Exchange>,
    pub moves: BTreeMap<u64, Move>,
    pub moves_made: u64,
    /// Workers have joined since the partitions were shared out.
    pub has_newcomers: bool,
    /// Results of leaving workers, and who has been asked to fetch each.
    pub copying: HashMap<RunId, WorkerId>,
    /// Tasks whose state may be out of date. Those that might be let go wait in `unsure` until all
    /// others have said what they need.
    pub dirty: Vec<TaskId>,
    pub unsure: Vec<TaskId>,
    pub priorities_made: u64,
    pub tickets_made: u64,
    /// The work that it has been given, for fairness between one client's jobs.
    pub served: f64,
    pub traffic: Traffic,
    /// Ends the job at the next decision.
    pub failure: Option<Failure>,
    reported: Option<JobStatus>,
    pub error: Option<String>,
}

impl Job {
    pub fn new(
        id: JobId,
        client: ClientId,
        spec: JobSpec,
        cluster: &mut Cluster,
    ) -> Result<Self, Failure> {
        let JobSpec { name, plan, exchanges, min_workers, patience, required_lanes, graph } = spec;
        let partitions: u64 = exchanges.iter().copied().map(u64::from).sum();
        if exchanges.len() > MAX_EXCHANGES || partitions > graph.tasks.len() as u64 {
            let limit = format!(
                "a job has at most {MAX_EXCHANGES} exchanges, and a task for each partition"
            );
            return Err(Failure::new(code::BAD_GRAPH, limit));
        }
        let mut job = Self {
            id,
            client,
            name,
            start: JobStart { job: id, plan, required_lanes, peers: Vec::new() },
            members: Members::new(min_workers, patience, cluster.now),
            tasks: TaskMap::default(),
            last_task: None,
            active_tasks: 0,
            groups: Vec::new(),
            group_of: HashMap::new(),
            exchanges: Vec::new(),
            moves: BTreeMap::new(),
            moves_made: 0,
            has_newcomers: false,
            copying: HashMap::new(),
            dirty: Vec::new(),
            unsure: Vec::new(),
            priorities_made: 0,
            tickets_made: 0,
            served: 0.0,
            traffic: Traffic::default(),
            failure: None,
            reported: None,
            error: None,
        };
        job.admit_first(graph, &exchanges, cluster)?;
        Ok(job)
    }

    /// Does what follows from the events since the last decision.
    pub fn advance(&mut self, cluster: &mut Cluster) {
        self.muster(cluster);
        self.settle(cluster);
        if self.members.started() {
            (0..self.exchanges.len()).for_each(|exchange| self.find_owners(exchange, cluster));
            self.welcome_newcomers(cluster);
            self.order_hand_overs(cluster);
            self.settle(cluster);
        }
    }

    pub fn tick(&mut self, cluster: &mut Cluster) {
        self.check_patience(cluster);
        let status = self.status();
        if self.reported.as_ref() != Some(&status) {
            self.reported = Some(status.clone());
            self.tell_client(ToClient::Progress(Box::new(status)), cluster);
        }
    }

    pub fn function_of(&self, task: TaskId) -> Option<Arc<str>> {
        Some(self.groups[self.tasks.get(&task)?.group as usize].function.clone())
    }

    pub fn tell_client(&self, message: ToClient, cluster: &mut Cluster) {
        cluster.out.push(Instruction::Client(self.client, message));
    }

    pub fn has_member(&self, worker: WorkerId) -> bool {
        self.members.is_ready(worker)
    }

    pub fn status(&self) -> JobStatus {
        let mut phases: Vec<Phase> = Vec::new();
        let mut places = BTreeMap::new();
        for group in self.groups.iter().filter(|group| group.total > 0) {
            let place = *places.entry(&group.function).or_insert(phases.len());
            if place == phases.len() {
                phases.push(Phase {
                    name: group.function.to_string(),
                    done: 0,
                    total: 0,
                    seconds: 0.0,
                });
            }
            let phase = &mut phases[place];
            phase.done += group.done;
            phase.total += group.total;
            phase.seconds =
                phase.seconds.max(group.span.map_or(0.0, |(from, to)| (to - from).as_secs_f64()));
        }
        let shares = phases.iter().map(|phase| phase.done as f64 / phase.total as f64);
        let mut traffic = self.traffic.clone();
        if traffic.transports.is_empty() {
            // No shard has left its worker, so name what would have carried one.
            traffic.add(self.members.transports.clone());
        }
        JobStatus {
            id: self.id,
            name: self.name.clone(),
            state: if self.members.started() { JobState::Running } else { JobState::Waiting },
            progress: shares.fold(0.0, |sum, share| sum + share) / phases.len().max(1) as f64,
            phases,
            workers: self.members.ready().count(),
            gpus: self
                .members
                .ready()
                .filter(|worker| self.members.with_gpu.contains(worker))
                .count(),
            workers_lost: self.members.lost,
            error: self.error.clone(),
            traffic,
        }
    }
}
