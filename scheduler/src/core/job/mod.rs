//! A job: its parts, and what passes between them.

mod activity;
mod check;
mod membership;
mod owners;
mod queueing;
mod retirement;
mod runs;
mod stalls;
mod transitions;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use overhand_protocol::overview::Note;
use overhand_protocol::peer::scattered_run;
use overhand_protocol::worker::JobStart;
use overhand_protocol::{
    Failure, Graph, JobId, JobSpec, JobState, JobStatus, KeepShards, Role, RunId, TaskId, Traffic,
    WorkerId, code,
};

use super::blame::Blame;
use super::cluster::Cluster;
use super::events::ClientId;
use super::exchange::Exchange;
use super::graph::{State, TaskGraph};
use super::kinds::Kinds;
use super::link_faults::LinkFaults;
use super::members::Members;
use super::placement::Queues;
use super::progress::{Progress, share_done};
use super::retirements::CopyOrder;
use crate::limits::MAX_EXCHANGES;

/// A graph of tasks, from its submission to its end: a client's own, or one round of a table job. No
/// client hears of a round, and the failure of any of its tasks ends it.
///
/// Its state is in parts that never change each other. An event changes a fact in one part, which
/// gives the tasks that this may affect. Those are marked stale in the graph, and one rule in
/// `transitions` then decides their states anew. So recovery is no special case: a lost result is
/// just a needed task that is not held.
///
/// | File | Events |
/// | --- | --- |
/// | `membership` | Workers join the job and are lost, and links between them fail |
/// | `queueing`, `runs` | A task is queued, is chosen for a worker, runs and ends |
/// | `owners` | An exchange's partitions get owners, and move |
/// | `stalls` | Idle workers take over what waits behind a long task |
/// | `retirement` | A worker gives up its data before it leaves |
/// | `activity` | A user asks what it is doing |
pub struct Job {
    id: JobId,
    client: ClientId,
    name: String,
    user: String,
    /// In seconds since 1970.
    submitted: f64,
    /// What each member is sent when it is invited.
    invitation: JobStart,
    keep_shards: KeepShards,
    graph: TaskGraph,
    kinds: Kinds,
    queues: Queues,
    exchanges: Vec<Exchange>,
    members: Members,
    link_faults: LinkFaults,
    blame: Blame,
    progress: Progress,
    /// What its tasks read of the job's input if none is lost.
    input_bytes: u64,
    /// What the runs that have ended, or were lost, have read of the job's input.
    input_bytes_read: u64,
    /// The workers that are never invited.
    left_out: BTreeSet<WorkerId>,
    /// The workers that it has dropped because a call to storage hung, and what each said.
    stuck: Vec<(WorkerId, Failure)>,
    /// Why it goes on without some workers.
    notes: Vec<Note>,
    /// The members that have lent shards to others.
    lenders: BTreeSet<WorkerId>,
    /// Workers have become ready since the partitions were shared out.
    has_newcomers: bool,
    /// The results of retiring workers, and who has been asked to fetch each.
    copies_ordered: HashMap<RunId, CopyOrder>,
    /// Ends the job at the next decision.
    failure: Option<Failure>,
}

impl Job {
    pub fn new(
        id: JobId,
        client: ClientId,
        spec: JobSpec,
        cluster: &mut Cluster,
    ) -> Result<Self, Failure> {
        let JobSpec {
            name,
            user,
            io_timeout,
            plan,
            exchanges,
            min_workers,
            patience,
            required_lanes,
            keep_shards,
            graph,
        } = spec;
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
            user,
            submitted: cluster.wall_clock(),
            invitation: JobStart {
                job: id,
                plan,
                required_lanes,
                io_timeout,
                peers: Vec::new(),
                threads: 0,
            },
            keep_shards,
            graph: TaskGraph::default(),
            kinds: Kinds::default(),
            queues: Queues::default(),
            exchanges: Vec::new(),
            members: Members::new(min_workers, patience, cluster.now()),
            link_faults: LinkFaults::default(),
            blame: Blame::default(),
            progress: Progress::default(),
            input_bytes: graph
                .tasks
                .iter()
                .map(|task| task.input_bytes)
                .fold(0, u64::saturating_add),
            input_bytes_read: 0,
            left_out: BTreeSet::new(),
            stuck: Vec::new(),
            notes: Vec::new(),
            lenders: BTreeSet::new(),
            has_newcomers: false,
            copies_ordered: HashMap::new(),
            failure: None,
        };
        let order = job.validate(&graph, exchanges.len(), cluster)?;
        job.exchanges = Exchange::of_graph(id, &graph.tasks, &exchanges)?;
        job.add_tasks(graph, order, cluster);
        Ok(job)
    }

    /// Adds all the tasks of a later graph, or none. Only a job's first graph may have exchanges.
    pub fn extend(&mut self, graph: Graph, cluster: &mut Cluster) -> Result<(), Failure> {
        let order = self.validate(&graph, 0, cluster)?;
        self.add_tasks(graph, order, cluster);
        Ok(())
    }

    fn validate(
        &self,
        graph: &Graph,
        exchanges: usize,
        cluster: &Cluster,
    ) -> Result<Vec<usize>, Failure> {
        for kind in &graph.kinds {
            cluster.check_function(kind)?;
        }
        self.kinds.check_room_for(&graph.kinds)?;
        self.graph.validate(graph, exchanges)
    }

    /// The tasks stay stale until the next decision, so the client hears of its job before any task.
    fn add_tasks(&mut self, graph: Graph, order: Vec<usize>, cluster: &mut Cluster) {
        let kinds = Vec::from_iter(graph.kinds.into_iter().map(|kind| self.kinds.add(kind)));
        let mut specs = Vec::from_iter(graph.tasks.into_iter().map(Some));
        self.graph.reserve(specs.len());
        let mut scattered = Vec::new();
        for mut spec in order.into_iter().filter_map(|place| specs[place].take()) {
            if let Role::Data { bytes } = spec.role {
                let mut holders = std::mem::take(&mut spec.holders);
                holders.sort();
                holders.dedup();
                holders.retain(|holder| self.members.contains(*holder));
                if !holders.is_empty() {
                    let run = scattered_run(self.id, spec.id);
                    scattered.push((spec.id, State::Held { run, bytes, holders }));
                }
            }
            let kind = kinds[spec.kind as usize];
            self.progress.on_task_added(kind);
            self.graph.add(spec, kind);
        }
        for (task, held) in scattered {
            self.transition(task, held, cluster);
        }
    }

    pub fn id(&self) -> JobId {
        self.id
    }

    pub fn client(&self) -> ClientId {
        self.client
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The input that has been read, over its size. `None` if the job only reads for the planner.
    pub fn input_passes(&self) -> Option<f64> {
        (self.input_bytes > 0).then(|| self.input_bytes_read as f64 / self.input_bytes as f64)
    }

    pub fn leave_out(&mut self, workers: BTreeSet<WorkerId>) {
        self.left_out = workers;
    }

    pub fn stuck_workers(&self) -> &[(WorkerId, Failure)] {
        &self.stuck
    }

    pub fn on_rows(&mut self, task: TaskId, read: u64, written: u64) {
        if self.graph.get(task).is_some() {
            self.progress.on_rows(task, read, written);
        }
    }

    pub fn rows_written(&self) -> u64 {
        self.progress.rows().1
    }

    /// Whether it is a round, and has done all that it is for.
    pub fn is_finished_round(&self) -> bool {
        self.id.is_round() && self.members.has_started() && !self.has_active_tasks()
    }

    pub fn has_active_tasks(&self) -> bool {
        self.graph.has_active_tasks()
    }

    /// How many tasks it remembers.
    pub fn task_count(&self) -> usize {
        self.graph.iter().len()
    }

    pub fn function_of(&self, task: TaskId) -> Option<Arc<str>> {
        Some(self.kinds[self.graph.get(task)?.kind].function.clone())
    }

    /// Does what follows from the events since the last decision. If it fails, the job must end.
    pub fn advance(&mut self, cluster: &mut Cluster) -> Result<(), Failure> {
        self.start_if_ready(cluster);
        self.update_stale_tasks(cluster);
        if self.members.has_started() {
            self.assign_owners(cluster);
            self.share_with_newcomers(cluster);
            self.order_hand_overs(cluster);
            self.update_stale_tasks(cluster);
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn on_tick(&mut self, cluster: &mut Cluster) {
        if let Err(failure) = self.members.check_patience(cluster.workers().len(), cluster.now()) {
            self.failure = Some(failure);
        }
        self.relieve_stalled_members(cluster);
    }

    pub fn on_spilled(&mut self, bytes: u64) {
        self.progress.on_traffic(Traffic { bytes_spilled: bytes, ..Traffic::default() });
    }

    pub fn status(&self) -> JobStatus {
        let phases = self.progress.phases(&self.kinds);
        let mut traffic = self.progress.traffic().clone();
        if traffic.transports.is_empty() {
            // No shard has left its worker, so name what would have carried one.
            traffic.add(self.members.transports().clone());
        }
        JobStatus {
            id: self.id,
            name: self.name.clone(),
            state: if self.members.has_started() { JobState::Running } else { JobState::Waiting },
            progress: share_done(&phases),
            phases,
            workers: self.members.ready().len(),
            gpus: self.members.gpus(),
            workers_lost: self.members.lost(),
            error: self.progress.first_error().cloned(),
            traffic,
        }
    }
}
