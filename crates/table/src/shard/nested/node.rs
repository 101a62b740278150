//! How one node of a nested column lies in a shard.

use arrow_schema::DataType;

use crate::shard::layout::Layout;

/// A node's count of values, and its descriptor.
pub const NODE_HEADER_BYTES: usize = 16;

/// The form of a node's own values: [`Layout::Null`] if it has only validity, and [`Layout::Nested`]
/// only for a leaf whose type is not plain.
pub fn node_layout(data_type: &DataType) -> Layout {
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
pub fn plain_leaf(data_type: &DataType) -> crate::Result<DataType> {
    let plain = crate::schema::plain_type(data_type);
    if plain == *data_type {
        return Err(crate::ErrorKind::Unsupported.says(format!("a shard cannot hold {data_type}")));
    }
    Ok(plain)
}
