//! The messages that a scheduler, its workers and its clients send each other.
//!
//! These types are the wire format between Overhand's own crates, not an interface for programs.
//! Fields are encoded by name, so a later version can add some.

pub mod bench;
pub mod client;
mod failure;
mod graph;
pub mod overview;
pub mod peer;
mod status;
pub mod table;
mod task_map;
pub mod worker;

use std::fmt;

use overhand_comm::Address;
use serde::{Deserialize, Serialize};

pub use failure::{Failure, code};
pub use graph::{Graph, JobSpec, Keep, Kind, Resources, Role, TaskSpec};
pub use status::{ClusterStatus, JobState, JobStatus, Phase, Traffic, WorkerStatus};
pub use task_map::TaskMap;

macro_rules! id {
    ($(#[$doc:meta] $name:ident($inner:ty);)*) => {$(
        #[$doc]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

id! {
    /// Names a job on its scheduler.
    JobId(u64);
    /// Names a task within its job. The client chooses it.
    TaskId(u32);
    /// Names one attempt at a task, and the result that the attempt made.
    RunId(u64);
    /// Names a worker until it leaves. One that comes back gets a new id.
    WorkerId(u64);
}

impl WorkerId {
    /// Where a scheduler starts to count. The upper bits tell its workers from those of an earlier
    /// scheduler, whose jobs had the same numbers. JSON still holds the id exactly.
    pub fn first(random: u64) -> Self {
        Self(random >> 43 << 32)
    }

    /// Whether one scheduler gave both ids.
    pub fn is_fellow_of(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32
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

/// The first message on a comm to the scheduler. Each later one is a list of
/// [`worker::FromWorker`] or of [`client::FromClient`], and so are the answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Hello {
    /// The peer is a worker.
    Worker(Box<worker::WorkerInfo>),
    /// The peer is a client.
    Client,
}
