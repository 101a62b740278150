//! Regroups a stream of rows by their size, so that the groups depend on the rows alone and not on
//! the batches that they came in.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

use crate::Result;

/// Takes a group, as slices of the batches.
pub type GroupSink<'a> = &'a mut dyn FnMut(&[RecordBatch]) -> Result<()>;

pub struct Cutter {
    group_bytes: usize,
    slices: Vec<RecordBatch>,
    bytes: usize,
}

impl Cutter {
    /// A group ends with the row that brings it to `group_bytes`.
    pub fn new(group_bytes: usize) -> Self {
        Self { group_bytes, slices: Vec::new(), bytes: 0 }
    }

    pub fn push(&mut self, batch: &RecordBatch, sink: GroupSink<'_>) -> Result<()> {
        let mut start = 0;
        while start < batch.num_rows() {
            let bytes_to = |end| -> usize {
                batch.columns().iter().map(|column| span_bytes(column, start, end)).sum()
            };
            let (mut low, mut end) = (start + 1, batch.num_rows());
            while low < end {
                let middle = low.midpoint(end);
                if self.bytes + bytes_to(middle) >= self.group_bytes {
                    end = middle;
                } else {
                    low = middle + 1;
                }
            }
            self.bytes += bytes_to(end);
            self.slices.push(batch.slice(start, end - start));
            if self.bytes >= self.group_bytes {
                self.flush(sink)?;
            }
            start = end;
        }
        Ok(())
    }

    /// Ends the present group, if it has rows.
    pub fn flush(&mut self, sink: GroupSink<'_>) -> Result<()> {
        self.bytes = 0;
        let slices = std::mem::take(&mut self.slices);
        if slices.is_empty() { Ok(()) } else { sink(&slices) }
    }
}

/// The size of a batch of plain types, without what its buffers hold of other rows.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| span_bytes(column, 0, column.len())).sum()
}

/// The size of some rows of a plain column. It is additive, and at least 1 for each row.
pub fn span_bytes(column: &dyn Array, start: usize, end: usize) -> usize {
    let rows = end - start;
    let items = |items: &dyn Array, from: usize, to: usize| 4 * rows + span_bytes(items, from, to);
    let text = |offsets: &[i64]| 4 * rows + (offsets[end] - offsets[start]) as usize;
    match column.data_type() {
        DataType::LargeUtf8 => text(column.as_string::<i64>().offsets()),
        DataType::LargeBinary => text(column.as_binary::<i64>().offsets()),
        DataType::List(_) => {
            let list = column.as_list::<i32>();
            items(list.values(), list.offsets()[start] as usize, list.offsets()[end] as usize)
        }
        DataType::LargeList(_) => {
            let list = column.as_list::<i64>();
            items(list.values(), list.offsets()[start] as usize, list.offsets()[end] as usize)
        }
        DataType::Map(..) => {
            let map = column.as_map();
            items(map.entries(), map.offsets()[start] as usize, map.offsets()[end] as usize)
        }
        &DataType::FixedSizeList(_, len) => {
            let len = len as usize;
            items(column.as_fixed_size_list().values(), start * len, end * len)
        }
        DataType::Struct(_) => {
            let fields = column.as_struct().columns().iter();
            rows + fields.map(|field| span_bytes(field, start, end)).sum::<usize>()
        }
        &DataType::FixedSizeBinary(width) => rows * (width as usize).max(1),
        other => rows * other.primitive_width().unwrap_or(1),
    }
}
