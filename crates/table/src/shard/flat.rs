//! Joins the parts that shards have of a column that is not nested.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, NullArray, make_array};
use arrow_buffer::{ArrowNativeType, Buffer, MutableBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::codes;
use super::layout::{CODED, Layout, signed};
use super::part::{Part, bits, damaged, nulls, offsets, strings};
use crate::Result;

/// A column, or a leaf of a nested one, from the part that each shard has of it.
pub fn gather(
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
        Layout::Nested => return Err(damaged()),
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
