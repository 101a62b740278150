//! A shuffle, merge or sort, from its submission until its hidden folder has been cleared.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use overhand_protocol::client::{Answer, ToClient};
use overhand_protocol::overview::{Awaited, JobView, Note, Wait};
use overhand_protocol::table_job::{
    Ending, Identity, JobKey, Occasion, Review, Sighting, Submission, Ticket,
};
use overhand_protocol::worker::ToWorker;
use overhand_protocol::{
    Class, Failure, JobId, JobState, JobStatus, Phase, Traffic, WorkerId, code,
};

use super::cluster::Cluster;
use super::events::{Asker, ClientId};
use super::job::Job;
use super::members::shortage;
use super::record::{Record, Unfinished};
use super::worker::Worker;
use crate::limits::{
    CLEARING_PATIENCE, CLIENT_PATIENCE, MAX_DEATHS, MAX_LISTED, MAX_NOTE_CHARS, MAX_NOTES,
    UNCLEARED_PATIENCE,
};

enum Stage {
    /// The scheduler has been restarted, and the job's client has not come back.
    AwaitsClient,
    /// A review is due, and has no worker yet.
    AwaitsReviewer(Occasion),
    Review {
        occasion: Occasion,
        worker: WorkerId,
        fence: u64,
    },
    Round(JobId),
    Cleared,
}

/// A table job goes from review to round to review, until a review commits it or it fails. One more
/// review then clears its hidden folder. Its rounds are [`Job`]s, which the core runs like any others.
///
/// Each change that must survive a restart marks the job as unsaved. The core then has its [`Record`]
/// stored, before anybody hears of the change.
pub struct TableJob {
    /// As it was at the end of its last round.
    view: JobView,
    work: Unfinished,
    /// The comm of the client whose exit cancels it.
    client: Option<ClientId>,
    /// Whose share of the workers' time it takes.
    account: ClientId,
    stage: Stage,
    stage_began: Duration,
    rounds: u64,
    /// The rows of the parts that were finished before the present round.
    earlier_rows: u64,
    input_passes: f64,
    plan_seconds: f64,
    /// Those of the rounds that have ended well.
    earlier_phases: Vec<Phase>,
    /// The workers that have shown in its last round that they see its files.
    proven: BTreeSet<WorkerId>,
    /// The workers on which its files hang, and what the last of them said.
    stuck: BTreeSet<WorkerId>,
    last_timeout: Option<Failure>,
    /// In a row.
    reviewers_lost: u32,
    ending: Option<Ending>,
    /// The time of its end, or of the restart after it.
    ended_at: Duration,
    watchers: Vec<Asker>,
    is_unsaved: bool,
}

impl TableJob {
    pub fn new(
        id: JobId,
        client: ClientId,
        submission: Submission,
        plan: Bytes,
        cluster: &Cluster,
    ) -> Self {
        let status = JobStatus {
            id,
            name: submission.identity.name.clone().unwrap_or_else(|| submission.kind.clone()),
            state: JobState::Waiting,
            progress: 0.0,
            phases: Vec::new(),
            workers: 0,
            gpus: 0,
            workers_lost: 0,
            error: None,
            traffic: Traffic::default(),
        };
        let mut view = JobView::new(status, submission.user.clone(), cluster.wall_clock());
        view.kind.clone_from(&submission.kind);
        view.inputs.extend(submission.inputs.iter().take(MAX_LISTED).cloned());
        if let Some(more @ 1..) = submission.inputs.len().checked_sub(MAX_LISTED) {
            view.inputs.push(format!("and {more} more"));
        }
        view.output = Some(submission.identity.output.clone());
        view.detached = submission.client.is_none();
        let notes = submission.notes.clone();
        let work =
            Unfinished { submission, plan: Some(plan), has_started: false, is_publishing: false };
        let mut job = Self::restore(view, work, None, cluster.now());
        job.add_notes(notes);
        job.account = client;
        job.on_client_connected(client, cluster.now());
        job.is_unsaved = true;
        job
    }

    /// The job that an earlier scheduler has left.
    pub fn restore(view: JobView, work: Unfinished, ending: Option<Ending>, now: Duration) -> Self {
        let stage = match &ending {
            Some(ending) => {
                Stage::AwaitsReviewer(Occasion::End { keeps_parts: ending.keeps_parts })
            }
            None if view.detached || work.is_publishing => Stage::AwaitsReviewer(Occasion::Start),
            None => Stage::AwaitsClient,
        };
        Self {
            earlier_rows: view.rows_written,
            plan_seconds: work.submission.planning_seconds,
            view,
            work,
            client: None,
            account: ClientId(0),
            stage,
            stage_began: now,
            rounds: 0,
            input_passes: 1.0,
            earlier_phases: Vec::new(),
            proven: BTreeSet::new(),
            stuck: BTreeSet::new(),
            last_timeout: None,
            reviewers_lost: 0,
            ending,
            ended_at: now,
            watchers: Vec::new(),
            is_unsaved: false,
        }
    }

    pub fn id(&self) -> JobId {
        self.view.status.id
    }

    pub fn key(&self) -> JobKey {
        self.work.submission.key
    }

    pub fn identity(&self) -> &Identity {
        &self.work.submission.identity
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { job: self.id(), key: self.key(), is_detached: self.view.detached }
    }

    pub fn account(&self) -> ClientId {
        self.account
    }

    pub fn stuck_workers(&self) -> &BTreeSet<WorkerId> {
        &self.stuck
    }

    pub fn round(&self) -> Option<JobId> {
        if let Stage::Round(round) = self.stage { Some(round) } else { None }
    }

    fn awaits_client(&self) -> bool {
        matches!(self.stage, Stage::AwaitsClient)
    }

    /// Whether a new job is this one's retry, by a client that has taken the place of the awaited one.
    pub fn is_replaced_by(&self, new: &Identity) -> bool {
        let own = self.identity();
        let has_same_name = own.name.is_some() && own.name == new.name;
        self.awaits_client() && (own.is_same_work(new) || has_same_name && own.output == new.output)
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub fn is_cleared(&self) -> bool {
        matches!(self.stage, Stage::Cleared)
    }

    /// From then on only a review can tell whether the output has appeared, so it cannot be cancelled.
    pub fn is_publishing(&self) -> bool {
        self.work.is_publishing
    }

    fn enter(&mut self, stage: Stage, now: Duration) {
        self.stage = stage;
        self.stage_began = now;
    }

    fn seconds_in_stage(&self, now: Duration) -> f64 {
        now.saturating_sub(self.stage_began).as_secs_f64()
    }

    /// The client that has submitted it is there, for the first time or again.
    pub fn on_client_connected(&mut self, client: ClientId, now: Duration) {
        self.client = (!self.view.detached).then_some(client);
        if self.awaits_client() {
            self.enter(Stage::AwaitsReviewer(Occasion::Start), now);
        }
    }

    /// Says whether that was the client whose exit cancels the job.
    pub fn on_client_left(&mut self, client: ClientId) -> bool {
        self.watchers.retain(|watcher| watcher.client != client);
        self.client == Some(client) && !self.has_ended()
    }

    pub fn add_watcher(&mut self, watcher: Asker) {
        self.watchers.push(watcher);
    }

    pub fn add_notes(&mut self, notes: Vec<Note>) {
        let room = MAX_NOTES.saturating_sub(self.view.notes.len());
        for note in notes.into_iter().take(room) {
            let text = note.text.chars().take(MAX_NOTE_CHARS).collect();
            self.view.notes.push(Note { text, ..note });
        }
    }

    /// Has a due review started, and fails if the job has waited too long for that.
    pub fn advance(&mut self, cluster: &mut Cluster) -> Result<(), Failure> {
        let waited = cluster.now().saturating_sub(self.stage_began);
        let occasion = match &self.stage {
            Stage::AwaitsClient if waited >= CLIENT_PATIENCE => {
                let what = "the scheduler was restarted, and the job's client did not come back";
                return Err(Failure::new(code::CLUSTER_LOST, what));
            }
            Stage::AwaitsReviewer(occasion) => occasion.clone(),
            _ => return Ok(()),
        };
        let Submission { min_workers, patience, .. } = self.work.submission;
        let joined = cluster.workers().len();
        let is_short = !self.work.has_started && !self.has_ended() && joined < min_workers as usize;
        if let Some(worker) = self.choose_reviewer(cluster).filter(|_| !is_short) {
            self.is_unsaved |= !self.work.has_started && min_workers > 1;
            self.work.has_started = true;
            self.start_review(worker, occasion, cluster);
            return Ok(());
        }
        match (occasion, &self.last_timeout) {
            (Occasion::End { .. }, _) if waited >= UNCLEARED_PATIENCE => {
                self.on_cleared(None, cluster.now())
            }
            (Occasion::End { .. }, _) => {}
            (Occasion::RoundFailed(failure), _) => return Err(failure),
            (_, Some(timeout))
                if cluster.workers().any(|worker| self.stuck.contains(&worker.id())) =>
            {
                return Err(timeout.clone());
            }
            _ if waited >= patience => {
                let awaited = (!self.work.has_started).then_some(min_workers.max(1) as usize);
                return Err(shortage(patience, joined, awaited));
            }
            _ => {}
        }
        Ok(())
    }

    /// Best is one that is known to see the job's files, has no call that hangs, and is idle.
    fn choose_reviewer(&self, cluster: &Cluster) -> Option<WorkerId> {
        let usable = cluster
            .workers()
            .filter(|worker| !worker.is_leaving() && !self.stuck.contains(&worker.id()));
        let best = usable.min_by_key(|worker| {
            let is_doubtful = worker.waits_of(None).next().is_some();
            (!self.proven.contains(&worker.id()), is_doubtful, worker.runs().len())
        });
        best.map(Worker::id)
    }

    fn start_review(&mut self, worker: WorkerId, occasion: Occasion, cluster: &mut Cluster) {
        let submission = &self.work.submission;
        let fence = cluster.next_fence();
        let joined = cluster.workers().len() as u32;
        let review = Review {
            job: self.id(),
            fence,
            occasion: occasion.clone(),
            request: submission.request.clone(),
            plan: self.work.plan.clone(),
            patience: submission.patience,
            io_timeout: submission.io_timeout,
            max_rows: submission.max_rows,
            workers: joined,
            threads: cluster.threads().div_ceil(joined.into()) as u32,
            memory_bytes: cluster
                .workers()
                .map(|worker| worker.info().memory_limit)
                .min()
                .unwrap_or(0),
        };
        tracing::debug!(job = %self.id(), worker = cluster.name(worker), fence, "a review has started");
        cluster.send(worker, ToWorker::Review(Box::new(review)));
        self.enter(Stage::Review { occasion, worker, fence }, cluster.now());
    }

    /// Whether this is the review that counts. What any other says is ignored.
    pub fn is_reviewed_by(&self, reviewer: WorkerId, its_fence: u64) -> bool {
        matches!(self.stage, Stage::Review { worker, fence, .. } if worker == reviewer && fence == its_fence)
    }

    pub fn on_publishing(&mut self) {
        self.work.is_publishing = true;
        self.is_unsaved = true;
    }

    fn repeat_review(&mut self, now: Duration) {
        if let Stage::Review { occasion, .. } = &self.stage {
            self.enter(Stage::AwaitsReviewer(occasion.clone()), now);
        }
    }

    /// Fails if reviewing the job seems to kill workers.
    pub fn on_worker_left(&mut self, id: WorkerId, now: Duration) -> Result<(), Failure> {
        if !matches!(self.stage, Stage::Review { worker, .. } if worker == id) {
            return Ok(());
        }
        self.repeat_review(now);
        self.reviewers_lost += 1;
        if self.has_ended() {
            return Ok(());
        }
        self.view.status.workers_lost += 1;
        if self.reviewers_lost < MAX_DEATHS {
            return Ok(());
        }
        let what = format!(
            "{MAX_DEATHS} workers died while they planned or committed the job; look at their logs"
        );
        Err(Failure::new(code::TASK_KILLS_WORKERS, what))
    }

    /// A call to storage hangs on the reviewer, so the job goes on without that worker.
    pub fn on_reviewer_stuck(&mut self, worker: WorkerId, failure: Failure, cluster: &Cluster) {
        let text =
            format!("job {} goes on without worker {}: {failure}", self.id(), cluster.name(worker));
        tracing::warn!("{text}");
        self.add_notes(vec![Note { is_warning: true, text }]);
        self.stuck.insert(worker);
        self.last_timeout = Some(failure);
        self.repeat_review(cluster.now());
    }

    /// A review has asked for a round. Gives that round's id.
    pub fn start_round(&mut self, plan: Option<Bytes>, rows_written: u64, now: Duration) -> JobId {
        self.is_unsaved |= plan.is_some() || self.work.is_publishing;
        self.work.plan = plan.or(self.work.plan.take());
        self.work.is_publishing = false;
        self.earlier_rows = rows_written;
        self.reviewers_lost = 0;
        self.plan_seconds += self.seconds_in_stage(now);
        self.rounds += 1;
        let round = self.id().round(self.rounds);
        self.enter(Stage::Round(round), now);
        round
    }

    /// Fails if the job has written more rows than it may.
    pub fn check_rows(&self, round: &Job) -> Result<(), Failure> {
        let rows = self.earlier_rows.saturating_add(round.rows_written());
        let passed = self.work.submission.max_rows.filter(|most| rows > *most);
        passed.map_or(Ok(()), |most| Err(Failure::too_many_rows(most)))
    }

    /// Keeps what a round has counted, and has the job reviewed.
    pub fn on_round_ended(&mut self, round: &Job, outcome: Result<(), Failure>, cluster: &Cluster) {
        self.view = self.view(Some(round), cluster);
        self.view.notes.truncate(MAX_NOTES);
        self.view.running_tasks = 0;
        self.view.waiting_for.clear();
        // A later round may yet get past it.
        self.view.status.error = None;
        match round.input_passes() {
            Some(passes) => self.input_passes = self.input_passes.max(passes),
            None => self.plan_seconds += self.seconds_in_stage(cluster.now()),
        }
        if outcome.is_ok() {
            self.earlier_phases.clone_from(&self.view.status.phases);
        }
        self.proven = round.members().ready().collect();
        for (worker, failure) in round.stuck_workers() {
            self.stuck.insert(*worker);
            self.last_timeout = Some(failure.clone());
        }
        let occasion = outcome.map_or_else(Occasion::RoundFailed, |()| Occasion::RoundDone);
        self.enter(Stage::AwaitsReviewer(occasion), cluster.now());
    }

    /// Ends the job, which must have no round. Its hidden folder is cleared next.
    pub fn end(
        &mut self,
        mut result: Result<String, Failure>,
        keeps_parts: bool,
        cluster: &Cluster,
    ) {
        if let Err(failure) = &mut result
            && self.work.is_publishing
            && failure.class() == Class::TryAgain
        {
            failure.message += "; it was being committed, so its output may have appeared";
        }
        self.view.seconds = self.age(cluster);
        let status = &mut self.view.status;
        match &result {
            Ok(_) => (status.state, status.progress) = (JobState::Done, 1.0),
            Err(failure) if failure.code == code::CANCELLED => status.state = JobState::Cancelled,
            Err(_) => status.state = JobState::Failed,
        }
        status.error = result.as_ref().err().map(|failure| failure.message.clone());
        tracing::info!("job {} ({}) has ended: {:?}", status.id, status.name, status.state);
        let Self { input_passes, plan_seconds, .. } = *self;
        let commit_seconds = self.seconds_in_stage(cluster.now());
        self.ending = Some(Ending {
            result,
            keeps_parts,
            kept_in: None,
            input_passes,
            plan_seconds,
            commit_seconds,
        });
        self.ended_at = cluster.now();
        self.work.plan = None;
        self.is_unsaved = true;
        self.enter(Stage::AwaitsReviewer(Occasion::End { keeps_parts }), cluster.now());
    }

    pub fn on_cleared(&mut self, kept_in: Option<String>, now: Duration) {
        if let Some(ending) = &mut self.ending {
            ending.kept_in = kept_in;
            self.is_unsaved = true;
            self.enter(Stage::Cleared, now);
        }
    }

    /// Whether watchers hear of its end now. They should find its hidden folder cleared, but must not
    /// wait long for that.
    pub fn is_end_due(&self, now: Duration) -> bool {
        let Some(ending) = &self.ending else { return false };
        let has_no_worker = matches!(self.stage, Stage::AwaitsReviewer(_));
        self.is_cleared()
            || has_no_worker && ending.result.is_err()
            || now.saturating_sub(self.ended_at) >= CLEARING_PATIENCE
    }

    pub fn answer_watchers(&mut self, round: Option<&Job>, cluster: &mut Cluster) {
        for Asker { client, number } in std::mem::take(&mut self.watchers) {
            let sighting =
                Sighting { view: self.view(round, cluster), ending: self.ending.clone() };
            let answer = Ok(Answer::Sighting(Box::new(sighting)));
            cluster.send_to_client(client, ToClient::Answer { number, answer });
        }
    }

    /// Its record, if that has changed since the last call.
    pub fn take_unsaved(&mut self) -> Option<Record> {
        std::mem::take(&mut self.is_unsaved).then(|| Record {
            view: self.view.clone(),
            key: Some(self.key()),
            ending: self.ending.clone(),
            unfinished: (!self.is_cleared()).then(|| self.work.clone()),
        })
    }

    fn age(&self, cluster: &Cluster) -> f64 {
        (cluster.wall_clock() - self.view.submitted).max(0.0)
            + self.work.submission.planning_seconds
    }

    /// The job as `status` shows it, given its present round.
    pub fn view(&self, round: Option<&Job>, cluster: &Cluster) -> JobView {
        let mut view = self.view.clone();
        if self.has_ended() {
            return view;
        }
        view.seconds = self.age(cluster);
        let Some(round) = round else {
            view.waiting_for = self.waits(cluster);
            if matches!(self.stage, Stage::AwaitsClient | Stage::AwaitsReviewer(_)) {
                view.status.state = JobState::Waiting;
            }
            return view;
        };
        let JobView {
            mut status, rows_read, rows_written, running_tasks, waiting_for, notes, ..
        } = round.view(cluster);
        status.phases.splice(..0, self.earlier_phases.iter().cloned());
        status.workers_lost += view.status.workers_lost;
        if view.status.traffic.bytes_sent > 0 {
            status.traffic.add(view.status.traffic);
        }
        view.status = JobStatus { id: self.id(), name: view.status.name, ..status };
        view.rows_read = rows_read;
        view.rows_written = self.earlier_rows.saturating_add(rows_written);
        view.running_tasks = running_tasks;
        view.waiting_for = waiting_for;
        view.notes.extend(notes);
        view
    }

    /// What holds the job up between its rounds.
    fn waits(&self, cluster: &Cluster) -> Vec<Wait> {
        let seconds = Some(self.seconds_in_stage(cluster.now()));
        let (what, message) = match self.stage {
            Stage::AwaitsClient => {
                (Awaited::Client, "it has not come back since the scheduler's restart".to_owned())
            }
            Stage::AwaitsReviewer(_) => {
                let wanted =
                    if self.work.has_started { 1 } else { self.work.submission.min_workers.max(1) };
                let joined = cluster.workers().filter(|worker| !worker.is_leaving()).count();
                (Awaited::Workers, format!("{joined} of {wanted} have joined"))
            }
            Stage::Review { worker, .. } => {
                return cluster
                    .worker(worker)
                    .into_iter()
                    .flat_map(|worker| worker.waits_of(None))
                    .collect();
            }
            Stage::Round(_) | Stage::Cleared => return Vec::new(),
        };
        vec![Wait { seconds, ..Wait::new(what, message) }]
    }
}
