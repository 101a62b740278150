//! The numbers that name things in a cluster. Each has its own type, so that none is taken for another.

use std::fmt;

use overhand_comm::Address;
use serde::{Deserialize, Serialize};

macro_rules! id {
    ($($(#[$attribute:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

/// Names a job on its scheduler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// To workers, each round of a table job is a job of its own, so that nothing of one round can reach
/// the next. Its id has the round's number above these bits.
const JOB_BITS: u32 = 40;

#[doc(hidden)]
impl JobId {
    /// The id of one of this job's rounds, which count from 1.
    pub fn round(self, number: u64) -> Self {
        Self(self.0 | number << JOB_BITS)
    }

    /// The id that users know.
    pub fn of_whole_job(self) -> Self {
        Self(self.0 % (1 << JOB_BITS))
    }

    pub fn is_round(self) -> bool {
        self != self.of_whole_job()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.of_whole_job().0.fmt(f)
    }
}

id! {
    /// Names a task within its job. The client chooses it.
    TaskId(u32);
    /// Names one attempt at a task, and the result that the attempt made.
    RunId(u64);
    /// Names a worker until it leaves. One that comes back gets a new id.
    WorkerId(u64);
    /// Numbers a job's exchanges, from 0.
    ExchangeId(u32);
    /// Numbers the pieces of an exchange's input, from 0 and in the input's order.
    PieceId(u32);
    /// Numbers the partitions of an exchange, from 0.
    PartitionId(u32);
    /// Counts the times that an exchange's partitions have been given new owners.
    #[derive(Default)]
    Epoch(u32);
    /// Numbers the hand-overs of an exchange.
    HandOverId(u64);
}

impl WorkerId {
    /// Where a scheduler starts to count. The upper bits tell its workers from those of an earlier
    /// scheduler, whose jobs had the same numbers. JSON still holds the id exactly.
    pub fn first(random: u64) -> Self {
        Self(random >> 43 << 32)
    }

    /// Whether one scheduler gave both ids.
    pub fn shares_scheduler_with(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32
    }
}

impl ExchangeId {
    /// Its place in a list of the job's exchanges.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl PieceId {
    /// Its place in a list of the exchange's pieces.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl PartitionId {
    /// Its place in a list of the exchange's partitions.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Epoch {
    /// Before any partition has had an owner.
    pub const NONE: Self = Self(0);

    /// The epoch that follows this one.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// How to reach a worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// Its id.
    pub id: WorkerId,
    /// Where it listens.
    pub address: Address,
}
