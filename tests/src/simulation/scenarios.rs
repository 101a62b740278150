//! Whole runs of the simulation.

use std::time::Duration;

use overhand_protocol::client::{Answer, FromClient, Question, TaskNews};
use overhand_protocol::{JobId, JobSpec, Keep, KeepShards, TaskId, TaskSpec, code};

use overhand_table::{ClusterSize, Step, synthetic};
use overhand_worker::core::Budget;

use super::{Cost, Flow, Room, Simulation, graphs};

struct Job {
    client: usize,
    id: JobId,
    tasks: Vec<TaskSpec>,
    cancelled: Vec<TaskId>,
}

impl Job {
    fn kept(&self, keep: Keep) -> Vec<u32> {
        self.tasks.iter().filter(|task| task.keep == keep).map(|task| task.id.0).collect()
    }
}

impl Simulation {
    /// Submits a job of the simulation's functions, with its tasks in any order but an exchange's.
    pub fn submit(&mut self, client: usize, tasks: Vec<TaskSpec>) -> JobId {
        let spec = JobSpec { keep_shards: self.keep_shards, ..graphs::job(tasks) };
        match self.ask(client, Question::Submit(Box::new(spec))) {
            Ok(Answer::Accepted { job, .. }) => job,
            other => panic!("{other:?}"),
        }
    }

    /// Submits a job that must be refused, and gives the reason.
    pub fn refusal(&mut self, tasks: Vec<TaskSpec>) -> String {
        self.ask(0, Question::Submit(Box::new(graphs::job(tasks)))).unwrap_err().message
    }

    /// Does one thing that a client might.
    fn meddle(&mut self, job: &mut Job) {
        let mut usable = job.kept(Keep::Result);
        let Some(task) = self.random.choice(usable.clone()).map(TaskId) else { return };
        match self.random.u8(..3) {
            0 => {
                job.tasks[task.0 as usize].keep = Keep::Nothing;
                self.say(job.client, FromClient::Release { job: job.id, task });
            }
            1 => {
                job.cancelled.push(task);
                self.say(job.client, FromClient::CancelTask { job: job.id, task });
            }
            _ => {
                let first = job.tasks.len();
                graphs::grow(&mut self.random, &mut job.tasks, &mut usable, true);
                let answer = self.ask(
                    job.client,
                    Question::Extend {
                        job: job.id,
                        graph: graphs::graph(job.tasks[first..].to_vec()),
                    },
                );
                assert!(
                    answer.is_ok() || self.clients[job.client].ended.contains_key(&job.id),
                    "{answer:?}"
                );
            }
        }
    }

    /// Does one thing that a machine might. Says whether a worker may be lost by it.
    fn disturb(&mut self) -> bool {
        let alive = self.alive();
        let [Some(a), Some(b)] = [(); 2].map(|()| self.random.choice(alive.iter().copied())) else {
            return false;
        };
        let (fault, threads) = (self.random.u8(..9), self.random.usize(1..4));
        match fault {
            0 | 1 => self.kill(a),
            2 => self.stop(a),
            3 => self.resume(a),
            4 => self.cut(a, b),
            5 | 6 => self.retire(a),
            _ => _ = self.join(threads, 1),
        }
        fault < 3
    }

    fn verify(&self, job: &Job, deaths: usize) {
        let client = &self.clients[job.client];
        let excused = |code: &str| {
            code == code::CANCELLED && !job.cancelled.is_empty()
                || code == code::TASK_KILLS_WORKERS && deaths >= 3
                || code == code::NO_ROOM && self.flow.withdrawals > 0
        };
        if let Some(failure) = client.ended.get(&job.id) {
            return assert!(excused(&failure.code), "{failure:?}");
        }
        let (right, despite_cancels) =
            (graphs::expected(&job.tasks, &[]), graphs::expected(&job.tasks, &job.cancelled));
        for task in
            [job.kept(Keep::Result), job.kept(Keep::Receipt)].concat().into_iter().map(TaskId)
        {
            let found = match client.news.get(&(job.id, task)) {
                Some(TaskNews::Held { run, holder, .. }) => {
                    self.result(holder.id, *run).expect("a result is not where it is said to be")
                }
                Some(TaskNews::Receipt(receipt)) => {
                    u64::from_le_bytes(receipt[..].try_into().unwrap())
                }
                Some(TaskNews::Failed(failure)) => {
                    let is_due = match failure.code.as_str() {
                        code::TASK_FAILED => right[&task].is_none(),
                        code::CANCELLED => despite_cancels[&task].is_none(),
                        other => excused(other),
                    };
                    assert!(is_due, "task {task} should not fail: {failure:?}");
                    continue;
                }
                other => panic!("task {task} never ended: {other:?}"),
            };
            assert_eq!(Some(found), right[&task], "task {task}");
        }
    }
}

/// Runs random graphs of several clients, who also extend, release and cancel. With `faults`,
/// workers die, stop, lose links, retire, join and run out of disk. Then the faults end, and every result must be right.
pub fn random_run(seed: u64, faults: bool) -> Flow {
    let mut simulation = Simulation::new(seed);
    simulation.keep_shards =
        [KeepShards::Auto, KeepShards::Always, KeepShards::Never][seed as usize % 3];
    for number in 0..simulation.random.usize(1..8) {
        let threads = simulation.random.usize(1..4);
        let spill_bytes = if faults && simulation.random.u8(..4) == 0 { 200 } else { u64::MAX };
        simulation.join_with(threads, (number as u32 + 1) % 3, Room { spill_bytes, ..Room::SMALL });
    }
    let (mut jobs, mut deaths) = (Vec::new(), 0);
    for _ in 0..simulation.random.usize(1..4) {
        let (client, tasks) =
            (simulation.random.usize(..3), graphs::random_tasks(&mut simulation.random));
        jobs.push(Job {
            client,
            id: simulation.submit(client, tasks.clone()),
            tasks,
            cancelled: Vec::new(),
        });
    }
    for _ in 0..simulation.random.usize(..12) {
        // Now and then a worker is held for so long that others take over its work.
        let is_held = simulation.random.u8(..8) == 0;
        simulation.hold_work_of = simulation.random.choice(simulation.alive()).filter(|_| is_held);
        (0..simulation.random.usize(..if is_held { 2000 } else { 120 }))
            .for_each(|_| simulation.step());
        simulation.hold_work_of = None;
        if faults && simulation.random.u8(..3) > 0 {
            deaths += usize::from(simulation.disturb());
        } else {
            let job = simulation.random.usize(..jobs.len());
            simulation.meddle(&mut jobs[job]);
        }
    }
    if faults {
        // Long enough for those that are stopped to be evicted, before they wake.
        (0..simulation.random.choice([0, 5000]).unwrap()).for_each(|_| simulation.step());
        simulation.alive().into_iter().for_each(|worker| simulation.resume(worker));
        // A job may have lost all its workers, or all that have a GPU.
        simulation.join(2, 1);
    }
    simulation.settle();
    for job in &jobs {
        simulation.verify(job, deaths);
        job.kept(Keep::Result).into_iter().for_each(|task| {
            simulation.say(job.client, FromClient::Release { job: job.id, task: TaskId(task) })
        });
    }
    simulation.settle();
    // Without an exchange, whose tasks stay for the job's life, nothing should be remembered now.
    if jobs
        .iter()
        .flat_map(|job| &job.tasks)
        .all(|task| task.role == overhand_protocol::Role::Anywhere)
    {
        assert_eq!(simulation.core.tasks(), 0);
    }
    jobs.iter().for_each(|job| drop(simulation.ask(job.client, Question::Finish(job.id))));
    simulation.settle();
    assert_eq!((simulation.core.tasks(), simulation.leftovers()), (0, 0));
    simulation.flow
}

/// Runs one exchange, with the shards left out, and gives what it cost the scheduler.
pub fn large_exchange(pieces: u32, partitions: u32, workers: usize) -> Cost {
    let mut simulation =
        Simulation { thorough: false, step_time: Duration::from_micros(10), ..Simulation::new(1) };
    (0..workers).for_each(|_| _ = simulation.join(1, 0));
    simulation.settle();
    simulation.cost = Cost::default();
    let job = simulation.submit(0, graphs::exchange(0, pieces, partitions, &[], Keep::Receipt));
    simulation.run_until(|simulation| simulation.clients[0].news.len() == partitions as usize);
    assert_eq!(simulation.starts.len() as u32, pieces + partitions);
    simulation.ask(0, Question::Finish(job)).unwrap();
    simulation.cost
}

/// What a shuffle of files would take, by the real planner.
#[derive(Debug)]
pub struct PlannedShuffle {
    /// Its parts.
    pub partitions: u32,
    /// Its bins.
    pub bins: u32,
    /// The arguments of all its splits, which the scheduler holds.
    pub graph_bytes: usize,
    /// Between the workers.
    pub flow: Flow,
    /// Of the scheduler.
    pub cost: Cost,
}

/// Shuffles so many `bytes` with even keys. The shards are counted, and take credit and room, but are not made.
pub fn planned_shuffle(bytes: u64, cluster: ClusterSize) -> PlannedShuffle {
    let mut planned = synthetic::plan_of_size(bytes).unwrap();
    if planned.wants_bins() {
        planned.fit_to(cluster);
    }
    let (partitions, bins) = (planned.plan.partitions(), planned.plan.bins());
    let splits =
        planned.pieces.iter().map(|piece| overhand_comm::encode(&Step::Split(piece.clone())));
    let graph_bytes = splits.map(|split| split.unwrap().len()).sum();
    let tasks = graphs::exchange(0, planned.pieces.len() as u32, bins, &[], Keep::Receipt);
    let mut simulation = Simulation {
        thorough: false,
        step_time: Duration::from_micros(10),
        planned: Some(planned),
        ..Simulation::new(1)
    };
    let Budget { incoming_bytes, kept_bytes, .. } =
        Budget::new(cluster.memory_bytes, cluster.threads as usize);
    for _ in 0..cluster.workers {
        simulation.join_with(
            cluster.threads as usize,
            0,
            Room { incoming_bytes, kept_bytes, spill_bytes: u64::MAX },
        );
    }
    simulation.settle();
    let job = simulation.submit(0, tasks);
    simulation.run_until(|simulation| simulation.clients[0].news.len() == bins as usize);
    simulation.ask(0, Question::Finish(job)).unwrap();
    simulation.settle();
    assert_eq!(simulation.leftovers(), 0);
    PlannedShuffle { partitions, bins, graph_bytes, flow: simulation.flow, cost: simulation.cost }
}
