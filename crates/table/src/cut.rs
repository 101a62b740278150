//! Regroups a stream of rows by their size, so that the groups depend on the rows alone and not on
//! the batches that they came in.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Fields, SchemaRef};

use crate::Result;
use crate::coded::{self, as_coded};
use crate::limits::{ARRAY_BYTES, GATHER_BYTES};

/// Slices are joined before their arrays alone take about this much.
const MAX_SLICES_BYTES: usize = 1 << 20;

/// Takes a group, as slices of the batches.
pub type GroupSink<'a> = &'a mut dyn FnMut(&[RecordBatch]) -> Result<()>;

pub struct Cutter {
    group_bytes: usize,
    slices: Vec<RecordBatch>,
    bytes: usize,
    /// How many slices the present group has been given, some of which are joined by now.
    added: usize,
}
impl Cutter {
    /// A group ends with the row that brings it to `group_bytes`.
    pub fn new(group_bytes: usize) -> Self {
        Self { group_bytes, slices: Vec::new(), bytes: 0, added: 0 }
    }

    pub fn push(&mut self, batch: &RecordBatch, sink: GroupSink<'_>) -> Result<()> {
        let mut start = 0;
        while start < batch.num_rows() {
            let (end, bytes) = rows_to_fill(batch, start, self.group_bytes - self.bytes);
            self.bytes += bytes;
            self.add(coded::without_large_dictionaries(batch.slice(start, end - start))?)?;
            if self.bytes >= self.group_bytes {
                self.flush(sink)?;
            }
            start = end;
        }
        Ok(())
    }

    /// Joins slices in tiers, so that there are never many, and no row is copied often.
    fn add(&mut self, slice: RecordBatch) -> Result<()> {
        let schema = slice.schema();
        self.slices.push(slice);
        self.added += 1;
        let at_once = (MAX_SLICES_BYTES / overhead_bytes(schema.fields()).max(1)).clamp(4, 256);
        let mut added = self.added;
        while added.is_multiple_of(at_once) {
            let latest = self.slices.split_off(self.slices.len() - at_once);
            self.slices.push(join_and_free(&schema, latest)?);
            added /= at_once;
        }
        Ok(())
    }

    /// Ends the present group, if it has rows.
    pub fn flush(&mut self, sink: GroupSink<'_>) -> Result<()> {
        self.bytes = 0;
        self.added = 0;
        let slices = std::mem::take(&mut self.slices);
        if slices.is_empty() { Ok(()) } else { sink(&slices) }
    }
}

/// Where the fewest rows from `start` on end that have `room` bytes, or else the batch; and their bytes.
fn rows_to_fill(batch: &RecordBatch, mut start: usize, room: usize) -> (usize, usize) {
    let span = |start, end| {
        batch.columns().iter().map(|column| span_bytes(column, start, end)).sum::<usize>()
    };
    let mut end = batch.num_rows();
    let all = span(start, end);
    if all < room {
        return (end, all);
    }
    // The rows before `start` are too few, and those before `end` are enough.
    let mut bytes = 0;
    while start + 1 < end {
        let middle = start.midpoint(end);
        match bytes + span(start, middle) {
            more if more < room => (start, bytes) = (middle, more),
            _ => end = middle,
        }
    }
    (end, bytes + span(start, end))
}

/// Frees each column as soon as it has been copied, so that the rows are never held twice.
fn join_and_free(schema: &SchemaRef, slices: Vec<RecordBatch>) -> Result<RecordBatch> {
    let rows = slices.iter().map(RecordBatch::num_rows).sum();
    let mut slices =
        Vec::from_iter(slices.into_iter().map(|slice| slice.into_parts().1.into_iter()));
    let mut columns = Vec::new();
    for _ in schema.fields() {
        let column = Vec::from_iter(slices.iter_mut().filter_map(Iterator::next));
        columns.push(coded::concat(&column)?);
    }
    Ok(coded::batch(schema, columns, rows)?)
}

/// Makes one batch of slices, of which there is at least one.
pub fn join_slices(slices: &[RecordBatch]) -> Result<RecordBatch> {
    match slices {
        [only] => Ok(only.clone()),
        _ => join_and_free(slices[0].schema_ref(), slices.to_vec()),
    }
}

/// What a batch of these columns takes however few rows it has.
pub fn overhead_bytes(fields: &Fields) -> usize {
    ARRAY_BYTES * array_count(fields)
}

/// How many arrays a batch of these columns has, at all depths.
pub fn array_count(fields: &Fields) -> usize {
    fn arrays(data_type: &DataType) -> usize {
        1 + match data_type {
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::Map(item, _)
            | DataType::FixedSizeList(item, _) => arrays(item.data_type()),
            DataType::Struct(fields) => fields.iter().map(|field| arrays(field.data_type())).sum(),
            _ => 0,
        }
    }
    fields.iter().map(|field| arrays(field.data_type())).sum()
}

/// What each row of a plain type takes, even if it is null.
pub fn least_bytes(plain: &DataType) -> usize {
    match plain {
        DataType::Struct(fields) => {
            fields.iter().map(|field| least_bytes(field.data_type())).fold(1, usize::saturating_add)
        }
        DataType::FixedSizeList(item, len) => {
            least_bytes(item.data_type()).saturating_mul(*len as usize)
        }
        DataType::FixedSizeBinary(width) => *width as usize,
        DataType::Boolean | DataType::Null => 1,
        // Any other type that has no width has offsets.
        other => other.primitive_width().unwrap_or(8),
    }
}

/// The size of a batch of plain types, without what its buffers hold of other rows.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| span_bytes(column, 0, column.len())).sum()
}

/// No less than the [size](span_bytes) of these columns, and quicker to find for coded ones.
pub fn most_bytes(columns: &[ArrayRef]) -> usize {
    let bytes = |column: &ArrayRef| match as_coded(column) {
        Some(coded) => coded.len() * (4 + coded::longest_entry(coded)),
        None => span_bytes(column, 0, column.len()),
    };
    columns.iter().map(bytes).sum()
}

/// The size of some rows of a column, as plain. It is additive, and at least 1 for each row.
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
        DataType::Dictionary(..) => {
            as_coded(column).map_or(rows, |coded| 4 * rows + coded::text_bytes(coded, start, end))
        }
        &DataType::FixedSizeBinary(width) => rows * (width as usize).max(1),
        other => rows * other.primitive_width().unwrap_or(1),
    }
}

/// The mean size of a batch's rows.
pub fn row_bytes(batch: &RecordBatch) -> usize {
    batch_bytes(batch) / batch.num_rows().max(1)
}

/// How many rows of this size make a batch of a sort's or a merge's result.
pub fn output_rows(row_bytes: usize) -> usize {
    (GATHER_BYTES / row_bytes.max(32)).max(1)
}
