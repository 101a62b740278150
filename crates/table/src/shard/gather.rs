//! Joins shards into a batch. They come from peers and from disk, so nothing in them is trusted.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::Bytes;

use super::layout::{Descriptor, Layout};
use super::part::{Part, damaged};
use super::{flat, nested};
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
        let parts = parts.ok_or_else(damaged)?;
        match layout {
            Layout::Nested => nested::gather(field.data_type(), &parts),
            _ => flat::gather(field.data_type(), layout, &parts, rows),
        }
    });
    let columns = columns.collect::<Result<_>>()?;
    if cursors.iter().any(|cursor| !cursor.rest.is_empty()) {
        return Err(damaged());
    }
    Ok(coded::batch(schema, columns, rows)?)
}
