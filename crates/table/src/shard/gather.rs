//! Joins shards into a batch. They come from peers and from disk, so nothing in them is trusted.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, LargeBinaryArray, LargeStringArray, NullArray, RecordBatch,
    RecordBatchOptions, make_array,
};
use arrow_buffer::{
    ArrowNativeType, BooleanBufferBuilder, Buffer, MutableBuffer, NullBuffer, OffsetBuffer,
};
use arrow_data::ArrayData;
use arrow_schema::{DataType, SchemaRef};
use bytes::Bytes;

use super::layout::{Descriptor, Layout, padded, signed};
use super::nested;
use crate::{Error, ErrorKind, Result};

/// One column of one shard, or one node of a nested column.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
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
            Layout::Varying => [1, 4, 8].contains(&length_width),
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

struct Cursor<'a> {
    shard: &'a Bytes,
    rows: usize,
    descriptors: &'a [[u8; 8]],
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    fn new(shard: &'a Bytes, columns: usize) -> Option<Self> {
        let (head, rest) = shard.split_at_checked(8 * (1 + columns))?;
        let (rows, descriptors) = head.as_chunks().0.split_first()?;
        Some(Self {
            shard,
            rows: u32::try_from(u64::from_le_bytes(*rows)).ok()? as usize,
            descriptors,
            rest,
        })
    }

    fn next(&mut self, layout: Layout) -> Option<Part<'a>> {
        let descriptor = Descriptor::from_bytes(*self.descriptors.split_off_first()?);
        Part::take(self.shard, &mut self.rest, descriptor, layout, self.rows)
    }
}

/// The rows of the shards, in order, as one batch of the plain `schema`.
pub fn gather(schema: &SchemaRef, shards: &[Bytes]) -> Result<RecordBatch> {
    let cursors = shards.iter().map(|shard| Cursor::new(shard, schema.fields().len()));
    let mut cursors = cursors.collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
    let rows = cursors.iter().map(|cursor| cursor.rows).sum();
    let columns = schema.fields().iter().map(|field| {
        let layout = Layout::of(field.data_type());
        let parts =
            cursors.iter_mut().map(|cursor| cursor.next(layout)).collect::<Option<Vec<_>>>();
        column(field.data_type(), layout, &parts.ok_or_else(damaged)?, rows)
    });
    let columns = columns.collect::<Result<_>>()?;
    if cursors.iter().any(|cursor| !cursor.rest.is_empty()) {
        return Err(damaged());
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

pub(super) fn damaged() -> Error {
    ErrorKind::Internal.says("a shard was damaged on its way")
}

pub(super) fn column(
    data_type: &DataType,
    layout: Layout,
    parts: &[Part<'_>],
    rows: usize,
) -> Result<ArrayRef> {
    Ok(match layout {
        Layout::Null => Arc::new(NullArray::new(rows)),
        Layout::Bits => {
            let values = bits(parts, rows, |part| part.values).finish();
            Arc::new(BooleanArray::new(values, nulls(parts, rows)))
        }
        Layout::Fixed(width) => {
            let values = match width {
                _ if parts.iter().all(|part| part.length_width == 0) => {
                    joined(parts, |part| part.values)
                }
                4 => widened::<4, _>(parts, rows, |value| value as i32),
                _ => widened::<8, _>(parts, rows, |value| value),
            };
            let array = ArrayData::builder(data_type.clone()).len(rows).nulls(nulls(parts, rows));
            make_array(array.align_buffers(true).add_buffer(values).build()?)
        }
        Layout::Varying => {
            let (offsets, data) = (offsets(parts, rows)?, joined(parts, |part| part.data));
            let nulls = nulls(parts, rows);
            match data_type {
                DataType::LargeUtf8 => Arc::new(LargeStringArray::try_new(offsets, data, nulls)?),
                _ => Arc::new(LargeBinaryArray::try_new(offsets, data, nulls)?),
            }
        }
        Layout::Nested => nested::gather(data_type, parts)?,
    })
}

pub(super) fn nulls(parts: &[Part<'_>], rows: usize) -> Option<NullBuffer> {
    let has_nulls = parts.iter().any(|part| !part.validity.is_empty());
    has_nulls.then(|| NullBuffer::new(bits(parts, rows, |part| part.validity).finish()))
}

fn widened<const N: usize, T: ArrowNativeType>(
    parts: &[Part<'_>],
    rows: usize,
    own: impl Fn(i64) -> T,
) -> Buffer {
    let mut values = Vec::with_capacity(rows);
    for part in parts {
        match part.length_width {
            1 => {
                values.extend(part.values.as_chunks::<1>().0.iter().map(|value| own(signed(value))))
            }
            2 => {
                values.extend(part.values.as_chunks::<2>().0.iter().map(|value| own(signed(value))))
            }
            4 => {
                values.extend(part.values.as_chunks::<4>().0.iter().map(|value| own(signed(value))))
            }
            _ => {
                values.extend(part.values.as_chunks::<N>().0.iter().map(|value| own(signed(value))))
            }
        }
    }
    Buffer::from_vec(values)
}

/// A missing bitmap is all ones.
fn bits<'a>(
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

fn joined<'a>(parts: &[Part<'a>], section: impl Fn(&Part<'a>) -> &'a [u8]) -> Buffer {
    if let [part] = parts {
        return part.shard.slice_ref(section(part)).into();
    }
    let mut bytes =
        MutableBuffer::with_capacity(parts.iter().map(|part| section(part).len()).sum());
    parts.iter().for_each(|part| bytes.extend_from_slice(section(part)));
    bytes.into()
}

fn offsets(parts: &[Part<'_>], rows: usize) -> Result<OffsetBuffer<i64>> {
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
