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
//!     let job = TableJob::shuffle(&["events/"], &["user_id"], Output::new("by-user")).await?;
//!     println!("{} rows", client.run(job).await?.rows);
//!     Ok(())
//! })
//! # }
//! ```

mod client;
mod local;
mod state;
mod summary;
mod table;

pub use client::Client;
pub use local::{LocalCluster, Program};
pub use overhand_comm::Address;
pub use overhand_net::{NetArgs, Registry};
pub use overhand_protocol::{
    ClusterStatus, Failure as Error, JobId, JobState, JobStatus, Phase, WorkerStatus, code,
};
pub use overhand_rt::block_on;
pub use overhand_table::{Compression, Format};
pub use summary::{Fallback, Summary};
pub use table::{Output, TableJob};

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;
