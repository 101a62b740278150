//! Reviews table jobs for the scheduler. A review takes no compute thread, so that a job whose parts are
//! written need not wait for another job's tasks.

use std::sync::Arc;

use async_channel::Sender;
use dashmap::DashMap;
use overhand_job::deadline::with_deadline;
use overhand_net::Outbox;
use overhand_protocol::code;
use overhand_protocol::table_job::{Review, Verdict};
use overhand_protocol::worker::FromWorker;

use crate::threads::catch_panic;

pub struct Reviews {
    worker_name: Arc<str>,
    outbox: Arc<Outbox<FromWorker>>,
    /// For each review that is under way, by its fence, the way to tell it whether it may publish.
    /// One that is not listed any more may not.
    leave: DashMap<u64, Sender<bool>>,
}

impl Reviews {
    pub fn new(worker_name: Arc<str>, outbox: Arc<Outbox<FromWorker>>) -> Arc<Self> {
        Arc::new(Self { worker_name, outbox, leave: DashMap::new() })
    }

    pub fn start(self: &Arc<Self>, order: Box<Review>) {
        let Review { job, fence, io_timeout, .. } = *order;
        let (sender, answer) = async_channel::bounded(1);
        self.leave.insert(fence, sender);
        let outbox = self.outbox.clone();
        let may_publish = move || {
            outbox.push(FromWorker::ReadyToPublish { job, fence });
            answer.recv_blocking().unwrap_or(false)
        };
        let review = move || {
            catch_panic(code::INTERNAL, || Ok(overhand_job::review::review(&order, &may_publish)))
        };
        let reviews = self.clone();
        let reporting = async move {
            let (mut verdict, notes) =
                with_deadline(io_timeout, review).await.unwrap_or_else(|failure| {
                    (Verdict::Failed { failure, keeps_parts: true }, Vec::new())
                });
            if let Verdict::Failed { failure, .. } = &mut verdict {
                failure.worker.get_or_insert_with(|| reviews.worker_name.to_string());
            }
            reviews.leave.remove(&fence);
            reviews.outbox.push(FromWorker::Reviewed {
                job,
                fence,
                verdict: Box::new(verdict),
                notes,
            });
        };
        overhand_rt::spawn(reporting).detach();
    }

    pub fn on_answer(&self, fence: u64, may_publish: bool) {
        if let Some(sender) = self.leave.get(&fence) {
            let _ = sender.try_send(may_publish);
        }
    }

    /// No answer will come any more.
    pub fn on_session_ended(&self) {
        self.leave.clear();
    }
}
