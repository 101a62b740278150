//! How a shard holds a nested column: as a tree of *nodes*, one for each of the column's arrays.
//!
//! A node is its number of values (8 bytes), a [`Descriptor`](super::layout::Descriptor), and three
//! sections like a flat column's. Its children follow it. A struct's members have as many values as it
//! has. A list's values are its lengths, which add up to the number of its items.
//!
//! Lengths are as wide as Arrow's offsets, and no integer is narrowed. So a nested column takes the
//! same memory in a shard as in a batch.

mod gather;
mod scatter;

use arrow_schema::DataType;

pub use self::gather::gather;
pub use self::scatter::{Spans, measure, write};
use super::layout::Layout;

const NODE_HEADER_BYTES: usize = 16;

/// The form of a node's own values: [`Layout::Null`] if it has only validity, and [`Layout::Nested`]
/// only for a leaf whose type is not plain.
fn node_layout(data_type: &DataType) -> Layout {
    match data_type {
        DataType::Struct(_) | DataType::FixedSizeList(..) | DataType::FixedSizeBinary(0) => {
            Layout::Null
        }
        DataType::List(_) | DataType::Map(..) => Layout::Fixed(4),
        DataType::LargeList(_) => Layout::Fixed(8),
        leaf => Layout::of(leaf),
    }
}

/// The plain type that a leaf of another type travels in.
fn plain_leaf(data_type: &DataType) -> crate::Result<DataType> {
    let plain = crate::schema::plain_type(data_type);
    if plain == *data_type {
        return Err(crate::ErrorKind::Unsupported.says(format!("a shard cannot hold {data_type}")));
    }
    Ok(plain)
}
