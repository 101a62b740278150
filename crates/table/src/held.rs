//! Tables that workers hold as the results of tasks, in host or GPU memory, in place of files.
//!
//! Each piece is one buffer, with its columns one after the other, each filled with zeros to a multiple
//! of 8 bytes. The columns must be of a fixed width and have no nulls, so that a piece can be used where
//! it lies. A shard of such columns is the same after its head, unless it has been narrowed.

use std::ops::Range;

use arrow_array::{RecordBatch, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{Field, Schema, SchemaRef};
use bytes::Bytes;

use crate::piece::{NextBatch, Piece, Unit, in_slices};
use crate::shard::layout::{fixed_values, padded};
use crate::{ErrorKind, Result};

/// Where the columns lie in a held piece.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub struct Shape {
    schema: SchemaRef,
    widths: Vec<usize>,
    rows: usize,
}

fn width(field: &Field) -> Result<usize> {
    let of_type = field.data_type();
    let refusal =
        || ErrorKind::Unsupported.says(format!("workers cannot hold a table of {of_type}"));
    of_type.primitive_width().ok_or_else(refusal)
}

fn widths(schema: &Schema) -> Result<Vec<usize>> {
    schema.fields().iter().map(|field| width(field)).collect()
}

impl Shape {
    /// A shard counts its rows in 32 bits, and so does a kernel.
    pub const MAX_ROWS: u64 = u32::MAX as u64;

    pub fn new(schema: SchemaRef, rows: u64) -> Result<Self> {
        if rows > Self::MAX_ROWS {
            let what = format!("a partition of {rows} rows is too large; ask for more partitions");
            return Err(ErrorKind::Unsupported.says(what));
        }
        Ok(Self { widths: widths(&schema)?, schema, rows: rows as usize })
    }

    /// The same columns, with so many rows.
    pub fn with_rows(&self, rows: u64) -> Result<Self> {
        Self::new(self.schema.clone(), rows)
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn row_bytes(&self) -> usize {
        self.widths.iter().sum()
    }

    /// The length of the buffer.
    pub fn bytes(&self) -> usize {
        self.widths.iter().map(|width| padded(self.rows * width)).sum()
    }

    /// What a shard has before its columns.
    pub fn shard_head_bytes(&self) -> usize {
        8 * (1 + self.widths.len())
    }

    /// Each column's start, and the width of its values.
    pub fn columns(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut end = 0;
        self.widths.iter().map(move |&width| {
            let start = end;
            end += padded(self.rows * width);
            (start, width)
        })
    }

    /// The zeros after each column.
    pub fn paddings(&self) -> impl Iterator<Item = Range<usize>> {
        self.columns()
            .map(|(start, width)| start + self.rows * width..start + padded(self.rows * width))
    }

    /// Fails unless a buffer of this length can be the piece.
    pub fn check(&self, len: usize) -> Result<()> {
        let misfit =
            || ErrorKind::Internal.says("a held piece does not have the rows that it should");
        (len == self.bytes()).then_some(()).ok_or_else(misfit)
    }

    /// The piece's rows, without a copy.
    pub fn batch(&self, buffer: Bytes) -> Result<RecordBatch> {
        self.check(buffer.len())?;
        let buffer = Buffer::from(buffer);
        let mut columns = Vec::new();
        for (field, (start, width)) in self.schema.fields().iter().zip(self.columns()) {
            let values = buffer.slice_with_length(start, self.rows * width);
            let column = ArrayData::builder(field.data_type().clone()).len(self.rows);
            columns.push(make_array(column.align_buffers(true).add_buffer(values).build()?));
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

/// The pieces of a table, given the rows of each.
pub fn pieces(schema: &Schema, rows: impl Iterator<Item = u64>) -> Result<Vec<Piece>> {
    let row_bytes = widths(schema)?.into_iter().sum::<usize>() as u64;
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
    let batch = Shape::new(schema.clone(), piece.rows())?.batch(buffer)?;
    Ok(in_slices([Ok(batch)].into_iter(), piece.rows_per_read(batch_bytes)))
}

/// Joins batches into the buffer of one piece.
pub fn pack(batches: &[RecordBatch]) -> Result<Bytes> {
    let Some(first) = batches.first() else { return Ok(Bytes::new()) };
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let shape = Shape::new(first.schema(), rows as u64)?;
    let mut buffer = Vec::with_capacity(shape.bytes());
    for (index, (_, width)) in shape.columns().enumerate() {
        for batch in batches {
            buffer.extend_from_slice(&fixed_values(batch.column(index), width));
        }
        buffer.resize(padded(buffer.len()), 0);
    }
    Ok(buffer.into())
}
