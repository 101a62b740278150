//! A job's output: a folder of parts that appears whole or not at all.

mod arrow;
mod names;
mod parquet;
mod part;
mod plan;
mod receipts;
mod staging;

pub(crate) use self::part::writer_bytes;
pub use self::part::{PartReceipt, PartWriter};
pub use self::plan::OutputPlan;
pub(crate) use self::plan::{Description, KeyDescription, SortedBy};
pub use self::receipts::{Finished, FinishedPart, Receipts};
pub use self::staging::Staging;
