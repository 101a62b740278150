//! A whole cluster in one thread: the real scheduler core, and each worker's real runs, credits and inboxes.
//!
//! Every message and every step of work is one action. A seed decides which happens next, so a seed
//! is a complete order of events.

mod graphs;
mod leaving;
mod scenarios;
mod sending;
mod state;
mod store;
mod worker;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use fastrand::Rng;
use overhand_protocol::client::{Answer, FromClient, TaskNews, ToClient};
use overhand_protocol::{Failure, JobId, KeepShards, TaskId, WorkerId};
use overhand_scheduler::core::{ClientId, Core, Event, Instruction};
use overhand_table::Planned;

pub use self::graphs::{exchange, task};
pub use self::scenarios::{large_exchange, planned_shuffle, random_run};
use self::state::{Action, Work, Worker};
pub use self::store::Room;

const TICK: Duration = Duration::from_millis(100);
const WORKER_TTL: Duration = Duration::from_secs(3);
const STEAL_AFTER: Duration = Duration::from_secs(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// What the scheduler's core has had to do.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    /// Events, apart from ticks and heartbeats.
    pub events: u64,
    /// Instructions.
    pub instructions: u64,
    /// Real time in the core.
    pub time: Duration,
    /// The workers and partitions in the lists of owners that it has sent.
    pub owners_sent: u64,
}

/// What splits have sent to owners.
#[derive(Debug, Clone, Copy, Default)]
pub struct Flow {
    /// Frames, requests for credit and seals, with their replies.
    pub messages: u64,
    /// In those frames.
    pub bytes: u64,
    /// Each is one entry in its owner's index.
    pub shards: u64,
    /// What the owners have had no memory for.
    pub spilled_bytes: u64,
    /// The steps in which a split has found that its credit has yet to come.
    pub waits: u64,
    /// How often an owner has had no room on its disk either.
    pub withdrawals: u64,
}

/// What a client has heard.
#[derive(Default)]
pub struct Client {
    outbox: VecDeque<FromClient>,
    /// In order.
    pub answers: Vec<Result<Answer, Failure>>,
    /// The last word on each task.
    pub news: HashMap<(JobId, TaskId), TaskNews>,
    /// Jobs that have failed.
    pub ended: HashMap<JobId, Failure>,
}

/// The cluster.
pub struct Simulation {
    /// Decides everything.
    pub random: Rng,
    /// The scheduler.
    pub core: Core,
    /// Whether invariants are checked after each event, and shards really move.
    thorough: bool,
    now: Duration,
    step_time: Duration,
    ticked: Duration,
    workers: BTreeMap<WorkerId, Worker>,
    workers_made: u64,
    /// By number.
    pub clients: Vec<Client>,
    actions: Vec<Action>,
    /// Pairs of workers that cannot reach each other.
    cut: BTreeSet<[WorkerId; 2]>,
    /// A worker whose runs do not end for now, unless they are revoked.
    pub hold_work_of: Option<WorkerId>,
    /// So far.
    pub cost: Cost,
    /// Each start of a task, in order.
    pub starts: Vec<(WorkerId, JobId, TaskId)>,
    /// How many results were fetched from another worker.
    pub fetches: u64,
    /// How many splits read their piece, and did not send a kept copy.
    pub reads: u64,
    /// When the jobs that are submitted keep their shards.
    pub keep_shards: KeepShards,
    /// How many of the next fetches fail, with no link at fault.
    pub fetches_to_fail: u32,
    /// So far.
    pub flow: Flow,
    /// Gives the sizes of batches, where shards do not really move.
    planned: Option<Planned>,
    /// How many shards were handed from one owner to the next.
    pub shards_handed: u64,
    /// The most results that were held at once.
    pub most_held: usize,
}

impl Simulation {
    /// A scheduler with no workers, and three clients.
    pub fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            core: Core::new(WORKER_TTL, STEAL_AFTER),
            thorough: true,
            now: Duration::ZERO,
            step_time: Duration::from_millis(1),
            ticked: Duration::ZERO,
            workers: BTreeMap::new(),
            workers_made: 0,
            clients: (0..3).map(|_| Client::default()).collect(),
            actions: Vec::new(),
            cut: BTreeSet::new(),
            hold_work_of: None,
            cost: Cost::default(),
            starts: Vec::new(),
            fetches: 0,
            reads: 0,
            keep_shards: KeepShards::Auto,
            fetches_to_fail: 0,
            flow: Flow::default(),
            planned: None,
            shards_handed: 0,
            most_held: 0,
        }
    }

    /// Has a client send a message.
    pub fn say(&mut self, client: usize, message: FromClient) {
        self.clients[client].outbox.push_back(message);
        self.actions.push(Action::Client(ClientId(client as u64)));
    }

    /// Has a client ask, and runs until the answer.
    pub fn ask(
        &mut self,
        client: usize,
        question: overhand_protocol::client::Question,
    ) -> Result<Answer, Failure> {
        self.clients[client].answers.clear();
        self.say(client, FromClient::Ask { number: 1, question });
        self.run_until(|simulation| !simulation.clients[client].answers.is_empty());
        self.clients[client].answers.remove(0)
    }

    /// Runs until `done`, and panics if that never comes.
    pub fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        let deadline = self.now + Duration::from_secs(600);
        while !done(self) {
            assert!(self.now < deadline, "the cluster hangs: {:?}", self.core.status());
            self.step();
        }
    }

    /// Runs until nothing is under way.
    pub fn settle(&mut self) {
        self.run_until(|simulation| simulation.actions.is_empty() && !simulation.core.has_work());
    }

    /// Lets one thing happen.
    pub fn step(&mut self) {
        self.now += if self.actions.is_empty() { TICK } else { self.step_time };
        if self.now - self.ticked >= TICK {
            self.ticked = self.now;
            self.heartbeats();
            self.end_overdue_drains();
            if self.thorough {
                let jobs = self.core.status().jobs;
                assert!(jobs.iter().all(|job| (0.0..=1.0).contains(&job.progress)));
            }
            self.feed(Event::Tick);
        }
        if self.actions.is_empty() {
            return;
        }
        let action = self.actions.swap_remove(self.random.usize(..self.actions.len()));
        match action {
            Action::Client(id) => {
                let message = self.clients[id.0 as usize].outbox.pop_front().unwrap();
                self.feed(Event::Client(id, message));
            }
            Action::Work(id, Work::Run(run))
                if self.hold_work_of == Some(id) && !self.workers[&id].running[&run].revoked =>
            {
                self.actions.push(action);
            }
            Action::Up(id) | Action::Down(id) | Action::Work(id, _) => self.act(id, action),
        }
    }

    fn feed(&mut self, event: Event) {
        let started = Instant::now();
        self.cost.events += u64::from(!matches!(event, Event::Tick));
        self.core.handle(self.now, event);
        let instructions = self.core.decide();
        self.cost.time += started.elapsed();
        self.cost.instructions += instructions.len() as u64;
        if self.thorough {
            self.core.check();
        }
        for instruction in instructions {
            match instruction {
                Instruction::Worker(id, message) => self.send_down(id, Some(message)),
                Instruction::Disconnect(id) => self.send_down(id, None),
                Instruction::Client(id, message) => self.clients[id.0 as usize].hear(message),
                Instruction::Exit => panic!("nobody asked for a shutdown"),
            }
        }
    }
}

impl Client {
    fn hear(&mut self, message: ToClient) {
        match message {
            ToClient::Refused(why) => panic!("refused: {why}"),
            ToClient::Answer { answer, .. } => self.answers.push(answer),
            ToClient::Task { job, task, news } => {
                let last = self.news.insert((job, task), news);
                assert!(
                    !matches!(last, Some(TaskNews::Receipt(_) | TaskNews::Failed(_))),
                    "task {task} had ended"
                );
            }
            ToClient::Ended { job, failure } => drop(self.ended.insert(job, failure)),
        }
    }
}
