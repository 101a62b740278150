//! The steps that shuffle a dataset whose partitions are in GPU memory.

use serde::{Deserialize, Serialize};

/// The name of the function that every worker has for these.
pub const FUNCTION: &str = "device dataset";

/// What one task does.
#[derive(Serialize, Deserialize)]
pub enum DeviceStep {
    /// Cuts its input into shards.
    Split {
        /// The columns whose hash decides.
        keys: Vec<String>,
        /// How many partitions the result has.
        partitions: u32,
    },
    /// Gives a partition's rows, out of a split's result.
    Pick(u32),
    /// Puts the picks end to end.
    Assemble,
}
