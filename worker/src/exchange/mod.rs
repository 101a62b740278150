//! Moves shards from the workers that split pieces to the workers that own partitions.
//!
//! Nothing here knows of a scheduler. Whoever runs a split says who the owners are, and hears from
//! the return values which of them could not be reached. An owner's own news goes to a [`Coordinator`].

mod coordinator;
mod hand_over;
mod holdings;
mod kept;
mod loan;
mod owners;
mod parcels;
mod receiver;
mod sender;
mod sharing;
mod spill_index;
#[cfg(test)]
mod tests;

pub use self::coordinator::Coordinator;
pub use self::hand_over::hand_over;
pub use self::holdings::{Holdings, Sides};
pub use self::kept::{KeptPieces, PieceCopy};
pub use self::loan::{HeldShard, LoadError};
pub use self::owners::KnownOwners;
pub use self::receiver::Receiver;
pub use self::sender::{Delivery, Endpoint, PieceSender};
