//! The messages that a scheduler, its workers and its clients send each other.
//!
//! These types are the wire format between Overhand's own crates, not an interface for programs.
//! All processes of a cluster are of one release, which [`hello`] makes sure of.

pub mod bench;
pub mod client;
pub mod device_dataset;
mod failure;
mod graph;
pub mod hello;
mod ids;
pub mod overview;
mod owners;
pub mod peer;
mod status;
pub mod table_job;
mod task_map;
pub mod worker;

pub use failure::{Class, Failure, code};
pub use graph::{Graph, JobSpec, Keep, KeepShards, Kind, Resources, Role, TaskSpec};
pub use ids::{
    Epoch, ExchangeId, HandOverId, JobId, PartitionId, Peer, PieceId, RunId, TaskId, WorkerId,
};
pub use status::{ClusterStatus, JobState, JobStatus, Phase, Traffic, WorkerStatus};
pub use task_map::TaskMap;
