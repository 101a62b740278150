//! The rules that decide which task a worker gets.
//!
//! Tasks wait at the scheduler, and workers pull them as they have room. So roots start no sooner
//! than their results can be used, and a latecomer finds work at once.

mod fairness;
mod queue;
mod stealing;

pub use self::fairness::Fairness;
pub use self::queue::{Entry, Place, Queues};
pub use self::stealing::{is_worth_stealing, runs_to_revoke};
