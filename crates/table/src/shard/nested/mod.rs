//! How a shard holds a nested column: as a tree of *nodes*, one for each of the column's arrays.
//!
//! A node is its number of values (8 bytes), a [`Descriptor`](super::layout::Descriptor), and three
//! sections like a flat column's. Its children follow it. A struct's members have as many values as it
//! has. A list's values are its lengths, which add up to the number of its items.
//!
//! Lengths are as wide as Arrow's offsets, and no integer is narrowed. So a nested column takes the
//! same memory in a shard as in a batch.

mod gather;
mod node;
mod scatter;

pub use self::gather::gather;
pub use self::scatter::{Spans, measure, write};
