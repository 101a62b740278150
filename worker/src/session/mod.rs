//! A worker's time with its scheduler. This ties all the other parts together, and none of them uses it.

mod driver;
mod heartbeat;
mod job_line;
mod options;
mod orphans;
mod reviews;
mod slow_calls;
mod worker;

pub use self::options::{Options, Scheduler};
pub use self::worker::Worker;
