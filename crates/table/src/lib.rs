//! Reads, partitions and writes Arrow tables. Nothing here touches the network.
//!
//! Between reading and writing, columns have *plain* types (see [`TableSchema`]), and rows travel
//! as *shards*: one buffer for the rows of one batch that belong to one partition, or to one
//! *bin* of several.

// Imports go down this list, and never up.
//
//   plan, preview, synthetic   a job's stage and steps; the start of a table; tables for benchmarks
//   partitioner, operator      where each row goes; what is done with a partition
//   output                     parts, their receipts, and their commit
//   input, held                tables in files; tables that workers hold
//   scratch, shard, schema     rows outside memory; rows on their way; their types
//   workspace, thrift          what a reader may use; the encoding of Parquet's metadata
//   storage                    all access to files
mod coded;
mod cut;
mod error;
mod format;
mod hash;
mod held;
mod input;
mod key_set;
mod keys;
pub mod limits;
mod lists;
mod operator;
mod output;
mod partitioner;
mod piece;
mod plan;
mod preview;
#[cfg(test)]
mod random_columns;
mod records;
mod schema;
mod scratch;
mod shard;
mod sink;
mod storage;
mod streams;
pub mod synthetic;
mod thrift;
mod workspace;

pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use format::FileOptions;
pub use format::{Compression, Format, RowGroupSize};
#[doc(hidden)]
pub use hash::digest;
#[doc(hidden)]
pub use held::Shape;
pub use input::{Batches, Input, InputFormat, Quotes, Source, Table, parse_type};
#[doc(hidden)]
pub use input::{Described, Dialect, ScanTask};
pub use operator::join::{How, MergeOptions};
#[doc(hidden)]
pub use output::{
    FileSync, Finished, FinishedPart, PartitionSetup, PartitionWriter, Receipts, Series,
    WrittenFile, count_folders,
};
pub use output::{OutputPlan, PartReceipt, PartWriter, Staging};
pub use partitioner::{Route, Routed};
pub use piece::Piece;
#[doc(hidden)]
pub use plan::{
    Arrangement, ClusterSize, Columns, DatasetStep, MergeEstimate, Pending, Step, Work,
    empty_buffer,
};
pub use plan::{Broadcast, Engine, Explanation, Planned, Query, Splitter, TablePlan};
pub use preview::{Preview, preview};
#[doc(hidden)]
pub use records::WriteRecords;
pub use schema::TableSchema;
pub use scratch::{Block, Loader, Scratch};
pub use shard::{Parcel, Shard, gather, layout, scatter};
pub use sink::{Counts, Sink};
#[doc(hidden)]
pub use storage::{
    Existing, OpenFile, OutputPlace, Owner, StorageCall, bad_rows_path, is_remote, put_object,
    remove_objects, set_upload_room, with_listings,
};
#[doc(hidden)]
pub use streams::{gather_streams, scatter_stream};
#[doc(hidden)]
pub use workspace::{Lent, TemporaryFile, Workspace, for_samples};
