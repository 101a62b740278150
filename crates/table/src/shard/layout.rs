//! Where things lie in a shard, for whoever makes or reads one.
//!
//! A shard is little-endian. It starts with its row count (8 bytes) and a [`Descriptor`] (8 bytes)
//! for each column. Each column's three sections follow: a validity bitmap if it has one, then its
//! values and its data, as its [`Layout`] says. Zeros fill each section to a multiple of 8 bytes,
//! because a GPU cannot write a value that is not aligned.

use std::collections::BTreeMap;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_schema::DataType;

use super::Shard;

/// The form of a column's values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// No bytes: every value is null.
    Null,
    /// A bitmap.
    Bits,
    /// Values of this many bytes.
    Fixed(usize),
    /// Each value's length, then all their bytes.
    Varying,
    /// The column's arrays, each laid out like a flat column. They hold the validity too.
    Nested,
}

impl Layout {
    /// The layout of a plain type.
    pub fn of(plain: &DataType) -> Self {
        match plain {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Bits,
            DataType::FixedSizeBinary(width @ 1..) => Self::Fixed(*width as usize),
            DataType::LargeUtf8 | DataType::LargeBinary => Self::Varying,
            other => other.primitive_width().map_or(Self::Nested, Self::Fixed),
        }
    }
}

/// The `length_width` of a varying column that has [codes](super::codes) in place of lengths.
pub(super) const CODED: usize = 0x7f;

/// How one column of one shard is stored.
#[derive(Clone, Copy, Default)]
pub struct Descriptor {
    /// Whether the batch has nulls that the values do not hold.
    pub has_validity: bool,
    /// The bytes in each length of a varying column: 1, 4 or 8. For a fixed one, 0, or the 1, 2 or 4
    /// low bytes that are kept of each value, whose sign gives the rest.
    pub length_width: usize,
    /// The bytes of a varying or nested column's values.
    pub data_bytes: usize,
}

impl Descriptor {
    /// As a shard holds it.
    pub fn to_bytes(self) -> [u8; 8] {
        let low = (self.length_width as u64) << 1 | u64::from(self.has_validity);
        ((self.data_bytes as u64) << 8 | low).to_le_bytes()
    }

    pub(super) fn from_bytes(bytes: [u8; 8]) -> Self {
        let word = u64::from_le_bytes(bytes);
        let (length_width, data_bytes) = ((word >> 1 & 0x7f) as usize, (word >> 8) as usize);
        Self { has_validity: word & 1 == 1, length_width, data_bytes }
    }

    /// The lengths of the column's three sections, without their padding: validity, fixed-size values, and data.
    pub fn sections(self, layout: Layout, rows: usize) -> [usize; 3] {
        let values = match layout {
            Layout::Null | Layout::Nested => 0,
            Layout::Bits => rows.div_ceil(8),
            Layout::Fixed(width) if self.length_width == 0 => rows * width,
            Layout::Varying if self.length_width == CODED => rows,
            Layout::Fixed(_) | Layout::Varying => rows * self.length_width,
        };
        [usize::from(self.has_validity) * rows.div_ceil(8), values, self.data_bytes]
    }
}

/// What a section takes of its shard.
pub fn padded(len: usize) -> usize {
    len.next_multiple_of(8)
}

/// Whether a column's shards have a validity bitmap.
pub fn has_validity(array: &dyn Array) -> bool {
    array.null_count() > 0
        && !matches!(Layout::of(array.data_type()), Layout::Null | Layout::Nested)
}

/// The bytes in each length of a varying column, given all its lengths ORed together.
pub fn length_width(longest: usize) -> usize {
    [1, 4].into_iter().find(|width| longest >> (8 * width) == 0).unwrap_or(8)
}

/// Whether shards may keep fewer bytes of a type's values than it has.
pub fn may_narrow(plain: &DataType) -> bool {
    !plain.is_floating() && matches!(plain.primitive_width(), Some(4 | 8))
}

/// The offsets and the bytes of a plain string or binary column.
pub fn varying_parts(array: &dyn Array) -> (&OffsetBuffer<i64>, &Buffer) {
    match array.as_string_opt::<i64>() {
        Some(strings) => (strings.offsets(), strings.values()),
        None => (array.as_binary::<i64>().offsets(), array.as_binary::<i64>().values()),
    }
}

/// The bytes of a column whose values have this width.
pub(crate) fn fixed_values(array: &dyn Array, width: usize) -> Buffer {
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

impl Shard {
    /// The shard that has these columns.
    pub fn of(
        partition: u32,
        rows: u32,
        columns: impl Iterator<Item = (Layout, Descriptor)>,
    ) -> Self {
        let columns = columns.map(|(layout, descriptor)| {
            8 + descriptor.sections(layout, rows as usize).into_iter().map(padded).sum::<usize>()
        });
        Self { partition, rows, bytes: 8 + columns.sum::<usize>() as u64 }
    }
}

/// Sorts shards into their groups. Each keeps its order, and its place in the list.
pub fn grouped(
    shards: impl Iterator<Item = Shard>,
    group_of: &[u32],
) -> BTreeMap<u32, Vec<(usize, Shard)>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (place, shard) in shards.enumerate() {
        groups.entry(group_of[shard.partition as usize]).or_default().push((place, shard));
    }
    groups
}

/// A little-endian integer of up to 8 bytes.
#[inline]
pub(super) fn signed<const N: usize>(bytes: &[u8; N]) -> i64 {
    let mut wide = [0; 8];
    wide[8 - N..].copy_from_slice(bytes);
    i64::from_le_bytes(wide) >> (64 - 8 * N)
}
