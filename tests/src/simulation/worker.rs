//! The simulated workers: real cores, around which functions, comms and faults are played.

use overhand_protocol::worker::{
    AssembleStep, ExchangeStep, FromWorker, KeptCopy, Outcome, SplitStep, ToWorker, WorkerInfo,
};
use overhand_protocol::{Failure, RunId, WorkerId, code};
use overhand_scheduler::core::Event as SchedulerEvent;
use overhand_worker::core::{Event, Instruction, Tasks};

use super::Simulation;
use super::graphs::{self, FUNCTIONS};
use super::sending::Sent;
use super::state::{Action, Running, Work, Worker};
use super::store::{Room, Store};

impl Simulation {
    /// Adds a worker.
    pub fn join(&mut self, threads: usize, gpus: u32) -> WorkerId {
        self.join_with(threads, gpus, Room::SMALL)
    }

    /// Adds a worker that has so much room.
    pub fn join_with(&mut self, threads: usize, gpus: u32, room: Room) -> WorkerId {
        self.workers_made += 1;
        let id = WorkerId(self.workers_made);
        let (running, results, owners, gone, up, down) = Default::default();
        let tasks = Tasks::new(threads);
        self.workers.insert(
            id,
            Worker {
                threads,
                gpus,
                tasks,
                running,
                results,
                store: Store::new(room),
                owners,
                kept: Default::default(),
                leaving_since: None,
                gone,
                up,
                down,
                dead: false,
                stopped: None,
            },
        );
        let info = WorkerInfo {
            version: String::new(),
            transport: "tcp".to_owned(),
            fallback: None,
            name: id.to_string(),
            address: format!("node{id}").parse().unwrap(),
            pid: 0,
            device: None,
            nthreads: threads as u32,
            memory_limit: 0,
            resources: [("GPU".to_owned(), gpus)].into(),
            functions: FUNCTIONS.map(str::to_owned).into(),
        };
        self.feed(SchedulerEvent::WorkerJoined(id, Box::new(info)));
        id
    }

    /// The workers that have not died, stopped ones too.
    pub fn alive(&self) -> Vec<WorkerId> {
        self.workers.iter().filter(|(_, worker)| !worker.dead).map(|(id, _)| *id).collect()
    }

    /// Kills a worker. What it has sent still arrives, and then its comm ends.
    pub fn kill(&mut self, id: WorkerId) {
        self.resume(id);
        self.worker(id).dead = true;
        self.send_up(id, None);
    }

    /// Stops a worker, as SIGSTOP does.
    pub fn stop(&mut self, id: WorkerId) {
        self.worker(id).stopped.get_or_insert_default();
    }

    /// Lets a stopped worker go on, whether or not it has been evicted.
    pub fn resume(&mut self, id: WorkerId) {
        let waiting = self.worker(id).stopped.take();
        self.actions.extend(waiting.into_iter().flatten());
    }

    /// Cuts the link between two workers for good.
    pub fn cut(&mut self, a: WorkerId, b: WorkerId) {
        self.cut.extend([[a, b], [b, a]].into_iter().filter(|_| a != b));
    }

    /// A result, if a live worker has it.
    pub fn result(&self, worker: WorkerId, run: RunId) -> Option<u64> {
        self.workers.get(&worker).filter(|worker| !worker.dead)?.results.get(&run).copied()
    }

    /// How many runs, results, fetches, inboxes and credits the live workers have.
    pub fn leftovers(&self) -> usize {
        let alive = self.workers.values().filter(|worker| !worker.dead);
        alive
            .map(|worker| {
                worker.tasks.size()
                    + worker.results.len()
                    + worker.store.jobs.len()
                    + usize::from(worker.store.has_credit_out())
            })
            .sum()
    }

    pub(super) fn worker(&mut self, id: WorkerId) -> &mut Worker {
        self.workers.get_mut(&id).unwrap()
    }

    pub(super) fn heartbeats(&mut self) {
        for (id, _) in
            self.workers.iter().filter(|(_, worker)| !worker.dead && worker.stopped.is_none())
        {
            self.core.handle(
                self.now,
                SchedulerEvent::Worker(*id, FromWorker::Heartbeat { bytes_held: 0 }),
            );
        }
    }

    pub(super) fn send_up(&mut self, id: WorkerId, message: Option<FromWorker>) {
        self.worker(id).up.push_back(message);
        self.actions.push(Action::Up(id));
    }

    pub(super) fn send_down(&mut self, id: WorkerId, message: Option<ToWorker>) {
        self.worker(id).down.push_back(message);
        self.actions.push(Action::Down(id));
    }

    pub(super) fn act(&mut self, id: WorkerId, action: Action) {
        let worker = self.worker(id);
        match (action, &mut worker.stopped) {
            (Action::Up(_), _) => match worker.up.pop_front().unwrap() {
                Some(message) => self.feed(SchedulerEvent::Worker(id, message)),
                None => {
                    self.feed(SchedulerEvent::WorkerLeft { worker: id, cause: "killed".to_owned() })
                }
            },
            _ if worker.dead => {}
            (action, Some(waiting)) => waiting.push(action),
            (Action::Work(_, Work::Run(run)), _) => self.work(id, run),
            (Action::Work(_, Work::Fetch(holder, results)), _) => self.fetch(id, holder, results),
            (Action::Work(_, Work::FetchOwners(job, version, holder)), _) => {
                self.fetch_owners(id, job, version, holder)
            }
            (Action::Work(_, Work::HandOver(order)), _) => self.hand_over(id, order),
            _ => match worker.down.pop_front().unwrap() {
                Some(message) => self.obey(id, message),
                None => worker.dead = true,
            },
        }
    }

    fn obey(&mut self, id: WorkerId, message: ToWorker) {
        let event = match message {
            ToWorker::Run(run) => Event::Run(run),
            ToWorker::Owners { job, exchange, owners } => {
                self.on_owners(id, job, &owners);
                Event::Owners { job, exchange, owners }
            }
            ToWorker::Release(run) => Event::Release(run),
            ToWorker::Revoke(run) => Event::Revoke(run),
            ToWorker::EndJob { job, .. } => {
                self.worker(id).store.jobs.remove(&job).expect("a job ended that had not begun");
                Event::EndJob(job)
            }
            ToWorker::StartJob(start) => {
                self.worker(id).store.jobs.insert(start.job, Default::default());
                return self.send_up(id, Some(FromWorker::Ready(start.job)));
            }
            ToWorker::Ping { number } => {
                return self.send_up(id, Some(FromWorker::Pong { number }));
            }
            ToWorker::PeerGone(peer) => {
                self.worker(id).store.take_back_all_of(peer.id);
                return self.worker(id).gone.extend([peer.id]);
            }
            ToWorker::Welcome { .. } => return,
            ToWorker::Copy { job, results } => Event::Copy { job, results },
            ToWorker::HandOver(order) => {
                return self.actions.push(Action::Work(id, Work::HandOver(order)));
            }
            ToWorker::Retire => return self.worker(id).leaving_since = Some(self.now),
            ToWorker::Stop => return assert!(self.worker(id).leaving_since.is_some()),
            other @ (ToWorker::Refused(_)
            | ToWorker::NotAdmitted(_)
            | ToWorker::Members { .. }
            | ToWorker::Review(_)
            | ToWorker::Publish { .. }) => {
                panic!("unexpected: {other:?}")
            }
        };
        self.handle(id, event);
    }

    fn handle(&mut self, id: WorkerId, event: Event) {
        self.worker(id).tasks.handle(event);
        for instruction in self.worker(id).tasks.decide() {
            let worker = self.worker(id);
            match instruction {
                Instruction::Start { run, owners } => {
                    let inputs =
                        run.inputs.iter().map(|input| worker.results[&input.run]).collect();
                    let (run_id, start) = (run.id, (id, run.job, run.task));
                    worker.running.insert(
                        run_id,
                        Running {
                            run,
                            inputs,
                            owners,
                            progress: Default::default(),
                            windows: Vec::new(),
                            unreachable: Vec::new(),
                            cancelled: false,
                            revoked: false,
                        },
                    );
                    let on_gpus = worker
                        .running
                        .values()
                        .filter(|running| &*running.run.function == "gpu")
                        .count();
                    assert!(
                        worker.running.len() <= worker.threads + 1 && on_gpus as u32 <= worker.gpus
                    );
                    self.starts.push(start);
                    self.actions.push(Action::Work(id, Work::Run(run_id)));
                }
                Instruction::Cancel(run) => worker.running.get_mut(&run).unwrap().cancelled = true,
                Instruction::Revoke(run) => worker.running.get_mut(&run).unwrap().revoked = true,
                Instruction::Fetch { holder, results, .. } => {
                    self.actions.push(Action::Work(id, Work::Fetch(holder.id, results)))
                }
                Instruction::Free(result) => {
                    _ = worker.results.remove(&result).expect("a result was freed twice")
                }
                Instruction::Report(message) => self.send_up(id, Some(message)),
            }
        }
        if self.thorough {
            self.most_held =
                self.most_held.max(self.workers.values().map(|worker| worker.results.len()).sum());
        }
    }

    /// Whether one worker gets through to another. `None` while it waits for a stopped one.
    pub(super) fn reaches(&self, from: WorkerId, to: WorkerId) -> Option<bool> {
        let (own, other) = (&self.workers[&from], &self.workers[&to]);
        let fails = other.dead
            || own.gone.contains(&to)
            || other.gone.contains(&from)
            || self.cut.contains(&[from, to]);
        (fails || other.stopped.is_none()).then_some(!fails)
    }

    fn fetch(&mut self, id: WorkerId, holder: WorkerId, results: Vec<RunId>) {
        let Some(reached) = self.reaches(id, holder) else {
            return self.actions.push(Action::Work(id, Work::Fetch(holder, results)));
        };
        let works = reached && self.fetches_to_fail == 0;
        self.fetches_to_fail = self.fetches_to_fail.saturating_sub(1);
        let values: Option<Vec<u64>> =
            results.iter().map(|result| self.result(holder, *result).filter(|_| works)).collect();
        for (place, result) in results.into_iter().enumerate() {
            self.worker(id).results.extend(values.as_ref().map(|values| (result, values[place])));
            self.fetches += 1;
            self.handle(
                id,
                if values.is_some() {
                    Event::Fetched(result)
                } else {
                    Event::FetchFailed { result, unreachable: (!reached).then_some(holder) }
                },
            );
        }
    }

    fn work(&mut self, id: WorkerId, run: RunId) {
        let mut running = self.worker(id).running.remove(&run).unwrap();
        let (job, task) = (running.run.job, running.run.task);
        let step = running.run.exchange;
        let mut has_no_owners = false;
        if let Some(ExchangeStep::Split(split)) = step {
            if running.cancelled || running.revoked {
                self.workers.values_mut().for_each(|owner| owner.store.take_back((id, run)));
            } else {
                match self.send(id, &mut running, split) {
                    Sent::Some => {
                        self.worker(id).running.insert(run, running);
                        return self.actions.push(Action::Work(id, Work::Run(run)));
                    }
                    Sent::Nothing => has_no_owners = true,
                    Sent::All => {}
                }
            }
        }
        let value = match step {
            _ if &*running.run.function == "fail" => {
                Err(Outcome::Failed(Box::new(Failure::new(code::TASK_FAILED, task))))
            }
            None => Ok(graphs::value(task, &running.inputs)),
            Some(_) if running.cancelled => Err(Outcome::Dropped),
            Some(_) if running.revoked || has_no_owners => Err(Outcome::Revoked),

            Some(ExchangeStep::Split(SplitStep { piece, keep, .. })) => {
                let kept = &mut self.worker(id).kept;
                let copy = if kept.contains(&(job, piece)) {
                    KeptCopy::Replayed
                } else if keep {
                    kept.insert((job, piece));
                    KeptCopy::Made
                } else {
                    KeptCopy::None
                };
                self.reads += u64::from(copy != KeptCopy::Replayed);
                Err(Outcome::Sent {
                    traffic: Box::default(),
                    unreachable: running.unreachable,
                    copy,
                })
            }
            Some(ExchangeStep::Assemble(_)) if !self.thorough => Ok(0),
            Some(ExchangeStep::Assemble(AssembleStep { partition, pieces, epoch, .. })) => {
                let shards = self
                    .worker(id)
                    .store
                    .jobs
                    .get_mut(&job)
                    .unwrap()
                    .with_all_of(partition)
                    .take(partition, pieces, epoch)
                    .unwrap();
                Ok(graphs::value(
                    task,
                    &Vec::from_iter(shards.into_iter().map(|entry| entry.shard.value)),
                ))
            }
        };
        let outcome = match value {
            Ok(value) if running.run.receipt => {
                Outcome::Receipt(value.to_le_bytes().to_vec().into())
            }
            Ok(value) => {
                self.worker(id).results.insert(run, value);
                let bytes = if &*running.run.function == "large" { 1 << 40 } else { 100 };
                Outcome::Stored { bytes }
            }
            Err(outcome) => outcome,
        };
        let seconds = if &*running.run.function == "quick" { 1e-4 } else { 0.1 };
        self.handle(id, Event::Finished { run, outcome, seconds });
    }
}
