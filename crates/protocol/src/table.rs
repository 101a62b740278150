//! The functions that table jobs are made of, and their receipts.

use serde::{Deserialize, Serialize};

/// Reads a piece, partitions it and pushes the shards.
pub const SPLIT: &str = "split";
/// Writes a partition's part.
pub const ASSEMBLE: &str = "assemble";

/// What the writer of a part reports.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct PartReceipt {
    /// The rows that it took from the exchange.
    pub rows_in: u64,
    /// The rows that it wrote.
    pub rows: u64,
}
