//! The worker's decisions, as pure state machines. They are public for the simulation only.

mod credits;
mod inbox;
mod tasks;

pub use credits::CreditPool;
pub use inbox::{Inbox, NamedShard, SealedShards};
pub use tasks::{Event, Instruction, Tasks};
