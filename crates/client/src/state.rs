//! What a client has heard from its scheduler, and the waiting for more.

use std::collections::HashMap;

use event_listener::Event;
use overhand_comm::Reader;
use overhand_net::Outbox;
use overhand_protocol::client::{Answer, FromClient, Question, TaskNews, ToClient};
use overhand_protocol::{JobId, TaskMap, code};
use parking_lot::Mutex;

use crate::{Error, Result};

/// The number of a question whose answer nobody waits for.
const UNHEEDED: u64 = 0;

#[derive(Default)]
pub struct JobNews {
    /// How many tasks the job began with.
    first_tasks: u32,
    /// The last word on each task that is wanted.
    pub tasks: TaskMap<TaskNews>,
    pub had_results: bool,
    pub ended: Option<Error>,
}

#[derive(Default)]
pub struct News {
    asked: u64,
    /// An entry for each question that somebody waits on.
    answers: HashMap<u64, Option<Result<Answer>>>,
    pub jobs: HashMap<JobId, JobNews>,
    pub lost: Option<Error>,
}

pub struct State {
    pub outbox: Outbox<FromClient>,
    pub news: Mutex<News>,
    changed: Event,
}

impl State {
    pub fn new(outbox: Outbox<FromClient>) -> Self {
        Self { outbox, news: Mutex::default(), changed: Event::new() }
    }

    /// Waits until `look` finds something, or the scheduler is lost.
    pub async fn until<T>(
        &self,
        mut look: impl FnMut(&mut News) -> Option<Result<T>>,
    ) -> Result<T> {
        loop {
            let listener = {
                let mut news = self.news.lock();
                if let Some(found) = look(&mut news).or_else(|| news.lost.clone().map(Err)) {
                    return found;
                }
                self.changed.listen()
            };
            listener.await;
        }
    }

    /// Queues the question now, and gives the wait for its answer.
    pub fn ask(&self, question: Question) -> impl Future<Output = Result<Answer>> {
        let number = {
            let mut news = self.news.lock();
            news.asked += 1;
            let number = news.asked;
            news.answers.insert(number, None);
            number
        };
        let asking = Asking { state: self, number };
        self.outbox.push(FromClient::Ask { number, question });
        async move {
            let _asking = asking;
            self.until(|news| news.answers.get_mut(&number)?.take()).await
        }
    }

    /// Asks something whose answer nobody waits for.
    pub fn tell(&self, question: Question) {
        self.outbox.push(FromClient::Ask { number: UNHEEDED, question });
    }

    pub fn is_lost(&self) -> bool {
        self.news.lock().lost.is_some()
    }

    /// Ends a job if it still runs, and forgets it.
    pub fn drop_job(&self, news: &mut News, id: JobId) {
        if let Some(job) = news.jobs.remove(&id).filter(|job| job.ended.is_none()) {
            // A job whose results were all released has done what it was for.
            let question = if job.tasks.is_empty() && job.had_results {
                Question::Finish(id)
            } else {
                Question::Cancel(id)
            };
            self.tell(question);
        }
    }

    pub async fn listen(&self, mut reader: Reader) {
        let error = loop {
            match reader.read().await.and_then(|message| message.decode::<Vec<ToClient>>()) {
                Ok(messages) => {
                    let mut news = self.news.lock();
                    for message in messages {
                        self.on_message(&mut news, message);
                    }
                }
                Err(error) => break error,
            }
            self.changed.notify(usize::MAX);
        };
        self.lose(Error::new(
            code::CLUSTER_LOST,
            format!("the scheduler at {} is out of reach: {error}", reader.info().peer),
        ));
    }

    /// Fails all that waits, now and later.
    pub fn lose(&self, error: Error) {
        self.news.lock().lost.get_or_insert(error);
        self.changed.notify(usize::MAX);
    }

    fn on_message(&self, news: &mut News, message: ToClient) {
        match message {
            ToClient::Refused(why) => {
                news.lost.get_or_insert(Error::new(code::REFUSED, why));
            }
            ToClient::Answer { number, answer } => self.on_answer(news, number, answer),
            ToClient::Task { job, task, news: word } => {
                let Some(job) = news.jobs.get_mut(&job) else { return };
                // A result that has been released has no entry. Those of a job's first graph get
                // theirs only after the job is accepted, which their first word may follow at once.
                if task.0 < job.first_tasks || job.tasks.contains_key(&task) {
                    job.tasks.insert(task, word);
                }
            }
            ToClient::Ended { job, failure } => {
                if let Some(job) = news.jobs.get_mut(&job) {
                    job.ended = Some(failure);
                }
            }
        }
    }

    fn on_answer(&self, news: &mut News, number: u64, answer: Result<Answer>) {
        if let Ok(Answer::Accepted { job, tasks }) = answer {
            news.jobs.insert(job, JobNews { first_tasks: tasks, ..JobNews::default() });
        }
        match news.answers.get_mut(&number) {
            Some(slot) => *slot = Some(answer),
            None => self.discard_answer(news, &answer),
        }
    }

    /// Nobody waits for the answer any more. A job that the question started must not run on unseen.
    fn discard_answer(&self, news: &mut News, answer: &Result<Answer>) {
        if let Ok(Answer::Accepted { job, .. }) = answer {
            self.drop_job(news, *job);
        }
    }
}

/// Forgets a question when its future goes.
struct Asking<'a> {
    state: &'a State,
    number: u64,
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        let mut news = self.state.news.lock();
        if let Some(Some(answer)) = news.answers.remove(&self.number) {
            self.state.discard_answer(&mut news, &answer);
        }
    }
}

pub fn unexpected() -> Error {
    Error::new(code::INTERNAL, "the scheduler's answer does not fit the question")
}
