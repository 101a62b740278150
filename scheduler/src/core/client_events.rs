//! What the scheduler does when a client asks something, or leaves.

use std::collections::BTreeMap;

use overhand_protocol::client::{Answer, FromClient, Question, ToClient};
use overhand_protocol::worker::ToWorker;
use overhand_protocol::{Failure, JobId, JobSpec, JobState, JobStatus, WorkerId, code};

use super::Core;
use super::events::{ClientId, Instruction};
use super::job::Job;
use super::retirements::Asker;

impl Core {
    pub(super) fn on_client_left(&mut self, client: ClientId) {
        let own = self.jobs.values().filter(|job| job.client() == client);
        for id in Vec::from_iter(own.map(Job::id)) {
            let Some(job) = self.jobs.remove(&id) else { continue };
            let status = JobStatus { state: JobState::Cancelled, ..job.status() };
            self.end_job(job, status, true);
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
            Question::Status => Ok(Answer::Status(self.status())),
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
        let job = JobId(self.jobs_accepted + 1);
        let tasks = spec.graph.tasks.len() as u32;
        self.jobs.insert(job, Job::new(job, client, spec, &mut self.cluster)?);
        self.jobs_accepted += 1;
        Ok(Answer::Accepted { job, tasks })
    }

    fn finish(&mut self, client: ClientId, id: JobId) -> Result<Answer, Failure> {
        own_job(&mut self.jobs, client, id)?;
        let job = self.jobs.remove(&id).ok_or_else(|| no_job(id))?;
        let status = JobStatus { state: JobState::Done, progress: 1.0, ..job.status() };
        let input_bytes_read = job.input_bytes_read();
        self.end_job(job, status.clone(), false);
        Ok(Answer::Finished { status: Box::new(status), input_bytes_read })
    }

    fn cancel(&mut self, id: JobId) -> Result<Answer, Failure> {
        if !self.jobs.contains_key(&id) {
            return Err(no_job(id));
        }
        let failure = Failure::new(code::CANCELLED, "the job was cancelled");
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
        for job in Vec::from_iter(self.jobs.keys().copied()) {
            let failure = Failure::new(code::CLUSTER_LOST, "the cluster was shut down");
            self.fail_job(job, JobState::Failed, failure);
        }
        for worker in self.cluster.worker_ids() {
            self.cluster.remove(worker);
            self.cluster.send(worker, ToWorker::Stop);
        }
        self.cluster.instruct(Instruction::Exit);
    }
}

fn own_job(
    jobs: &mut BTreeMap<JobId, Job>,
    client: ClientId,
    id: JobId,
) -> Result<&mut Job, Failure> {
    jobs.get_mut(&id).filter(|job| job.client() == client).ok_or_else(|| no_job(id))
}

fn no_job(id: JobId) -> Failure {
    let what = format!("no job {id} is running; `overhand status` lists the jobs");
    Failure::new(code::NOT_FOUND, what)
}
