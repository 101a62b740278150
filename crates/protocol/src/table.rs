//! The functions that table jobs are made of.

/// Reads a piece, partitions it and pushes the shards. A sort's has [`BOUNDS`] as its input.
pub const SPLIT: &str = "split";
/// Writes a partition's part.
pub const ASSEMBLE: &str = "assemble";
/// Samples a piece's keys, for a sort.
pub const SAMPLE: &str = "sample";
/// Chooses a sort's boundaries from all samples.
pub const BOUNDS: &str = "bounds";
/// Reads a piece of a merge's broadcast side.
pub const LOAD: &str = "load";
/// Joins some pieces with the whole broadcast side, and writes a part.
pub const PROBE: &str = "probe";
/// Turns a probe's result into a receipt.
pub const REPORT: &str = "report";
/// Counts the broadcast side's rows that no probe has matched.
pub const TALLY: &str = "tally";

/// All of them.
pub const FUNCTIONS: [&str; 8] = [SPLIT, ASSEMBLE, SAMPLE, BOUNDS, LOAD, PROBE, REPORT, TALLY];
