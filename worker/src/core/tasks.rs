//! Decides when a run fetches its inputs, starts, and is reported. Each run is reported once.
//!
//! Runs start in the order that they become ready: the scheduler has ordered them, and sends only
//! a few milliseconds of work ahead.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use overhand_protocol::worker::{ExchangeStep, FromWorker, Input, Outcome, OwnersSource, Run};
use overhand_protocol::{ExchangeId, JobId, Peer, RunId, TaskId, WorkerId};

use crate::limits::{FETCH_BYTES, FETCH_RESULTS};

/// Something that has happened.
#[derive(Debug)]
pub enum Event {
    /// The scheduler has sent a run.
    Run(Run),
    /// The scheduler has sent an exchange's owners.
    Owners {
        /// The job.
        job: JobId,
        /// The exchange.
        exchange: ExchangeId,
        /// They hold for the splits that follow.
        owners: OwnersSource,
    },
    /// The scheduler no longer wants a run, or its result.
    Release(RunId),
    /// The scheduler wants a run back, if that costs nothing.
    Revoke(RunId),
    /// The scheduler wants results copied here.
    Copy {
        /// Their job.
        job: JobId,
        /// The results.
        results: Vec<Input>,
    },
    /// A job is over.
    EndJob(JobId),
    /// A run has ended. A result is already in the store.
    Finished {
        /// The run.
        run: RunId,
        /// How it ended.
        outcome: Outcome,
        /// How long it took.
        seconds: f32,
    },
    /// A fetched result is in the store.
    Fetched(RunId),
    /// A result could not be fetched.
    FetchFailed {
        /// The result.
        result: RunId,
        /// The worker whose link is at fault, if any.
        unreachable: Option<WorkerId>,
    },
    /// A result that a client or a broadcast brought is in the store.
    Received {
        /// Its job.
        job: JobId,
        /// Its task.
        task: TaskId,
        /// Its name in the store.
        result: RunId,
    },
}

/// Something to do.
#[derive(Debug)]
pub enum Instruction {
    /// Start a run, whose inputs are in the store.
    Start {
        /// The run.
        run: Run,
        /// For a split, the owners as they were when the run was sent.
        owners: Option<OwnersSource>,
    },
    /// Ask a started run to stop. It still reports its end.
    Cancel(RunId),
    /// Ask a started run of an exchange to end as revoked, if it still can.
    Revoke(RunId),
    /// Fetch results.
    Fetch {
        /// Their job.
        job: JobId,
        /// The worker that has them.
        holder: Arc<Peer>,
        /// The results.
        results: Vec<RunId>,
        /// Their size in all.
        bytes: u64,
    },
    /// Take a result out of the store.
    Free(RunId),
    /// Tell the scheduler.
    Report(FromWorker),
}

enum RunState {
    Pending { run: Run, owners: Option<OwnersSource>, missing: usize },
    Started { job: JobId, is_in_exchange: bool, cancelled: bool },
}

struct Fetch {
    job: JobId,
    input: Input,
    waiting: Vec<RunId>,
    /// The scheduler has ordered it, and must hear if it fails.
    is_copy: bool,
    has_job_ended: bool,
}

/// All that a worker knows of its runs and results.
///
/// Its driver passes events to [`handle`](Self::handle), then calls [`decide`](Self::decide) and carries
/// out the instructions, in order.
#[derive(Default)]
pub struct Tasks {
    threads: usize,
    runs: HashMap<RunId, RunState>,
    /// May list runs that have been dropped.
    ready: VecDeque<RunId>,
    started: usize,
    results: HashMap<RunId, JobId>,
    fetches: HashMap<RunId, Fetch>,
    owners: HashMap<(JobId, ExchangeId), OwnersSource>,
    out: Vec<Instruction>,
}

impl Tasks {
    /// A worker with nothing to do.
    pub fn new(threads: usize) -> Self {
        Self { threads, ..Self::default() }
    }

    /// Takes in an event. What follows from it comes with the next [`decide`](Self::decide).
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Run(run) => self.on_run(run),
            Event::Owners { job, exchange, owners } => {
                self.owners.insert((job, exchange), owners);
            }
            Event::Release(run) => self.release(run),
            Event::Revoke(run) => match self.runs.get(&run) {
                Some(RunState::Started { is_in_exchange: true, .. }) => {
                    self.out.push(Instruction::Revoke(run));
                }
                _ => self.drop_pending(run, Outcome::Revoked),
            },
            Event::Copy { job, results } => _ = self.fetch(job, &results, None),
            Event::EndJob(job) => self.on_job_ended(job),
            Event::Finished { run, outcome, seconds } => self.on_finished(run, outcome, seconds),
            Event::Fetched(result) => self.on_fetched(result),
            Event::FetchFailed { result, unreachable } => {
                let Some(fetch) = self.fetches.remove(&result) else { return };
                if fetch.is_copy {
                    let failed = FromWorker::CopyFailed { job: fetch.job, run: result };
                    self.out.push(Instruction::Report(failed));
                }
                let outcome =
                    unreachable.map_or(Outcome::Dropped, |holder| Outcome::Blocked { holder });
                for run in fetch.waiting {
                    self.drop_pending(run, outcome.clone());
                }
            }
            Event::Received { job, task, result } => {
                self.results.insert(result, job);
                // If it came too late, the scheduler answers with a release.
                self.out.push(Instruction::Report(FromWorker::Holding { job, task, run: result }));
            }
        }
    }

    /// Starts what can start, and gives all instructions since the last call.
    pub fn decide(&mut self) -> Vec<Instruction> {
        while let Some(&id) = self.ready.front() {
            if let Some(RunState::Pending { run, .. }) = self.runs.get(&id) {
                // A run in an exchange also waits for peers and disks, so one more keeps threads busy.
                if self.started >= self.threads + usize::from(run.exchange.is_some()) {
                    break;
                }
                // A cancelled input is released just before its dependants are.
                if !run.inputs.iter().all(|input| self.results.contains_key(&input.run)) {
                    self.drop_pending(id, Outcome::Dropped);
                    continue;
                }
                let started = RunState::Started {
                    job: run.job,
                    is_in_exchange: run.exchange.is_some(),
                    cancelled: false,
                };
                if let Some(RunState::Pending { run, owners, .. }) = self.runs.insert(id, started) {
                    self.started += 1;
                    self.out.push(Instruction::Start { run, owners });
                }
            }
            self.ready.pop_front();
        }
        std::mem::take(&mut self.out)
    }

    /// How many runs, results and fetches it knows of.
    pub fn size(&self) -> usize {
        self.runs.len() + self.results.len() + self.fetches.len()
    }

    fn on_run(&mut self, run: Run) {
        let owners = match run.exchange {
            Some(ExchangeStep::Split(step)) => self.owners.get(&(run.job, step.exchange)).cloned(),
            _ => None,
        };
        let missing = self.fetch(run.job, &run.inputs, Some(run.id));
        if missing == 0 {
            self.ready.push_back(run.id);
        }
        self.runs.insert(run.id, RunState::Pending { run, owners, missing });
    }

    /// Fetches the inputs that are neither here nor on their way. Gives how many are not here.
    fn fetch(&mut self, job: JobId, inputs: &[Input], waiter: Option<RunId>) -> usize {
        let mut missing = 0;
        let mut wanted = BTreeMap::<WorkerId, Vec<&Input>>::new();
        for input in inputs.iter().filter(|input| !self.results.contains_key(&input.run)) {
            missing += 1;
            let fetch = self.fetches.entry(input.run).or_insert_with(|| {
                wanted.entry(input.holder.id).or_default().push(input);
                Fetch {
                    job,
                    input: input.clone(),
                    waiting: Vec::new(),
                    is_copy: false,
                    has_job_ended: false,
                }
            });
            fetch.waiting.extend(waiter);
            fetch.is_copy |= waiter.is_none();
        }
        for mut inputs in wanted.values().map(Vec::as_slice) {
            while let Some(first) = inputs.first() {
                let mut bytes = 0u64;
                let fits = |input: &&&Input| {
                    bytes = bytes.saturating_add(input.bytes);
                    bytes <= FETCH_BYTES
                };
                let (now, later) = inputs
                    .split_at(inputs.iter().take(FETCH_RESULTS).take_while(fits).count().max(1));
                self.out.push(Instruction::Fetch {
                    job,
                    holder: first.holder.clone(),
                    results: now.iter().map(|input| input.run).collect(),
                    bytes: now.iter().map(|input| input.bytes).fold(0, u64::saturating_add),
                });
                inputs = later;
            }
        }
        missing
    }

    fn on_fetched(&mut self, result: RunId) {
        let Some(fetch) = self.fetches.remove(&result).filter(|fetch| !fetch.has_job_ended) else {
            return self.out.push(Instruction::Free(result));
        };
        self.results.insert(result, fetch.job);
        self.out.push(Instruction::Report(FromWorker::Holding {
            job: fetch.job,
            task: fetch.input.task,
            run: result,
        }));
        for id in fetch.waiting {
            if let Some(RunState::Pending { missing, .. }) = self.runs.get_mut(&id) {
                *missing -= 1;
                if *missing == 0 {
                    self.ready.push_back(id);
                }
            }
        }
    }

    fn release(&mut self, id: RunId) {
        match self.runs.get_mut(&id) {
            Some(RunState::Started { cancelled, .. }) => {
                *cancelled = true;
                self.out.push(Instruction::Cancel(id));
            }
            Some(RunState::Pending { .. }) => self.drop_pending(id, Outcome::Dropped),
            None => {
                if self.results.remove(&id).is_some() {
                    self.out.push(Instruction::Free(id));
                }
            }
        }
    }

    fn drop_pending(&mut self, id: RunId, outcome: Outcome) {
        if matches!(self.runs.get(&id), Some(RunState::Pending { .. })) {
            self.runs.remove(&id);
            self.out.push(Instruction::Report(FromWorker::Finished {
                run: id,
                outcome,
                seconds: 0.0,
            }));
        }
    }

    fn on_finished(&mut self, id: RunId, mut outcome: Outcome, seconds: f32) {
        let Some(RunState::Started { job, cancelled, .. }) = self.runs.remove(&id) else { return };
        self.started -= 1;
        match (&outcome, cancelled) {
            (Outcome::Stored { .. }, false) => drop(self.results.insert(id, job)),
            (Outcome::Stored { .. }, true) => {
                self.out.push(Instruction::Free(id));
                outcome = Outcome::Dropped;
            }
            _ => {}
        }
        self.out.push(Instruction::Report(FromWorker::Finished { run: id, outcome, seconds }));
    }

    fn on_job_ended(&mut self, ended: JobId) {
        let runs = self.runs.iter().map(|(id, state)| match state {
            RunState::Pending { run, .. } => (*id, run.job),
            RunState::Started { job, .. } => (*id, *job),
        });
        let results = self.results.iter().map(|(id, job)| (*id, *job));
        let mut own =
            Vec::from_iter(runs.chain(results).filter(|(_, job)| *job == ended).map(|(id, _)| id));
        own.sort();
        for id in own {
            self.release(id);
        }
        for fetch in self.fetches.values_mut() {
            fetch.has_job_ended |= fetch.job == ended;
        }
        self.owners.retain(|(job, _), _| *job != ended);
    }
}
