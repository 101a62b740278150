//! The steps that shuffle a dataset whose partitions are in GPU memory.

use serde::{Deserialize, Serialize};

/// The name of the function that every worker has for these.
pub const FUNCTION: &str = "device dataset";

/// Tells whether a partition that was lost has been made again with the same rows. If it has not, its
/// new shards would not fit those of the first that are still there.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Another each time that the partition is made. While it is the same, the rows need no look.
    pub nonce: u64,
    /// A sum over the rows.
    pub digest: u32,
}

/// What one task does.
#[derive(Serialize, Deserialize)]
pub enum DeviceStep {
    /// Gives its input's [`Fingerprint`].
    Describe,
    /// Cuts its input into shards.
    Split {
        /// What the input was when the shuffle began.
        described: Fingerprint,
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
