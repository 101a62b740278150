//! Joins shards into a batch. They come from peers and from disk, so nothing in them is trusted.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, NullArray, RecordBatch, make_array};
use arrow_buffer::{ArrowNativeType, Buffer, MutableBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, SchemaRef};
use bytes::Bytes;

use super::layout::{CODED, Descriptor, Layout, signed};
use super::part::{Part, bits, damaged, nulls, offsets, strings};
use super::{codes, nested};
use crate::{Result, coded};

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
    Ok(coded::expand_where(gather_coded(schema, shards)?, |_, _| true)?)
}

/// The same, where a column is coded if any shard has it so.
pub fn gather_coded(schema: &SchemaRef, shards: &[Bytes]) -> Result<RecordBatch> {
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
    Ok(coded::batch(schema, columns, rows)?)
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
        Layout::Varying if parts.iter().any(|part| part.length_width == CODED) => {
            codes::gather(data_type, parts, rows)?
        }
        Layout::Varying => strings(
            data_type,
            offsets(parts, rows)?,
            joined(parts, |part| part.data),
            nulls(parts, rows),
        )?,
        Layout::Nested => nested::gather(data_type, parts)?,
    })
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

fn joined<'a>(parts: &[Part<'a>], section: impl Fn(&Part<'a>) -> &'a [u8]) -> Buffer {
    if let [part] = parts {
        return part.shard.slice_ref(section(part)).into();
    }
    let mut bytes =
        MutableBuffer::with_capacity(parts.iter().map(|part| section(part).len()).sum());
    parts.iter().for_each(|part| bytes.extend_from_slice(section(part)));
    bytes.into()
}
