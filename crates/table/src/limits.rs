//! The table layer's limits, each with its reason.
//!
//! Piece, batch and row group sizes decide the names of shards and the bytes of outputs. They must
//! depend on the job alone, never on a worker's memory.

/// Each partition is a file, and each batch visits every partition.
pub const MAX_PARTITIONS: u32 = 1 << 20;
/// By default, a part holds about this much decoded input, or less.
pub(crate) const PART_BYTES: u64 = 128 << 20;
/// Row groups are joined into pieces of about this decoded size: small enough to share out evenly.
pub(crate) const PIECE_BYTES: u64 = 32 << 20;
/// A batch of this size keeps each column in cache while it is scattered.
pub(crate) const MIN_BATCH_BYTES: u64 = 4 << 20;
/// With many partitions a batch grows, so that its shards are about this large.
pub(crate) const SHARD_BYTES: u64 = 8 << 10;
/// See [`SHARD_BYTES`].
pub(crate) const MAX_BATCH_BYTES: u64 = 16 << 20;
/// Bounds a batch whose rows are tiny.
pub(crate) const MAX_BATCH_ROWS: u64 = 1 << 20;
/// Shards are joined into batches of about this size for the next step.
pub const GATHER_BYTES: usize = 2 << 20;
/// An output row group ends at this many rows, or at [`ROW_GROUP_BYTES`].
pub(crate) const ROW_GROUP_ROWS: usize = 1 << 19;
/// A writer holds one encoded row group in memory.
pub(crate) const ROW_GROUP_BYTES: usize = 32 << 20;
/// Folders deeper than this are taken for a loop of links.
pub(crate) const MAX_FOLDER_DEPTH: usize = 32;
