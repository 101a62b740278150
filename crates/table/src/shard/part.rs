//! The sections that shards have of one column, and what all kinds of column make of them.

use std::sync::Arc;

use arrow_array::{ArrayRef, LargeBinaryArray, LargeStringArray};
use arrow_buffer::{BooleanBufferBuilder, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::DataType;
use bytes::Bytes;

use super::layout::{CODED, Descriptor, Layout, padded};
use crate::{Error, ErrorKind, Result};

/// One column of one shard, or one node of a nested column.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub shard: &'a Bytes,
    /// For a node, its values.
    pub rows: usize,
    pub length_width: usize,
    validity: &'a [u8],
    pub values: &'a [u8],
    pub data: &'a [u8],
}

impl<'a> Part<'a> {
    /// Takes its sections off the front of `rest`, which lies in `shard`.
    pub fn take(
        shard: &'a Bytes,
        rest: &mut &'a [u8],
        descriptor: Descriptor,
        layout: Layout,
        rows: usize,
    ) -> Option<Self> {
        let [validity, values, data] =
            descriptor.sections(layout, rows).map(|len| rest.split_off(..padded(len))?.get(..len));
        let length_width = descriptor.length_width;
        let sound = match layout {
            Layout::Varying => [1, 4, 8, CODED].contains(&length_width),
            Layout::Fixed(width @ (4 | 8)) => {
                [0, 1, 2, 4].contains(&length_width) && length_width < width
            }
            _ => length_width == 0,
        };
        sound.then_some(Self {
            shard,
            rows,
            length_width,
            validity: validity?,
            values: values?,
            data: data?,
        })
    }
}

pub fn damaged() -> Error {
    ErrorKind::Internal.says("a shard was damaged on its way")
}

pub fn nulls(parts: &[Part<'_>], rows: usize) -> Option<NullBuffer> {
    let has_nulls = parts.iter().any(|part| !part.validity.is_empty());
    has_nulls.then(|| NullBuffer::new(bits(parts, rows, |part| part.validity).finish()))
}

/// A missing bitmap is all ones.
pub fn bits<'a>(
    parts: &[Part<'a>],
    rows: usize,
    section: impl Fn(&Part<'a>) -> &'a [u8],
) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(rows);
    for part in parts {
        match section(part) {
            [] => bits.append_n(part.rows, true),
            packed => bits.append_packed_range(0..part.rows, packed),
        }
    }
    bits
}

pub fn offsets(parts: &[Part<'_>], rows: usize) -> Result<OffsetBuffer<i64>> {
    fn add<const N: usize>(lengths: &[u8], offsets: &mut Vec<i64>, end: &mut u64) {
        offsets.extend(lengths.as_chunks::<N>().0.iter().map(|length| {
            let mut wide = [0; 8];
            wide[..N].copy_from_slice(length);
            *end = end.saturating_add(u64::from_le_bytes(wide));
            end.cast_signed()
        }));
    }
    let (mut offsets, mut end) = (Vec::with_capacity(rows + 1), 0);
    offsets.push(0);
    for part in parts {
        let due = end + part.data.len() as u64;
        match part.length_width {
            1 => add::<1>(part.values, &mut offsets, &mut end),
            4 => add::<4>(part.values, &mut offsets, &mut end),
            _ => add::<8>(part.values, &mut offsets, &mut end),
        }
        if end != due {
            return Err(damaged());
        }
    }
    Ok(OffsetBuffer::new(offsets.into()))
}

/// A string or binary column, as its `plain` type says.
pub fn strings(
    plain: &DataType,
    offsets: OffsetBuffer<i64>,
    data: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    Ok(match plain {
        DataType::LargeUtf8 => Arc::new(LargeStringArray::try_new(offsets, data, nulls)?),
        _ => Arc::new(LargeBinaryArray::try_new(offsets, data, nulls)?),
    })
}
