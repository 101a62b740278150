//! Moves shards from the workers that split pieces to the workers that own partitions.
//!
//! Nothing here knows of a scheduler. Whoever runs a split says who the owners are, and hears from
//! the return values which of them could not be reached.

mod hand_over;
mod receiver;
mod sender;
mod spill_index;
#[cfg(test)]
mod tests;

pub use self::hand_over::hand_over;
pub use self::receiver::Receiver;
pub use self::sender::{Endpoint, PieceSender};
