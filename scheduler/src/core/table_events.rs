//! What the scheduler does for table jobs: it finds them for clients, has them reviewed, and runs their rounds.

use bytes::Bytes;
use overhand_protocol::client::{Answer, ToClient};
use overhand_protocol::overview::Note;
use overhand_protocol::table_job::{Identity, JobKey, Sighting, Submission, Ticket, Verdict};
use overhand_protocol::worker::ToWorker;
use overhand_protocol::{Class, Failure, JobId, JobState, TaskId, WorkerId, code};

use super::Core;
use super::events::{Asker, ClientId};
use super::job::Job;
use super::record::Record;
use super::table_job::TableJob;

fn ticket_of(record: &Record) -> Option<Ticket> {
    Some(Ticket { job: record.view.status.id, key: record.key?, is_detached: record.view.detached })
}

/// Clients' questions.
impl Core {
    fn found(&self, ticket: Option<Ticket>) -> Answer {
        Answer::Found { scheduler: self.info.clone(), ticket }
    }

    /// A name must be for the same work. With no name, only a detached job is the same: any other ends
    /// with its own client.
    fn same_job(&self, wanted: &Identity) -> Result<Option<Ticket>, Failure> {
        let running = self.tables.values().filter(|job| !job.has_ended());
        let mut running = running.filter(|job| !job.is_replaced_by(wanted));
        let is_same_work = |job: &TableJob| job.identity().is_same_work(wanted);
        let Some(name) = &wanted.name else {
            return Ok(running
                .find(|job| job.ticket().is_detached && is_same_work(job))
                .map(TableJob::ticket));
        };
        match running.find(|job| job.identity().name == wanted.name) {
            Some(job) if !is_same_work(job) => {
                let id = job.id();
                let what = format!(
                    "job {id} is running under the name {name:?}, with other inputs, flags or output; wait for it, cancel it, or choose another --name"
                );
                Err(Failure::new(code::NAME_TAKEN, what))
            }
            found => Ok(found.map(TableJob::ticket)),
        }
    }

    pub(super) fn find_same(&self, identity: &Identity) -> Result<Answer, Failure> {
        Ok(self.found(self.same_job(identity)?))
    }

    pub(super) fn find_named(&self, name: &str) -> Result<Answer, Failure> {
        let id = name.parse().ok().map(JobId);
        let running = self.tables.values().rfind(|job| {
            !job.has_ended()
                && (Some(job.id()) == id || job.identity().name.as_deref() == Some(name))
        });
        let ended = || {
            let is_it = |record: &Record| {
                Some(record.view.status.id) == id || record.view.status.name == name
            };
            ticket_of(self.history.find(is_it)?)
        };
        Ok(self.found(running.map(TableJob::ticket).or_else(ended)))
    }

    pub(super) fn submit_table(
        &mut self,
        client: ClientId,
        submission: Submission,
        plan: Bytes,
    ) -> Result<Answer, Failure> {
        if let Some(job) = self.tables.values_mut().find(|job| job.key() == submission.key) {
            job.on_client_connected(client, self.cluster.now());
            let ticket = job.ticket();
            return Ok(self.found(Some(ticket)));
        }
        let ended =
            self.history.find(|record| record.key == Some(submission.key)).and_then(ticket_of);
        if let Some(ticket) = ended.or(self.same_job(&submission.identity)?) {
            return Ok(self.found(Some(ticket)));
        }
        let replaced = self.tables.values().filter(|job| job.is_replaced_by(&submission.identity));
        // The new job's client has taken their parts already, if those are of any use.
        for id in Vec::from_iter(replaced.map(TableJob::id)) {
            let failure =
                Failure::new(code::CANCELLED, "the job was submitted again, as a new one");
            self.end_table(id, Err(failure), false);
        }
        self.jobs_accepted += 1;
        let job = TableJob::new(JobId(self.jobs_accepted), client, submission, plan, &self.cluster);
        let ticket = job.ticket();
        self.tables.insert(job.id(), job);
        Ok(self.found(Some(ticket)))
    }

    pub(super) fn watch(&mut self, key: JobKey, watcher: Asker) {
        if let Some(job) = self.tables.values_mut().find(|job| job.key() == key) {
            return job.add_watcher(watcher);
        }
        let ended = self.history.find(|record| record.key == Some(key)).cloned();
        let sighting = ended.map(|Record { view, ending, .. }| {
            Answer::Sighting(Box::new(Sighting { view, ending }))
        });
        let answer = sighting.ok_or_else(|| {
            Failure::new(code::CLUSTER_LOST, "the scheduler no longer knows the job")
        });
        self.cluster
            .send_to_client(watcher.client, ToClient::Answer { number: watcher.number, answer });
    }

    pub(super) fn cancel_table(
        &mut self,
        id: JobId,
        why: &str,
        keeps_parts: bool,
    ) -> Result<(), Failure> {
        if self.tables.get(&id).is_some_and(TableJob::is_publishing) {
            let what =
                format!("job {id} is making its output appear, and can no longer be cancelled");
            return Err(Failure::new(code::TOO_LATE, what));
        }
        self.end_table(id, Err(Failure::new(code::CANCELLED, why)), keeps_parts);
        Ok(())
    }

    /// A client that has died could not remove its files, and whoever runs it again will want them.
    pub(super) fn on_table_client_left(&mut self, client: ClientId, is_only_silent: bool) {
        let own =
            self.tables.values_mut().filter_map(|job| job.on_client_left(client).then(|| job.id()));
        for id in Vec::from_iter(own) {
            if is_only_silent {
                tracing::info!("job {id} goes on, although its client is silent");
            } else {
                let _ = self.cancel_table(id, "the job's client has exited", true);
            }
        }
    }
}

/// Workers' news, and what follows from it.
impl Core {
    pub(super) fn on_ready_to_publish(&mut self, worker: WorkerId, id: JobId, fence: u64) {
        let job = self.tables.get_mut(&id).filter(|job| job.is_reviewed_by(worker, fence));
        let is_allowed = job.map(TableJob::on_publishing).is_some();
        self.cluster.send(worker, ToWorker::Publish { fence, is_allowed });
    }

    pub(super) fn on_reviewed(
        &mut self,
        worker: WorkerId,
        id: JobId,
        fence: u64,
        verdict: Verdict,
        notes: Vec<Note>,
    ) {
        let Some(job) = self.tables.get_mut(&id).filter(|job| job.is_reviewed_by(worker, fence))
        else {
            return;
        };
        job.add_notes(notes);
        match verdict {
            Verdict::Failed { failure, .. } if failure.code == code::TIMED_OUT => {
                job.on_reviewer_stuck(worker, failure, &self.cluster);
            }
            Verdict::Cleared { kept_in } => job.on_cleared(kept_in, self.cluster.now()),
            _ if job.has_ended() => job.on_cleared(None, self.cluster.now()),
            Verdict::Committed(result) => self.end_table(id, Ok(result), false),
            Verdict::Failed { failure, keeps_parts } => {
                self.end_table(id, Err(failure), keeps_parts)
            }
            Verdict::Round { spec, plan, rows_written } => {
                let round_id = job.start_round(plan, rows_written, self.cluster.now());
                match Job::new(round_id, job.account(), spec, &mut self.cluster) {
                    Ok(mut round) => {
                        round.leave_out(job.stuck_workers().clone());
                        self.jobs.insert(round_id, round);
                    }
                    Err(failure) => self.end_table(id, Err(failure), true),
                }
            }
        }
    }

    pub(super) fn on_rows(&mut self, id: JobId, task: TaskId, read: u64, written: u64) {
        let Some(round) = self.jobs.get_mut(&id) else { return };
        round.on_rows(task, read, written);
        if let Some(job) = self.tables.get(&id.of_whole_job())
            && let Err(failure) = job.check_rows(round)
        {
            self.fail_table(job.id(), failure);
        }
    }

    pub(super) fn on_table_worker_left(&mut self, worker: WorkerId) {
        let now = self.cluster.now();
        let failed = self
            .tables
            .values_mut()
            .filter_map(|job| Some((job.id(), job.on_worker_left(worker, now).err()?)));
        for (id, failure) in Vec::from_iter(failed) {
            self.fail_table(id, failure);
        }
    }

    pub(super) fn end_round(&mut self, round_id: JobId, outcome: Result<(), Failure>) {
        let id = round_id.of_whole_job();
        let has_started =
            self.jobs.get(&round_id).is_some_and(|round| round.members().has_started());
        match outcome {
            // A worker has turned it down, which says nothing against the parts so far.
            Err(failure) if !has_started => self.end_table(id, Err(failure), true),
            // No review could get past that.
            Err(failure) if failure.class() == Class::TryAgain => self.fail_table(id, failure),
            outcome => self.stop_round(id, outcome, false),
        }
    }

    /// Frees all that a table job's round has, if there is one. It is `abandoned` if its client has died.
    fn stop_round(&mut self, id: JobId, outcome: Result<(), Failure>, abandoned: bool) {
        let Some(job) = self.tables.get_mut(&id) else { return };
        let Some(round) = job.round().and_then(|round| self.jobs.remove(&round)) else { return };
        job.on_round_ended(&round, outcome, &self.cluster);
        round.dismiss_members(abandoned, &mut self.cluster);
        self.fairness.on_job_ended(round.client(), round.id());
    }

    pub(super) fn fail_table(&mut self, id: JobId, failure: Failure) {
        let keeps_parts = failure.spares_finished_parts();
        self.end_table(id, Err(failure), keeps_parts);
    }

    fn end_table(&mut self, id: JobId, result: Result<String, Failure>, keeps_parts: bool) {
        let abandoned = keeps_parts
            && result.as_ref().is_err_and(|failure| failure.class() == Class::Cancelled);
        self.stop_round(id, Ok(()), abandoned);
        if let Some(job) = self.tables.get_mut(&id).filter(|job| !job.has_ended()) {
            job.end(result, keeps_parts, &self.cluster);
        }
    }

    /// Starts the reviews that are due, has what has changed stored, and tells of the jobs that have ended.
    pub(super) fn advance_tables(&mut self) {
        let failed = self
            .tables
            .values_mut()
            .filter_map(|job| Some((job.id(), job.advance(&mut self.cluster).err()?)));
        for (id, failure) in Vec::from_iter(failed) {
            self.fail_table(id, failure);
            // Only now can its hidden folder be cleared.
            let _ = self.tables.get_mut(&id).map(|job| job.advance(&mut self.cluster));
        }
        for record in Vec::from_iter(self.tables.values_mut().filter_map(TableJob::take_unsaved)) {
            self.save(record);
        }
        let now = self.cluster.now();
        for job in self.tables.values_mut().filter(|job| job.is_end_due(now)) {
            job.answer_watchers(None, &mut self.cluster);
        }
        let cleared = self.tables.values().filter(|job| job.is_cleared());
        for (id, account) in Vec::from_iter(cleared.map(|job| (job.id(), job.account()))) {
            self.tables.remove(&id);
            // Its client may have left long ago.
            if self.jobs.values().all(|job| job.client() != account) {
                self.fairness.on_client_left(account);
            }
        }
    }

    pub(super) fn report_table_progress(&mut self) {
        for job in self.tables.values_mut().filter(|job| !job.has_ended()) {
            let round = job.round().and_then(|round| self.jobs.get(&round));
            job.answer_watchers(round, &mut self.cluster);
        }
    }
}

/// The start of a scheduler that keeps its state.
impl Core {
    /// Takes up the jobs that an earlier scheduler has left, in the order of their last changes.
    /// `has_exited` says whether a job's client is known to be gone.
    pub fn restore(&mut self, records: Vec<Record>, has_exited: impl Fn(&Submission) -> bool) {
        for mut record in records {
            let id = record.view.status.id;
            self.jobs_accepted = self.jobs_accepted.max(id.0);
            let has_ended =
                !matches!(record.view.status.state, JobState::Waiting | JobState::Running);
            if let Some(work) = record.unfinished.take() {
                let is_orphan = has_exited(&work.submission);
                let job = TableJob::restore(
                    record.view.clone(),
                    work,
                    record.ending.clone(),
                    self.cluster.now(),
                );
                self.tables.insert(id, job);
                if is_orphan {
                    let _ = self.cancel_table(id, "the job's client has exited", true);
                }
            } else if !has_ended {
                record.view.status.state = JobState::Failed;
                record.view.status.error = Some("the scheduler was restarted".to_owned());
                self.save(record.clone());
            }
            if has_ended {
                self.history.put_job(record);
            }
        }
    }
}
