//! Finds calls to storage that never return.
//!
//! A stage may take hours, but no single call in it should take long. So that is where the deadline is.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use overhand_process::format_seconds;
use overhand_protocol::{Failure, code};
use overhand_table::StorageCall;

/// Longer than a file server takes to fail over, in most setups.
pub const DEFAULT_IO_TIMEOUT: Duration = Duration::from_secs(60);
const POLLS: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];

/// Ends once `choose` picks one of the calls that have been under way for `limit`, and says which.
/// Time is counted in polls, so a process that was itself stopped does not blame its disk.
pub async fn overdue_call(
    limit: Duration,
    choose: impl Fn(Vec<StorageCall>) -> Option<StorageCall>,
) -> Failure {
    let poll = (limit / 4).clamp(POLLS[0], POLLS[1]);
    let mut ages = HashMap::new();
    loop {
        overhand_rt::sleep(poll).await;
        let mut calls = StorageCall::all();
        let age =
            |call: &StorageCall| ages.get(&call.number).map_or(Duration::ZERO, |age| *age + poll);
        ages = calls.iter().map(|call| (call.number, age(call))).collect();
        calls.retain(|call| ages[&call.number] >= limit);
        if let Some(StorageCall { verb, path, .. }) = choose(calls) {
            let what = format!(
                "a call to {verb} {} has not returned in {}; check its file system, or raise --io-timeout",
                path.display(),
                format_seconds(limit.as_secs_f64())
            );
            return Failure::new(code::TIMED_OUT, what).at(Some(path.to_path_buf()));
        }
    }
}

/// Does work that waits for files off the async threads, and gives up on it if one call takes `limit`.
pub async fn with_deadline<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let first = StorageCall::next_number();
    let own_thread = Arc::new(OnceLock::new());
    let noted = own_thread.clone();
    let work = move || {
        noted.get_or_init(|| std::thread::current().id());
        work()
    };
    let is_own = |call: &StorageCall| {
        let is_planner = call.thread.name() == Some(StorageCall::PLANNER_THREADS);
        call.number >= first && (is_planner || own_thread.get() == Some(&call.thread.id()))
    };
    let overdue = async { Err(overdue_call(limit, |calls| calls.into_iter().find(is_own)).await) };
    futures_lite::future::or(overhand_rt::unblock(work), overdue).await
}
