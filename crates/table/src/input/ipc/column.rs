//! Reads a range of rows of a stored column, and no more of its buffers than those rows need.

use std::io::{BufReader, Read, Seek};
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::DataType;
use arrow_select::concat::concat;
use overhand_buffer::BufferMut;

use crate::error::Decoded;
use crate::limits::ARRAY_BYTES;
use crate::storage::FileReader;

/// List views that lie among this many times their own items are read one by one.
const MAX_UNLISTED_ITEMS: u64 = 4;

/// What one read may take, once its dictionaries, views and runs have been resolved.
pub struct Allowance {
    pub most_bytes: u64,
    pub used_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("the rows take too much memory")]
pub struct OverAllowance;

impl Allowance {
    fn take(&mut self, bytes: u64) -> Decoded<()> {
        self.used_bytes = self.used_bytes.saturating_add(bytes);
        if self.used_bytes > self.most_bytes { Err(OverAllowance.into()) } else { Ok(()) }
    }

    /// Reads some items of a buffer, which each have this `width`.
    fn read(&mut self, buffer: &FileReader, items: Range<u64>, width: u64) -> Decoded<Buffer> {
        let len = items.end.checked_sub(items.start).ok_or("a column's offsets go backwards")?;
        let part = buffer.part(items.start.saturating_mul(width), len.saturating_mul(width))?;
        self.take(part.len())?;
        let mut bytes = BufferMut::new(part.len() as usize)?;
        part.read_exact_at(&mut bytes, 0)?;
        Ok(bytes.freeze().into())
    }

    fn read_bits(&mut self, buffer: &FileReader, rows: Range<u64>) -> Decoded<BooleanBuffer> {
        let bytes = self.read(buffer, rows.start / 8..rows.end.div_ceil(8), 1)?;
        Ok(BooleanBuffer::new(bytes, rows.start as usize % 8, (rows.end - rows.start) as usize))
    }

    /// Reads offsets or lengths. A negative one becomes too large for any buffer.
    fn read_numbers(
        &mut self,
        buffer: &FileReader,
        items: Range<u64>,
        width: u64,
    ) -> Decoded<Vec<u64>> {
        let bytes = self.read(buffer, items, width)?;
        Ok(match width {
            2 => {
                bytes.as_chunks().0.iter().map(|bytes| i16::from_le_bytes(*bytes) as u64).collect()
            }
            4 => {
                bytes.as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes) as u64).collect()
            }
            _ => bytes.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect(),
        })
    }
}

/// Offsets of this `width`, which count from `first`.
fn offsets_from(first: u64, offsets: &[u64], width: u64) -> Buffer {
    let offsets = offsets.iter().map(|offset| offset.wrapping_sub(first));
    match width {
        4 => Buffer::from_iter(offsets.map(|offset| offset as i32)),
        _ => Buffer::from_iter(offsets.map(u64::cast_signed)),
    }
}

pub struct Column {
    data_type: DataType,
    pub rows: u64,
    has_nulls: bool,
    /// As Arrow lists them, from the validity on.
    pub buffers: Vec<FileReader>,
    pub children: Vec<Column>,
    pub dictionary: Option<ArrayRef>,
}

impl Column {
    pub fn new(data_type: DataType, rows: u64, has_nulls: bool) -> Self {
        Self {
            data_type,
            rows,
            has_nulls,
            buffers: Vec::new(),
            children: Vec::new(),
            dictionary: None,
        }
    }

    pub fn read(&self, rows: Range<u64>, allowance: &mut Allowance) -> Decoded<ArrayData> {
        use DataType::*;
        if rows.start > rows.end || rows.end > self.rows {
            return Err("a column has too few rows".into());
        }
        let len = rows.end - rows.start;
        if len == 0 {
            return Ok(ArrayData::new_empty(&self.data_type));
        }
        let mut array =
            ArrayData::builder(self.data_type.clone()).len(len as usize).align_buffers(true);
        if let Some(validity) = self.buffers.first().filter(|_| self.has_nulls) {
            array =
                array.nulls(Some(NullBuffer::new(allowance.read_bits(validity, rows.clone())?)));
        }
        let offset_width = match self.data_type {
            LargeUtf8 | LargeBinary | LargeList(_) | LargeListView(_) => 8,
            _ => 4,
        };
        let array = match &self.data_type {
            Null => allowance.take(len).map(|()| array)?,
            Boolean => array.add_buffer(allowance.read_bits(&self.buffers[1], rows)?.sliced()),
            Utf8 | Binary | LargeUtf8 | LargeBinary | List(_) | LargeList(_) | Map(..) => {
                let offsets = allowance.read_numbers(
                    &self.buffers[1],
                    rows.start..rows.end + 1,
                    offset_width,
                )?;
                let items = offsets[0]..offsets[len as usize];
                let array = array.add_buffer(offsets_from(items.start, &offsets, offset_width));
                match self.children.first() {
                    Some(child) => array.add_child_data(child.read(items, allowance)?),
                    None => array.add_buffer(allowance.read(&self.buffers[2], items, 1)?),
                }
            }
            Utf8View | BinaryView => self.read_views(array, rows, allowance)?,
            ListView(_) | LargeListView(_) => {
                self.read_list_views(array, rows, offset_width, allowance)?
            }
            FixedSizeList(_, size) => {
                let size = u64::try_from(*size)?;
                array.add_child_data(
                    self.children[0].read(rows.start * size..rows.end * size, allowance)?,
                )
            }
            Struct(_) => {
                let members = self.children.iter().map(|child| child.read(rows.clone(), allowance));
                array.child_data(members.collect::<Decoded<_>>()?)
            }
            RunEndEncoded(..) => self.read_runs(array, rows, allowance)?,
            Dictionary(key, _) => {
                let keys = allowance.read(&self.buffers[1], rows, width_of(key)?)?;
                array
                    .add_buffer(keys)
                    .child_data(self.dictionary.iter().map(|values| values.to_data()).collect())
            }
            other => array.add_buffer(allowance.read(&self.buffers[1], rows, width_of(other)?)?),
        };
        let array = array.build()?;
        if let Some(values) = self.dictionary.as_ref().filter(|values| !values.is_empty()) {
            let keys = make_array(array.clone()).as_any_dictionary().normalized_keys();
            allowance.take(values_bytes(values, &keys))?;
        }
        Ok(array)
    }

    /// Gathers the text of the views into one buffer.
    fn read_views(
        &self,
        array: ArrayDataBuilder,
        rows: Range<u64>,
        allowance: &mut Allowance,
    ) -> Decoded<ArrayDataBuilder> {
        let stored = allowance.read(&self.buffers[1], rows, 16)?;
        let mut views =
            Vec::from_iter(stored.as_chunks().0.iter().map(|view| u128::from_le_bytes(*view)));
        let is_long = |view: u128| view as u32 > MAX_INLINE_VIEW_LEN;
        let text_bytes =
            views.iter().filter(|view| is_long(**view)).map(|view| u64::from(*view as u32)).sum();
        allowance.take(text_bytes)?;
        let mut text = vec![0; text_bytes as usize];
        let mut end = 0;
        let mut open: Option<(u32, BufReader<FileReader>)> = None;
        for view in views.iter_mut().filter(|view| is_long(**view)) {
            let stored = ByteView::from(*view);
            let input = match &mut open {
                Some((index, input)) if *index == stored.buffer_index => input,
                _ => {
                    let buffer = self
                        .buffers
                        .get(2 + stored.buffer_index as usize)
                        .ok_or("a view has no buffer")?;
                    &mut open.insert((stored.buffer_index, BufReader::new(buffer.at(0)))).1
                }
            };
            let position = input.stream_position()?;
            input.seek_relative(i64::from(stored.offset) - position as i64)?;
            input.read_exact(&mut text[end..][..stored.length as usize])?;
            *view = ByteView { buffer_index: 0, offset: end.try_into()?, ..stored }.into();
            end += stored.length as usize;
        }
        Ok(array.add_buffer(Buffer::from_vec(views)).add_buffer(Buffer::from_vec(text)))
    }

    /// Reads all items from the first that any of the lists has to the last, unless few of those are theirs.
    fn read_list_views(
        &self,
        array: ArrayDataBuilder,
        rows: Range<u64>,
        width: u64,
        allowance: &mut Allowance,
    ) -> Decoded<ArrayDataBuilder> {
        let mut offsets = allowance.read_numbers(&self.buffers[1], rows.clone(), width)?;
        let sizes = allowance.read_numbers(&self.buffers[2], rows, width)?;
        let lists = || offsets.iter().zip(&sizes).filter(|(_, size)| **size > 0);
        let first = lists().map(|(offset, _)| *offset).min().unwrap_or(0);
        let end = lists().map(|(offset, size)| offset.saturating_add(*size)).max().unwrap_or(0);
        let listed = sizes.iter().copied().fold(0, u64::saturating_add);
        let (items, first) = if (end - first) / MAX_UNLISTED_ITEMS > listed {
            (self.read_lists_apart(&mut offsets, &sizes, allowance)?, 0)
        } else {
            let before = allowance.used_bytes;
            let items = self.children[0].read(first..end, allowance)?;
            // Lists may share their items.
            let repeats = listed / (end - first).max(1);
            allowance.take((allowance.used_bytes - before).saturating_mul(repeats))?;
            (items, first)
        };
        for (offset, _) in offsets.iter_mut().zip(&sizes).filter(|(_, size)| **size == 0) {
            *offset = first;
        }
        Ok(array
            .add_buffer(offsets_from(first, &offsets, width))
            .add_buffer(offsets_from(0, &sizes, width))
            .add_child_data(items))
    }

    /// Reads the items of each list by themselves, and gives the lists their `offsets` in the result.
    fn read_lists_apart(
        &self,
        offsets: &mut [u64],
        sizes: &[u64],
        allowance: &mut Allowance,
    ) -> Decoded<ArrayData> {
        let mut lists = Vec::new();
        let mut next = 0;
        for (offset, &size) in offsets.iter_mut().zip(sizes).filter(|(_, size)| **size > 0) {
            allowance.take(ARRAY_BYTES as u64)?;
            let items = self.children[0].read(*offset..offset.saturating_add(size), allowance)?;
            lists.push(make_array(items));
            *offset = next;
            next += size;
        }
        Ok(concat(&Vec::from_iter(lists.iter().map(AsRef::as_ref)))?.to_data())
    }

    fn read_runs(
        &self,
        array: ArrayDataBuilder,
        rows: Range<u64>,
        allowance: &mut Allowance,
    ) -> Decoded<ArrayDataBuilder> {
        let [ends, values] = &self.children[..] else {
            return Err("a column lacks its runs".into());
        };
        let width = width_of(&ends.data_type)?;
        let mut run_of = |row: u64| -> Decoded<u64> {
            let mut runs = 0..ends.rows;
            while !runs.is_empty() {
                let middle = runs.start.midpoint(runs.end);
                if allowance.read_numbers(&ends.buffers[1], middle..middle + 1, width)?[0] <= row {
                    runs.start = middle + 1;
                } else {
                    runs.end = middle;
                }
            }
            Ok(runs.start)
        };
        let runs = run_of(rows.start)?..run_of(rows.end - 1)? + 1;
        let before = allowance.used_bytes;
        let values = values.read(runs.clone(), allowance)?;
        // At worst, all rows repeat one value that has nearly all the bytes.
        let longest = values
            .data_type()
            .primitive_width()
            .map_or(allowance.used_bytes - before, |width| width as u64);
        allowance.take(longest.saturating_mul(rows.end - rows.start))?;
        Ok(array.offset(rows.start as usize).child_data(vec![ends.read(runs, allowance)?, values]))
    }
}

fn width_of(data_type: &DataType) -> Decoded<u64> {
    match data_type {
        DataType::FixedSizeBinary(width) => Ok(u64::try_from(*width)?),
        other => {
            Ok(other.primitive_width().ok_or_else(|| format!("{other} cannot be read"))? as u64)
        }
    }
}

/// The size of these values of a dictionary.
fn values_bytes(values: &ArrayRef, keys: &[usize]) -> u64 {
    let length: &dyn Fn(usize) -> u64 = match values.data_type() {
        DataType::Utf8 => &|key| values.as_string::<i32>().value_length(key) as u64,
        DataType::LargeUtf8 => &|key| values.as_string::<i64>().value_length(key) as u64,
        DataType::Binary => &|key| values.as_binary::<i32>().value_length(key) as u64,
        DataType::LargeBinary => &|key| values.as_binary::<i64>().value_length(key) as u64,
        DataType::Utf8View => &|key| values.as_string_view().value(key).len() as u64,
        DataType::BinaryView => &|key| values.as_binary_view().value(key).len() as u64,
        other => return width_of(other).unwrap_or(1) * keys.len() as u64,
    };
    keys.iter().map(|key| length(*key)).sum()
}
