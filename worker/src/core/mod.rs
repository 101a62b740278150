//! The worker's decisions, as pure state machines. They are public for the simulation only.

mod budget;
mod credits;
mod inbox;
mod quota;
mod tasks;

pub use budget::Budget;
pub use credits::{CreditPool, Window};
pub use inbox::{Inbox, NamedShard, SealedShards};
pub use quota::Quota;
pub use tasks::{Event, Instruction, Tasks};
