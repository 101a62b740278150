//! What the scheduler does when a client asks something, or leaves.

use std::collections::BTreeMap;

use overhand_protocol::client::{Answer, FromClient, Question, ToClient};
use overhand_protocol::worker::ToWorker;
use overhand_protocol::{Failure, JobId, JobSpec, JobState, WorkerId, code};

use super::Core;
use super::events::{Asker, ClientId, Instruction};
use super::job::Job;
use super::record::Record;
use super::table_job::TableJob;

impl Core {
    /// Only a table job outlives a client's comm, since only that can be taken up over another.
    pub(super) fn on_client_left(&mut self, client: ClientId, is_only_silent: bool) {
        self.on_table_client_left(client, is_only_silent);
        let own = self.jobs.values().filter(|job| is_own(job, client));
        for id in Vec::from_iter(own.map(Job::id)) {
            let Some(job) = self.jobs.remove(&id) else { continue };
            self.end_job(job, JobState::Cancelled, None);
        }
        self.fairness.on_client_left(client);
    }

    pub(super) fn on_client_message(&mut self, client: ClientId, message: FromClient) {
        match message {
            FromClient::Heartbeat => {}
            FromClient::Ask { number, question } => self.on_question(client, number, question),
            FromClient::Release { job, task } => {
                if let Ok(job) = own_job(&mut self.jobs, client, job) {
                    job.on_task_released(task, &mut self.cluster);
                }
            }
            FromClient::CancelTask { job, task } => {
                if let Ok(job) = own_job(&mut self.jobs, client, job) {
                    job.on_task_cancelled(task, &mut self.cluster);
                }
            }
        }
    }

    fn on_question(&mut self, client: ClientId, number: u64, question: Question) {
        let answer = match question {
            Question::Submit(spec) => self.submit(client, *spec),
            Question::Extend { job, graph } => own_job(&mut self.jobs, client, job)
                .and_then(|job| job.extend(graph, &mut self.cluster))
                .map(|()| Answer::Done),
            Question::Finish(job) => self.finish(client, job),
            Question::Cancel(job) => self.cancel(job),
            Question::FindSame(identity) => self.find_same(&identity),
            Question::FindNamed(name) => self.find_named(&name),
            Question::SubmitTable { submission, plan } => {
                self.submit_table(client, *submission, plan)
            }
            Question::Watch(key) => return self.watch(key, Asker { client, number }),
            Question::Withdraw(key) => match self.tables.values().find(|job| job.key() == key) {
                Some(job) => self.cancel(job.id()),
                None => Ok(Answer::Done),
            },
            Question::Status => Ok(Answer::Status(self.status())),
            Question::Survey => Ok(Answer::Overview(Box::new(self.survey()))),
            Question::Overview => Ok(Answer::Overview(Box::new(self.overview()))),
            Question::Retire { worker } => match self.find_worker(&worker) {
                Ok(worker) => return self.retire(worker, Some(Asker { client, number })),
                Err(unknown) => Err(unknown),
            },
            Question::Shutdown => {
                self.shut_down();
                Ok(Answer::Done)
            }
        };
        self.cluster.send_to_client(client, ToClient::Answer { number, answer });
    }

    fn submit(&mut self, client: ClientId, spec: JobSpec) -> Result<Answer, Failure> {
        let id = JobId(self.jobs_accepted + 1);
        let tasks = spec.graph.tasks.len() as u32;
        let job = Job::new(id, client, spec, &mut self.cluster)?;
        self.save(Record::of_tasks(job.view(&self.cluster)));
        self.jobs.insert(id, job);
        self.jobs_accepted += 1;
        Ok(Answer::Accepted { job: id, tasks })
    }

    fn finish(&mut self, client: ClientId, id: JobId) -> Result<Answer, Failure> {
        own_job(&mut self.jobs, client, id)?;
        let job = self.jobs.remove(&id).ok_or_else(|| no_job(id))?;
        Ok(Answer::Finished(Box::new(self.end_job(job, JobState::Done, None))))
    }

    fn cancel(&mut self, id: JobId) -> Result<Answer, Failure> {
        let why = "the job was cancelled";
        if self.tables.get(&id).is_some_and(|job| !job.has_ended()) {
            return self.cancel_table(id, why, false).map(|()| Answer::Done);
        }
        if id.is_round() || !self.jobs.contains_key(&id) {
            return Err(no_job(id));
        }
        let failure = Failure::new(code::CANCELLED, why);
        self.fail_job(id, JobState::Cancelled, failure);
        Ok(Answer::Done)
    }

    /// The worker that a user means, by its name or else by its address.
    fn find_worker(&self, name: &str) -> Result<WorkerId, Failure> {
        let by_name = self.cluster.workers().find(|worker| &**worker.name() == name);
        let by_address =
            || self.cluster.workers().find(|worker| worker.info().address.to_string() == name);
        match by_name.or_else(by_address) {
            Some(worker) => Ok(worker.id()),
            None => {
                let what =
                    format!("no worker is named {name:?}; `overhand status` lists the workers");
                Err(Failure::new(code::NOT_FOUND, what))
            }
        }
    }

    fn shut_down(&mut self) {
        let failure = Failure::new(code::CLUSTER_LOST, "the cluster was shut down");
        // The next scheduler goes on with a detached job, and finds out whether a commit has succeeded.
        let ends_here = |job: &&TableJob| {
            !(self.info.keeps_state && (job.ticket().is_detached || job.is_publishing()))
        };
        for job in Vec::from_iter(self.tables.values().filter(ends_here).map(TableJob::id)) {
            self.fail_table(job, failure.clone());
        }
        for job in Vec::from_iter(self.jobs.keys().copied().filter(|id| !id.is_round())) {
            self.fail_job(job, JobState::Failed, failure.clone());
        }
        for job in self.tables.values_mut().filter(|job| job.has_ended()) {
            job.answer_watchers(None, &mut self.cluster);
        }
        self.jobs.clear();
        for worker in self.cluster.worker_ids() {
            self.cluster.remove(worker);
            self.cluster.send(worker, ToWorker::Stop);
        }
        self.cluster.instruct(Instruction::Exit);
    }
}

fn is_own(job: &Job, client: ClientId) -> bool {
    job.client() == client && !job.id().is_round()
}

fn own_job(
    jobs: &mut BTreeMap<JobId, Job>,
    client: ClientId,
    id: JobId,
) -> Result<&mut Job, Failure> {
    jobs.get_mut(&id).filter(|job| is_own(job, client)).ok_or_else(|| no_job(id))
}

fn no_job(id: JobId) -> Failure {
    let what = format!("no job {id} is running; `overhand status` lists the jobs");
    Failure::new(code::NOT_FOUND, what)
}
