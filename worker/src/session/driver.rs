//! Feeds the worker's core with what happens, and carries out what it decides.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use overhand_net::{Outbox, Registry};
use overhand_protocol::peer::{scattered_run, scattered_task};
use overhand_protocol::worker::{
    FromWorker, HandOver, JobStart, Outcome, OwnersSource, Run, ToWorker,
};
use overhand_protocol::{Class, ExchangeId, Failure, JobId, Peer, RunId, Traffic};
use overhand_rt::{CancelOnDrop, CancelToken, Task};
use parking_lot::Mutex;

use super::heartbeat::send_heartbeats;
use super::job_line::JobLine;
use super::orphans::Orphans;
use super::reviews::Reviews;
use super::slow_calls::{notable_calls, withdraw_when_stuck};
use crate::core::{Event, Instruction, Tasks};
use crate::jobs::{Job, Jobs};
use crate::links::Links;
use crate::run::{self, Compute, Context, Functions, Output, RowCounts};
use crate::store::{JobStore, Results, Store};
use crate::{exchange, peers};

/// What a worker keeps from one session to the next.
#[derive(Clone)]
pub struct Services {
    pub registry: Registry,
    pub store: Arc<Store>,
    pub compute: Arc<Compute>,
    pub functions: Arc<Functions>,
    /// Cancelled once the worker has started to retire.
    pub retiring: CancelToken,
    pub orphans: Arc<Orphans>,
}

/// A worker while it belongs to one scheduler. It alone has the core and the outbox.
///
/// The scheduler's messages come to [`on_messages`](Self::on_messages), and runs and fetches end in
/// their own `on_` methods. Each turns its news into events for [`handle`](Self::handle), on whichever
/// thread it is, so a short task costs no hand-off.
pub struct Driver {
    services: Services,
    core: Mutex<Tasks>,
    outbox: Arc<Outbox<FromWorker>>,
    jobs: Arc<Jobs>,
    results: Arc<Results>,
    links: Arc<Links>,
    lines: DashMap<JobId, Arc<JobLine>>,
    /// For each job with a deadline, the task that watches it.
    deadlines: DashMap<JobId, Task<()>>,
    running: DashMap<RunId, Running>,
    reviews: Arc<Reviews>,
}

/// A run that has started. Dropping this cancels it.
struct Running {
    _cancel: CancelOnDrop,
    revoke: CancelToken,
    rows: Arc<RowCounts>,
}

impl Driver {
    pub fn new(own: Peer, services: Services, outbox: Outbox<FromWorker>) -> Arc<Self> {
        services.orphans.forget_all();
        let outbox = Arc::new(outbox);
        Arc::new(Self {
            core: Mutex::new(Tasks::new(services.compute.threads.len())),
            reviews: Reviews::new(services.compute.worker_name.clone(), outbox.clone()),
            outbox,
            jobs: Arc::default(),
            results: Arc::default(),
            links: Arc::new(Links::new(
                own,
                services.compute.worker_name.clone(),
                &services.registry,
            )),
            lines: DashMap::new(),
            deadlines: DashMap::new(),
            running: DashMap::new(),
            services,
        })
    }

    fn name(&self) -> &Arc<str> {
        &self.services.compute.worker_name
    }

    /// What the requests of peers and clients may reach.
    pub fn shared_with_peers(self: &Arc<Self>) -> peers::Shared {
        let driver = self.clone();
        peers::Shared {
            name: self.name().clone(),
            links: self.links.clone(),
            store: self.services.store.clone(),
            results: self.results.clone(),
            jobs: self.jobs.clone(),
            retiring: self.services.retiring.clone(),
            on_scattered: Box::new(move |job, task| {
                driver.handle([Event::Received { job, task, result: scattered_run(job, task) }]);
            }),
        }
    }

    pub async fn send_heartbeats<Never>(&self, interval: Duration) -> Never {
        let mut was_waiting = false;
        let report_runs = || {
            self.outbox
                .extend(Vec::from_iter(self.running.iter().filter_map(|run| run.rows.report())));
            let jobs = self.jobs.all();
            let mut waits = notable_calls(&jobs);
            for job in jobs {
                waits.extend(
                    job.endpoint.waits.notable().into_iter().map(|wait| (Some(job.id), wait)),
                );
            }
            if std::mem::replace(&mut was_waiting, !waits.is_empty()) || was_waiting {
                self.outbox.push(FromWorker::Waits(waits));
            }
        };
        send_heartbeats(interval, &self.outbox, &self.services.store, &self.links, report_runs)
            .await
    }

    pub fn ask_to_retire(&self) {
        self.outbox.push(FromWorker::Leaving);
    }

    /// Breaks if the scheduler has told the worker to stop.
    pub fn on_messages(self: &Arc<Self>, messages: Vec<ToWorker>) -> ControlFlow<()> {
        let must_stop = messages.iter().any(|message| matches!(message, ToWorker::Stop));
        self.handle(messages.into_iter().filter_map(|message| self.on_message(message)));
        if must_stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Gives the event for the core, if the message has one.
    fn on_message(self: &Arc<Self>, message: ToWorker) -> Option<Event> {
        match message {
            ToWorker::Run(run) => return Some(Event::Run(run)),
            ToWorker::Revoke(run) => return Some(Event::Revoke(run)),
            ToWorker::Copy { job, results } => return Some(Event::Copy { job, results }),
            ToWorker::Owners { job, exchange, owners } => {
                self.on_owners(job, exchange, owners.clone());
                return Some(Event::Owners { job, exchange, owners });
            }
            ToWorker::Release(run) => {
                self.abandon_if_partial(run);
                return Some(Event::Release(run));
            }
            ToWorker::EndJob { job, abandoned } => {
                self.end_job(job, abandoned);
                return Some(Event::EndJob(job));
            }
            ToWorker::StartJob(start) => self.start_job(start),
            ToWorker::HandOver(order) => self.start_hand_over(order),
            ToWorker::Members { job, members } => {
                if let Some(line) = self.lines.get(&job) {
                    line.on_members(&members);
                }
            }
            ToWorker::Review(order) => self.reviews.start(order),
            ToWorker::Publish { fence, is_allowed } => self.reviews.on_answer(fence, is_allowed),
            ToWorker::Ping { number } => self.outbox.push(FromWorker::Pong { number }),
            ToWorker::PeerGone(peer) => {
                tracing::debug!(worker = &**self.name(), peer = %peer.address, "a peer has gone");
                self.links.on_peer_gone(&peer);
                for job in self.jobs.all() {
                    job.holdings().end_loans_of(peer.id);
                }
            }
            ToWorker::Retire => self.services.retiring.cancel(),
            ToWorker::Welcome { .. }
            | ToWorker::Refused(_)
            | ToWorker::NotAdmitted(_)
            | ToWorker::Stop => {}
        }
        None
    }

    /// Instructions are carried out under the lock, so they keep their order. None of them waits.
    fn handle(self: &Arc<Self>, events: impl IntoIterator<Item = Event>) {
        let mut core = self.core.lock();
        for event in events {
            core.handle(event);
        }
        let mut reports = Vec::new();
        for instruction in core.decide() {
            match instruction {
                Instruction::Start { run, owners } => self.start_run(run, owners),
                Instruction::Cancel(run) => drop(self.running.remove(&run)),
                Instruction::Revoke(run) => {
                    if let Some(running) = self.running.get(&run) {
                        running.revoke.cancel();
                    }
                }
                Instruction::Fetch { job, holder, results, bytes } => {
                    overhand_rt::spawn(self.clone().fetch(job, holder, results, bytes)).detach();
                }
                Instruction::Free(result) => self.results.remove(result),
                Instruction::Report(message) => reports.push(message),
            }
        }
        if !reports.is_empty() {
            self.outbox.extend(reports);
        }
    }

    fn start_job(self: &Arc<Self>, start: Arc<JobStart>) {
        let id = start.job;
        let line = JobLine::new(id, self.name().clone(), self.outbox.clone());
        self.lines.insert(id, line.clone());
        let threads = self.services.compute.threads.len();
        let store = JobStore::new(self.services.store.clone());
        let job = Arc::new(Job::new(&start, store, self.links.clone(), line, threads));
        self.jobs.insert(job.clone());
        if let Some(limit) = start.io_timeout {
            self.deadlines
                .insert(id, overhand_rt::spawn(withdraw_when_stuck(job.clone(), limit, threads)));
        }
        let driver = self.clone();
        let prepare = async move {
            let accelerator = driver.services.compute.accelerator.clone();
            match job.prepare(&start, accelerator, driver.name().clone()).await {
                Ok(()) => driver.outbox.push(FromWorker::Ready(id)),
                Err(cause) => job.withdraw(cause),
            }
        };
        overhand_rt::spawn(prepare).detach();
    }

    fn on_owners(&self, id: JobId, exchange: ExchangeId, source: OwnersSource) {
        let Some(job) = self.jobs.get(id) else { return };
        let outbox = self.outbox.clone();
        let on_failure = move || outbox.push(FromWorker::OwnersWanted { job: id, exchange });
        job.owners.insert(id, exchange, source, self.links.clone(), on_failure);
    }

    fn remove_job(&self, id: JobId) -> Option<Arc<Job>> {
        if let Some((_, line)) = self.lines.remove(&id) {
            line.on_job_ended();
        }
        self.deadlines.remove(&id);
        self.jobs.remove(id)
    }

    fn end_job(&self, id: JobId, abandoned: bool) {
        let Some(job) = self.remove_job(id) else { return };
        let orphans = self.services.orphans.clone();
        if abandoned {
            orphans.add(&job);
        }
        // Even without files to remove, freeing gigabytes takes a while.
        let free = move || {
            orphans.release(id);
            drop(job);
        };
        overhand_rt::spawn(overhand_rt::unblock(free)).detach();
    }

    /// Ends every job, as when the scheduler is lost.
    pub fn end_all_jobs(self: &Arc<Self>) {
        let jobs = self.jobs.all();
        for job in &jobs {
            self.services.orphans.add(job);
            self.remove_job(job.id);
        }
        self.reviews.on_session_ended();
        self.links.end_all();
        self.handle(jobs.iter().map(|job| Event::EndJob(job.id)));
    }

    /// Frees what has come of scattered data that is released before it is whole.
    fn abandon_if_partial(&self, released: RunId) {
        if let Some((job, task)) = scattered_task(released)
            && !self.results.contains(released)
            && let Some(job) = self.jobs.get(job)
        {
            job.store.abandon_chunks(task);
        }
    }

    fn start_hand_over(&self, order: Box<HandOver>) {
        let Some(job) = self.jobs.get(order.job) else { return };
        let outbox = self.outbox.clone();
        let hand_over = async move {
            let mut traffic = Traffic::default();
            let outcome = exchange::hand_over(&job.endpoint, &order, &mut traffic).await;
            if let Err(failure) = &outcome {
                let to = &order.to.address;
                tracing::info!(job = %job.id, "partitions were not handed to {to}: {failure}");
            }
            outbox.push(order.report(outcome.is_ok(), traffic));
        };
        overhand_rt::spawn(hand_over).detach();
    }

    fn start_run(self: &Arc<Self>, run: Run, owners: Option<OwnersSource>) {
        let driver = self.clone();
        let id = run.id;
        let inputs = self.results.get_all(run.inputs.iter().map(|input| input.run));
        let (Some(job), Some(inputs)) = (self.jobs.get(run.job), inputs) else {
            // The core is locked now, so it must hear of this from another thread.
            let dropped = Event::Finished { run: id, outcome: Outcome::Dropped, seconds: 0.0 };
            return self.services.compute.threads.spawn(move || driver.handle([dropped]));
        };
        tracing::debug!(
            job = %job.id,
            worker = &**self.name(),
            task = %run.task,
            run = %id,
            function = &*run.function,
            "a run has started"
        );
        let cancel = CancelToken::new();
        // Only a run of an exchange can be revoked once it has started.
        let revoke = if run.exchange.is_some() { CancelToken::new() } else { cancel.clone() };
        let rows = Arc::new(RowCounts::new(&run));
        let running = Running {
            _cancel: cancel.cancel_on_drop(),
            revoke: revoke.clone(),
            rows: rows.clone(),
        };
        self.running.insert(id, running);
        let compute = self.services.compute.clone();
        let context = Context {
            run,
            job: job.clone(),
            inputs,
            ends_on_device: Vec::new(),
            compute,
            cancel,
            revoke,
            lost_holder: Arc::default(),
            rows,
        };
        run::start(context, self.services.functions.clone(), owners, move |output, took| {
            driver.on_run_ended(&job, id, output, took);
        });
    }

    fn on_run_ended(
        self: &Arc<Self>,
        job: &Job,
        run: RunId,
        output: Result<Output, Failure>,
        took: Duration,
    ) {
        let error = output.as_ref().err().map(|failure| failure.message.as_str());
        tracing::debug!(job = %job.id, worker = &**self.name(), %run, error, "a run has ended");
        // Before the run's own report, which may be its job's last.
        if let Some(rows) = self.running.remove(&run).and_then(|(_, running)| running.rows.report())
        {
            self.outbox.push(rows);
        }
        self.report_spills();
        let outcome = match output {
            Ok(Output::Result(result)) => {
                let bytes = result.len() as u64;
                self.results.insert(run, result);
                Outcome::Stored { bytes }
            }
            Ok(Output::Receipt(receipt)) => Outcome::Receipt(receipt),
            Ok(Output::Sent { traffic, unreachable, copy }) => {
                Outcome::Sent { traffic, unreachable, copy }
            }
            Ok(Output::TryAgain) => Outcome::Dropped,
            Ok(Output::Revoked) => Outcome::Revoked,
            Ok(Output::Blocked { holder }) => Outcome::Blocked { holder },
            Err(failure) if failure.class() == Class::TryElsewhere => {
                job.withdraw(failure);
                Outcome::Dropped
            }
            Err(failure) => Outcome::Failed(Box::new(failure.on(self.name()))),
        };
        self.handle([Event::Finished { run, outcome, seconds: took.as_secs_f32() }]);
    }

    fn report_spills(&self) {
        if !self.services.store.has_spilled() {
            return;
        }
        for job in self.jobs.all() {
            let bytes = job.store.take_spilled_bytes();
            if bytes > 0 {
                self.outbox.push(FromWorker::Spilled { job: job.id, bytes });
            }
        }
    }

    async fn fetch(
        self: Arc<Self>,
        job: JobId,
        holder: Arc<Peer>,
        results: Vec<RunId>,
        bytes: u64,
    ) {
        let fetched = match self.jobs.get(job) {
            Some(job) => peers::fetch(&job, &holder, &results, bytes).await,
            None => Err(peers::FetchError { unreachable: None }),
        };
        match fetched {
            // Each goes in under the core's lock, so no earlier instruction to free it can come later.
            Ok(kept) => self.handle(results.into_iter().zip(kept).map(|(result, stored)| {
                self.results.insert(result, stored);
                Event::Fetched(result)
            })),
            Err(peers::FetchError { unreachable }) => {
                self.handle(
                    results.into_iter().map(|result| Event::FetchFailed { result, unreachable }),
                );
            }
        }
    }
}
