//! Handles to jobs and to results that lie on the workers.

use std::sync::Arc;

use overhand_protocol::client::{Answer, FromClient, Question, TaskNews};
use overhand_protocol::{Graph, JobId, JobSpec, JobStatus, Keep, TaskId};
use parking_lot::Mutex;

use crate::state::{JobNews, News, State, unexpected};
use crate::{Error, Result, code};

/// A job on the scheduler, which ends with its last handle.
pub struct JobHandle {
    pub state: Arc<State>,
    pub id: JobId,
    /// Held until a graph is queued, since the scheduler takes ids only in rising order.
    tasks_made: Mutex<u32>,
}

impl JobHandle {
    pub async fn submit(state: Arc<State>, mut spec: JobSpec) -> Result<Arc<Self>> {
        spec.user = overhand_process::user_name();
        let tasks_made = Mutex::new(spec.graph.tasks.len() as u32);
        match state.ask(Question::Submit(Box::new(spec))).await? {
            Answer::Accepted { job: id, .. } => Ok(Arc::new(Self { state, id, tasks_made })),
            _ => Err(unexpected()),
        }
    }

    /// Adds the graph that `make` builds, given the first of `count` new ids. Gives a handle to
    /// each result that it keeps.
    pub async fn extend(
        self: &Arc<Self>,
        count: usize,
        make: impl FnOnce(u32) -> Result<Graph>,
    ) -> Result<Vec<Remote>> {
        let (remotes, answer) = {
            let mut made = self.tasks_made.lock();
            let end = u32::try_from(count).ok().and_then(|count| made.checked_add(count));
            let end = end.ok_or(Error::new(
                code::BAD_GRAPH,
                "a client has at most 4 billion tasks; connect again",
            ))?;
            let graph = make(std::mem::replace(&mut *made, end))?;
            let kept = graph.tasks.iter().filter(|task| task.keep == Keep::Result);
            (
                Vec::from_iter(kept.map(|task| Remote::new(self, task.id))),
                self.state.ask(Question::Extend { job: self.id, graph }),
            )
        };
        match answer.await {
            Ok(_) => Ok(remotes),
            Err(error) => Err(self.ended().unwrap_or(error)),
        }
    }

    /// Why the job is over, if it is.
    pub fn ended(&self) -> Option<Error> {
        self.state.news.lock().jobs.get(&self.id)?.ended.clone()
    }

    /// Waits until `look` finds something, or the job has ended.
    pub async fn until<T>(
        &self,
        mut look: impl FnMut(&mut JobNews) -> Option<Result<T>>,
    ) -> Result<T> {
        let look = |news: &mut News| {
            // What a lost scheduler said no longer holds: its workers have started afresh.
            let job = news.jobs.get_mut(&self.id).filter(|_| news.lost.is_none())?;
            job.ended.clone().map(Err).or_else(|| look(job))
        };
        self.state.until(look).await
    }

    pub async fn finish(&self) -> Result<JobStatus> {
        match self.state.ask(Question::Finish(self.id)).await {
            Ok(Answer::Finished(status)) => {
                self.state.news.lock().jobs.remove(&self.id);
                Ok(*status)
            }
            outcome => Err(self.ended().or(outcome.err()).unwrap_or_else(unexpected)),
        }
    }
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        self.state.drop_job(&mut self.state.news.lock(), self.id);
    }
}

/// The result of a task, which lies on the workers or has yet to be computed.
///
/// Clones share it. When the last is dropped, the result is freed, or the task is stopped, unless
/// another task still needs it.
#[derive(Clone)]
pub struct Remote(pub(crate) Arc<Held>);

pub(crate) struct Held {
    pub job: Arc<JobHandle>,
    pub task: TaskId,
}

impl Remote {
    pub(crate) fn new(job: &Arc<JobHandle>, task: TaskId) -> Self {
        job.state.news.lock().jobs.entry(job.id).and_modify(|job| {
            job.tasks.entry(task).or_insert(TaskNews::Pending);
            job.had_results = true;
        });
        Self(Arc::new(Held { job: job.clone(), task }))
    }

    /// How its task has ended, if it has.
    #[doc(hidden)]
    pub fn outcome(&self) -> Option<Result<()>> {
        self.outcome_in(&self.0.job.state.news.lock())
    }

    pub(crate) fn outcome_in(&self, news: &News) -> Option<Result<()>> {
        let job = news.jobs.get(&self.0.job.id);
        if let Some(error) = news.lost.as_ref().or(job.and_then(|job| job.ended.as_ref())) {
            return Some(Err(error.clone()));
        }
        match job?.tasks.get(&self.0.task)? {
            TaskNews::Pending => None,
            TaskNews::Held { .. } | TaskNews::Receipt(_) => Some(Ok(())),
            TaskNews::Failed(failure) => Some(Err(Error::clone(failure))),
        }
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Remote(job {}, task {})", self.0.job.id, self.0.task)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let Self { job, task } = self;
        job.state.news.lock().jobs.entry(job.id).and_modify(|job| drop(job.tasks.remove(task)));
        job.state.outbox.push(FromClient::Release { job: job.id, task: *task });
    }
}
