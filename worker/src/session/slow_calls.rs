//! Calls to storage that take long: they are reported, and past a job's deadline the worker leaves that job.

use std::sync::Arc;
use std::time::Duration;

use overhand_job::deadline::overdue_call;
use overhand_protocol::JobId;
use overhand_protocol::overview::{Awaited, Wait};
use overhand_table::StorageCall;

use crate::jobs::Job;
use crate::limits::{MAX_SLOW_CALLS, NOTABLE_WAIT};
use crate::store::SPILL_VERBS;
use crate::threads::COMPUTE_THREADS;

/// Whether a job cannot go on here until the call returns. All jobs share the spill disk.
fn holds_up(call: &StorageCall, job: &Job) -> bool {
    SPILL_VERBS.contains(&call.verb) || job.plan().is_ok_and(|plan| plan.may_use(&call.path))
}

/// Leaves a job to the other workers once a call that it needs has taken `limit`, or once such calls
/// of any jobs hold all compute `threads`.
pub async fn withdraw_when_stuck(job: Arc<Job>, limit: Duration, threads: usize) {
    let choose = |overdue: Vec<StorageCall>| {
        let own = overdue.iter().find(|call| holds_up(call, &job));
        let mut holding_threads =
            overdue.iter().filter(|call| call.thread.name() == Some(COMPUTE_THREADS));
        own.or_else(|| holding_threads.nth(threads - 1)).cloned()
    };
    job.withdraw(overdue_call(limit, choose).await);
}

/// The calls that have taken long so far: once for the worker, and once for each job that they hold up.
pub fn notable_calls(jobs: &[Arc<Job>]) -> Vec<(Option<JobId>, Wait)> {
    let mut waits = Vec::new();
    let slow = StorageCall::all().into_iter().filter(|call| call.began.elapsed() >= NOTABLE_WAIT);
    for call in slow.take(MAX_SLOW_CALLS) {
        let path = call.path.display().to_string();
        let wait = Wait {
            seconds: Some(call.began.elapsed().as_secs_f64()),
            path: Some(path.clone()),
            ..Wait::new(Awaited::Disk, format!("a call to {} {path}", call.verb))
        };
        let held_up = jobs.iter().filter(|job| holds_up(&call, job)).map(|job| Some(job.id));
        waits.extend(held_up.chain([None]).map(|job| (job, wait.clone())));
    }
    waits
}
