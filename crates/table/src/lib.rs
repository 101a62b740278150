//! Reads, partitions and writes Arrow tables. Nothing here touches the network.
//!
//! Between reading and writing, columns have *plain* types (see [`TableSchema`]), and rows travel
//! as *shards*: one buffer for the rows of one batch that belong to one partition.

mod cut;
mod error;
mod hash;
mod input;
mod job;
pub mod limits;
mod output;
mod preview;
mod schema;
mod scratch;
mod shard;
pub mod synthetic;

pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use input::Dialect;
pub use input::{Batches, Input, InputFormat, Piece, Quotes, Source, Table, parse_type};
pub use job::{
    Broadcast, Counts, Engine, Explanation, How, MergeOptions, Planned, Query, Route, Routed, Sink,
    Splitter, TablePlan,
};
pub use output::{Compression, Format, OutputPlan, PartReceipt, PartWriter, Staging};
pub use preview::{Preview, preview};
pub use schema::TableSchema;
pub use scratch::{Block, Loader, Scratch};
pub use shard::{Parcel, Shard, gather, layout, scatter};
