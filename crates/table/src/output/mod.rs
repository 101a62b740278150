//! A job's output: a folder of parts that appears whole or not at all.

mod arrow;
mod buffer;
mod files;
mod hive;
mod lake;
mod layout;
mod names;
mod parquet;
mod part;
mod partition;
mod plan;
mod receipts;
mod sizes;
mod staging;

pub(crate) use self::buffer::to_buffer;
pub use self::files::{WrittenFile, count_folders};
pub(crate) use self::files::{in_series, too_many_folders};
pub use self::layout::Series;
pub(crate) use self::layout::{Folders, Layout};
pub(crate) use self::part::writer_bytes;
pub use self::part::{PartReceipt, PartWriter};
pub use self::partition::{FileSync, PartitionSetup, PartitionWriter};
pub use self::plan::OutputPlan;
pub(crate) use self::plan::{Description, KeyDescription, SortedBy};
pub use self::receipts::{Finished, FinishedPart, Receipts};
pub(crate) use self::sizes::{Recut, is_misfit, recuts};
pub use self::staging::Staging;
