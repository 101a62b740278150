//! Overhand's scheduler. It knows tasks, sizes and workers, and never sees data.
//!
//! All decisions are made by a pure state machine, which [`Scheduler`] connects to comms.

mod command;
#[doc(hidden)]
pub mod core;
mod journal;
mod limits;
mod lock;
mod server;

pub use command::SchedulerArgs;
pub use server::{Options, Scheduler};
