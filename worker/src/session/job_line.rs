//! One job's line from a worker's exchange to the scheduler.

use std::sync::Arc;

use futures_channel::oneshot;
use futures_util::future::BoxFuture;
use overhand_net::Outbox;
use overhand_protocol::worker::{FromWorker, Members};
use overhand_protocol::{Failure, JobId};
use parking_lot::Mutex;

use crate::exchange::Coordinator;

pub struct JobLine {
    job: JobId,
    worker_name: Arc<str>,
    outbox: Arc<Outbox<FromWorker>>,
    /// Those who wait to hear the job's members. `None` once the job has ended.
    waiting: Mutex<Option<Vec<oneshot::Sender<Members>>>>,
}

impl JobLine {
    pub fn new(job: JobId, worker_name: Arc<str>, outbox: Arc<Outbox<FromWorker>>) -> Arc<Self> {
        Arc::new(Self { job, worker_name, outbox, waiting: Mutex::new(Some(Vec::new())) })
    }

    pub fn on_members(&self, members: &Members) {
        for waiter in self.waiting.lock().iter_mut().flat_map(std::mem::take) {
            let _ = waiter.send(members.clone());
        }
    }

    /// No answer will come any more.
    pub fn on_job_ended(&self) {
        self.waiting.lock().take();
    }
}

impl Coordinator for JobLine {
    fn on_withdrawal(&self, cause: Failure) {
        let cause = Box::new(cause.on(&self.worker_name));
        self.outbox.push(FromWorker::Withdrawn { job: self.job, cause });
    }

    fn on_cluster_full(&self, cause: Failure) {
        let cause = Box::new(cause.on(&self.worker_name));
        self.outbox.push(FromWorker::ClusterFull { job: self.job, cause });
    }

    fn on_lending(&self) {
        self.outbox.push(FromWorker::Lending(self.job));
    }

    fn members(&self) -> BoxFuture<'static, Members> {
        let (waiter, answer) = oneshot::channel();
        if let Some(waiting) = &mut *self.waiting.lock() {
            waiting.push(waiter);
            self.outbox.push(FromWorker::MembersWanted(self.job));
        }
        Box::pin(async { answer.await.unwrap_or_default() })
    }
}
