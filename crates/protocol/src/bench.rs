//! The functions that benchmarks are made of.

/// Gives no bytes.
pub const NOTHING: &str = "bench.nothing";
/// Gives its input's CRC-32.
pub const CHECKSUM: &str = "bench.checksum";
/// Makes a piece of a table, in host or GPU memory.
pub const MAKE: &str = "bench.make";
/// Gives the digest that a piece's rows should have in the result.
pub const DUE: &str = "bench.due";
/// Joins a partition's rows into one buffer.
pub const KEEP: &str = "bench.keep";
/// Gives the digest and the CRC-32 of such a buffer, and whether it was in GPU memory.
pub const CHECK: &str = "bench.check";
