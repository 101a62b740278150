//! The Rust API of an Overhand cluster.
//!
//! The futures run on any executor, or on [`block_on`].
//!
//! ```no_run
//! use overhand_client::{Client, LocalCluster, Output, TableJob};
//!
//! # fn main() -> Result<(), overhand_client::Error> {
//! overhand_client::block_on(async {
//!     let client = Client::local(&LocalCluster::default()).await?;
//!     let job = TableJob::shuffle("events/", &["user_id"], Output::new("by-user")).await?;
//!     println!("{} rows", client.run(job).await?.rows);
//!     Ok(())
//! })
//! # }
//! ```
//!
//! Tasks call functions that are built into the workers, by name. Results stay there until they
//! are gathered:
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use overhand_client::{Client, NetArgs, Role, Task};
//!
//! # async fn run() -> Result<(), overhand_client::Error> {
//! let registry = NetArgs::default().registry(Role::Client)?;
//! let client = Client::connect(&registry, &"node1:8786".parse()?, Duration::from_secs(10)).await?;
//! let squares = client.map("square", 0..100).await?;
//! let total = client.submit(Task::new("sum", &()).inputs(&squares)).await?;
//! assert_eq!(client.gather::<u64>(&[total]).await?, [328_350]);
//! # Ok(())
//! # }
//! ```

#[doc(hidden)]
pub mod bench;
mod client;
mod data;
mod dataset;
mod graph;
mod local;
mod reconnect;
mod remote;
mod state;
mod summary;
mod table;
mod table_run;
mod tasks;
mod transfers;
mod wishes;

pub use bytes::Bytes;
pub use client::Client;
pub use graph::{Graph, Input, Node, Task};
pub use local::{LocalCluster, Program};
pub use overhand_comm::Address;
pub use overhand_comm::Role;
pub use overhand_job::HotKey;
pub use overhand_net::{NetArgs, Registry};
pub use overhand_protocol::{
    ClusterStatus, Failure as Error, JobId, JobState, JobStatus, KeepShards, Phase, WorkerStatus,
    code,
};
pub use overhand_rt::block_on;
pub use overhand_table::{
    Compression, Engine, Format, How, InputFormat, MergeOptions, Quotes, RowGroupSize, Table,
};
pub use remote::Remote;
pub use summary::{CpuPath, Fallback, SideCounts, Summary};
pub use table::TableJob;
#[doc(hidden)]
pub use table::check_job_name;
#[doc(hidden)]
pub use table_run::Following;
pub use transfers::Transfer;
pub use wishes::{Output, ShuffleOptions, SortKey};

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;
