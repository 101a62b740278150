//! What all jobs share: the workers, the clock, and the instructions so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use overhand_protocol::client::ToClient;
use overhand_protocol::worker::{ToWorker, WorkerInfo};
use overhand_protocol::{Failure, Kind, Peer, RunId, WorkerId, code};

use super::events::{ClientId, Instruction};
use super::worker::{Assignment, Health, Worker};

/// Orders workers from the idlest.
type Rank = (usize, WorkerId);

fn rank(worker: &Worker) -> Rank {
    (worker.runs().len() * 1024 / worker.threads(), worker.id())
}

/// The workers, and the core's way to send to them and to clients.
///
/// Each worker that has room for a run is either *awake*, and will be offered a task at the next
/// decision, or *parked*, because it was offered and found none. A parked worker costs nothing until
/// something that could give it a task wakes it.
#[derive(Default)]
pub struct Cluster {
    now: Duration,
    wall_clock: f64,
    last_fence: u64,
    workers: BTreeMap<WorkerId, Worker>,
    /// The worker that left last, which the log still names while its runs are taken from it.
    departed: Option<(WorkerId, Arc<str>)>,
    awake: BTreeSet<Rank>,
    parked: BTreeSet<Rank>,
    instructions: Vec<Instruction>,
    runs_started: u64,
    pings_sent: u64,
}

impl Cluster {
    /// The time of the event that is being handled.
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// In seconds since 1970. It is only shown, and nothing is decided by it.
    pub fn wall_clock(&self) -> f64 {
        self.wall_clock
    }

    pub fn set_wall_clock(&mut self, seconds: f64) {
        self.wall_clock = seconds;
    }

    pub fn count_fences_from(&mut self, first: u64) {
        self.last_fence = first;
    }

    /// The fence of a new review.
    pub fn next_fence(&mut self) -> u64 {
        self.last_fence += 1;
        self.last_fence
    }

    pub fn instruct(&mut self, instruction: Instruction) {
        self.instructions.push(instruction);
    }

    pub fn send(&mut self, worker: WorkerId, message: ToWorker) {
        self.instruct(Instruction::Worker(worker, message));
    }

    pub fn send_to_client(&mut self, client: ClientId, message: ToClient) {
        self.instruct(Instruction::Client(client, message));
    }

    pub fn take_instructions(&mut self) -> Vec<Instruction> {
        std::mem::take(&mut self.instructions)
    }

    /// Asks a worker for a sign of life, and gives the number that its answer will carry.
    pub fn ping(&mut self, id: WorkerId) -> u64 {
        self.pings_sent += 1;
        self.send(id, ToWorker::Ping { number: self.pings_sent });
        self.pings_sent
    }

    pub fn worker(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.get(&id)
    }

    /// In the order that they joined.
    pub fn workers(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.workers.values()
    }

    pub fn worker_ids(&self) -> Vec<WorkerId> {
        self.workers.keys().copied().collect()
    }

    pub fn peer(&self, id: WorkerId) -> Option<Arc<Peer>> {
        self.worker(id).map(|worker| worker.peer().clone())
    }

    /// A worker's name, for the log. It is empty for one that left a while ago.
    pub fn name(&self, id: WorkerId) -> &str {
        match (self.worker(id), &self.departed) {
            (Some(worker), _) => worker.name(),
            (None, Some((departed, name))) if *departed == id => name,
            _ => "",
        }
    }

    pub fn health(&mut self, id: WorkerId) -> Option<&mut Health> {
        self.workers.get_mut(&id).map(|worker| &mut worker.health)
    }

    /// Fails if there are workers, and none of them has the kind's function.
    pub fn check_function(&self, kind: &Kind) -> Result<(), Failure> {
        let has_it = |worker: &Worker| worker.info().functions.contains(&kind.function);
        if self.workers.is_empty() || kind.function == Kind::DATA || self.workers().any(has_it) {
            return Ok(());
        }
        let function = &kind.function;
        let what =
            format!("no worker has the function {function:?}; build it into the workers' binary");
        Err(Failure::new(code::BAD_GRAPH, what))
    }

    pub fn add(&mut self, id: WorkerId, info: WorkerInfo) {
        let worker = Worker::new(id, info);
        self.awake.insert(rank(&worker));
        self.workers.insert(id, worker);
    }

    pub fn remove(&mut self, id: WorkerId) -> Option<Worker> {
        let worker = self.workers.remove(&id)?;
        self.departed = Some((id, worker.name().clone()));
        self.awake.remove(&rank(&worker));
        self.parked.remove(&rank(&worker));
        for other in self.workers.values_mut() {
            other.health.links.remove(&id);
        }
        Some(worker)
    }

    /// Books a run on a worker, and names it. The caller sends it.
    pub fn start_run(&mut self, id: WorkerId, assignment: Assignment) -> RunId {
        self.runs_started += 1;
        let run = self.last_run();
        let now = self.now;
        self.update(id, |worker| worker.start_run(run, assignment, now));
        run
    }

    /// The run that was started last. Ids count up, so they tell which of two runs began first.
    pub fn last_run(&self) -> RunId {
        RunId(self.runs_started)
    }

    pub fn end_run(&mut self, id: WorkerId, run: RunId) -> Option<Assignment> {
        let now = self.now;
        self.update(id, |worker| worker.end_run(run, now))?
    }

    /// Notes which workers have had all their threads held by the same runs for this long.
    pub fn find_stalled(&mut self, after: Duration) {
        for worker in self.workers.values_mut() {
            worker.check_for_stall(self.now, after);
        }
    }

    /// The compute threads of all workers.
    pub fn threads(&self) -> u64 {
        self.workers().map(|worker| worker.threads() as u64).sum()
    }

    /// Asks a worker to give a run back, if it still can.
    pub fn revoke(&mut self, id: WorkerId, run: RunId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.mark_revoked(run);
            self.send(id, ToWorker::Revoke(run));
        }
    }

    /// Gives a worker no more runs, and takes back those that another could run.
    pub fn start_leaving(&mut self, id: WorkerId) {
        self.update(id, Worker::start_leaving);
        self.send(id, ToWorker::Retire);
        let runs = self.worker(id).into_iter().flat_map(Worker::runs);
        let revocable = runs.filter(|(_, assignment)| assignment.can_run_anywhere());
        for run in Vec::from_iter(revocable.map(|(run, _)| *run)) {
            self.revoke(id, run);
        }
    }

    /// Changes a worker in a way that may change its rank, and wakes it if it then has room.
    fn update<T>(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        let worker = self.workers.get_mut(&id)?;
        self.awake.remove(&rank(worker));
        self.parked.remove(&rank(worker));
        let result = change(worker);
        if worker.has_room() {
            self.awake.insert(rank(worker));
        }
        Some(result)
    }

    /// Gives the idlest worker that is awake. It is parked, until it is given a run or woken.
    pub fn next_to_offer(&mut self) -> Option<WorkerId> {
        let (load, id) = self.awake.pop_first()?;
        self.parked.insert((load, id));
        Some(id)
    }

    pub fn wake(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get(&id)
            && self.parked.remove(&rank(worker))
        {
            self.awake.insert(rank(worker));
        }
    }

    /// Wakes the idlest parked worker that passes `test`.
    pub fn wake_one(&mut self, test: impl Fn(&Worker) -> bool) {
        let found = self.parked.iter().find(|(_, id)| self.workers.get(id).is_some_and(&test));
        if let Some(&(_, id)) = found {
            self.wake(id);
        }
    }

    pub fn wake_all(&mut self) {
        self.awake.append(&mut self.parked);
    }

    /// Panics if the state contradicts itself.
    pub fn check(&self) {
        for worker in self.workers() {
            let is_listed =
                self.awake.contains(&rank(worker)) || self.parked.contains(&rank(worker));
            assert_eq!(worker.has_room(), is_listed, "a worker with room is overlooked");
            worker.check();
        }
    }
}
