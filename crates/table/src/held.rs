//! Tables that workers hold as the results of tasks, in place of files.
//!
//! Each piece is one buffer, with its columns one after the other. The columns must be of a fixed
//! width and have no nulls, so that a piece can be used where it lies.

use arrow_array::{RecordBatch, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Schema, SchemaRef};
use bytes::Bytes;

use crate::piece::{NextBatch, Piece, Unit, in_slices};
use crate::{ErrorKind, Result};

fn width(data_type: &DataType) -> Result<usize> {
    let refusal =
        || ErrorKind::Unsupported.says(format!("workers cannot hold a table of {data_type}"));
    data_type.primitive_width().ok_or_else(refusal)
}

fn row_bytes(schema: &Schema) -> Result<usize> {
    schema.fields().iter().map(|field| width(field.data_type())).sum()
}

/// The pieces of a table, given the rows of each.
pub fn pieces(schema: &Schema, rows: impl Iterator<Item = u64>) -> Result<Vec<Piece>> {
    let row_bytes = row_bytes(schema)? as u64;
    let mut first_row = 0;
    let mut pieces = Vec::new();
    for rows in rows {
        // Its reader holds nothing that the store has not counted.
        let unit = Unit { rows, bytes: rows * row_bytes, held_bytes: 1, ..Unit::default() };
        pieces.push(Piece { file: 0, unit, first_row, lines_before: 0, joined: Vec::new() });
        first_row += rows;
    }
    Ok(pieces)
}

/// Reads a piece from its buffer without a copy, in batches of about `batch_bytes`.
pub fn read(
    schema: &SchemaRef,
    piece: &Piece,
    buffer: Bytes,
    batch_bytes: u64,
) -> Result<NextBatch> {
    let rows = piece.rows() as usize;
    if rows.checked_mul(row_bytes(schema)?) != Some(buffer.len()) {
        return Err(ErrorKind::Internal.says("a held piece does not have the rows that it should"));
    }
    let buffer = Buffer::from(buffer);
    let mut columns = Vec::new();
    let mut start = 0;
    for field in schema.fields() {
        let len = rows * width(field.data_type())?;
        let column = ArrayData::builder(field.data_type().clone()).len(rows).align_buffers(true);
        columns.push(make_array(column.add_buffer(buffer.slice_with_length(start, len)).build()?));
        start += len;
    }
    let batch = RecordBatch::try_new(schema.clone(), columns)?;
    Ok(in_slices([Ok(batch)].into_iter(), piece.rows_per_read(batch_bytes)))
}

/// Joins batches into the buffer of one piece.
pub fn pack(batches: &[RecordBatch]) -> Result<Bytes> {
    let Some(first) = batches.first() else { return Ok(Bytes::new()) };
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let mut buffer = Vec::with_capacity(rows * row_bytes(first.schema_ref())?);
    for index in 0..first.num_columns() {
        for batch in batches {
            let column = batch.column(index).to_data();
            let width = width(column.data_type())?;
            buffer.extend_from_slice(
                &column.buffers()[0][width * column.offset()..][..width * column.len()],
            );
        }
    }
    Ok(buffer.into())
}
