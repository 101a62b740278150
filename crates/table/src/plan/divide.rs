//! Divides a bin's rows into its partitions, in their order.

use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_schema::SchemaRef;
use bytes::Bytes;

use super::TablePlan;
use super::bins::with_places;
use crate::Result;
use crate::error::malformed;
use crate::limits::{DIVIDED_BLOCK_BYTES, MAX_READ_BYTES};
use crate::scratch::{
    Block, Loader, OwnMemory, Scratch, chunks, give_in_steps, keep_parcel, whole, working_bytes,
};
use crate::shard::scatter_in_steps;

/// The blocks of each side, in input order.
type Sides = [Vec<Block>; 2];

/// Takes a partition's number and blocks, with the scratch that is left to work on them.
pub type PartitionSink<'a> = &'a mut dyn FnMut(u32, Sides, &dyn Scratch) -> Result<()>;

/// A batch, the shards that it is cut from and those that it is cut into take this many times its size.
const COPIES: usize = 3;

impl TablePlan {
    /// Gives each partition of a bin to `sink`, in order, even those that have no rows.
    #[doc(hidden)]
    pub fn divide(
        &self,
        bin: u32,
        sides: Sides,
        scratch: &dyn Scratch,
        sink: PartitionSink<'_>,
    ) -> Result<()> {
        if !self.stage.bins.need_dividing() {
            return sink(bin, sides, scratch);
        }
        let partitions = self.stage.bins.partitions_of(bin);
        let divider = Divider { schemas: self.bin_schemas(), first: partitions.start, scratch };
        divider.divide(0..partitions.len() as u32, sides, sink)
    }

    /// The memory with which a bin is divided without the store.
    pub(super) fn dividing_bytes(&self, sides: &Sides) -> usize {
        all_working_bytes(&self.bin_schemas(), sides)
    }

    fn bin_schemas(&self) -> Vec<SchemaRef> {
        self.stage.sides.iter().map(|side| with_places(side.schema().plain())).collect()
    }
}

fn all_working_bytes(schemas: &[SchemaRef], sides: &Sides) -> usize {
    schemas.iter().zip(sides).map(|(schema, blocks)| working_bytes(schema, blocks)).sum()
}

/// Divides one bin. Rows that fit in the task's memory go to their partitions at once. More than that
/// go through the store, to as many ranges of partitions as leave the blocks worth reading from a disk.
struct Divider<'a> {
    /// Of each side, with the column of places.
    schemas: Vec<SchemaRef>,
    /// The partition whose place is 0.
    first: u32,
    scratch: &'a dyn Scratch,
}

impl Divider<'_> {
    fn divide(&self, places: Range<u32>, sides: Sides, sink: PartitionSink<'_>) -> Result<()> {
        let memory = self.scratch.memory_bytes();
        let fits = all_working_bytes(&self.schemas, &sides) <= memory;
        let most_ranges = (memory / COPIES / DIVIDED_BLOCK_BYTES).max(2);
        let width = if fits { 1 } else { places.len().div_ceil(most_ranges) };
        // Coded columns may expand as they are cut, and what then does not fit goes to the store.
        let own_bytes = if fits { memory / COPIES * 2 } else { 0 };
        let ranges = self.cut(&places, width, sides, own_bytes)?;

        let blocks = ranges.iter().flatten().flatten();
        let held_bytes = if fits { blocks.map(|block| block.bytes).sum() } else { 0 };
        let rest = LessMemory { scratch: self.scratch, held_bytes };
        for (start, sides) in places.clone().step_by(width).zip(ranges) {
            if width == 1 {
                sink(self.first + start, sides, &rest)?;
            } else {
                self.divide(start..places.end.min(start + width as u32), sides, sink)?;
            }
        }
        Ok(())
    }

    /// Cuts rows into ranges of `width` places. Those of a single place lose their column of places.
    /// Up to `own_bytes` of them stay in the task's memory.
    fn cut(
        &self,
        places: &Range<u32>,
        width: usize,
        sides: Sides,
        mut own_bytes: usize,
    ) -> Result<Vec<Sides>> {
        let count = places.len().div_ceil(width);
        let mut ranges = vec![Sides::default(); count];
        // No more at once than it takes to give each range a good block, since the cache is small.
        let at_once = COPIES * (count * 4 * DIVIDED_BLOCK_BYTES).max(MAX_READ_BYTES as usize / 4);
        let at_once = at_once.min(self.scratch.memory_bytes());
        for (side, (schema, blocks)) in self.schemas.iter().zip(sides).enumerate() {
            let mut cut_batch = |batch: &RecordBatch| {
                let mut batch = batch.clone();
                let targets = range_of_each_row(&batch, places, width as u32)?;
                if width == 1 {
                    batch.remove_column(batch.num_columns() - 1);
                }
                for parcel in scatter_in_steps(&batch, &targets, &vec![0; count]) {
                    let parcel = parcel?;
                    let fits = parcel.frame.len() <= own_bytes;
                    own_bytes = own_bytes.saturating_sub(parcel.frame.len());
                    let keeper: &dyn Scratch = if fits { &OwnMemory } else { self.scratch };
                    for (range, block) in keep_parcel(keeper, parcel)? {
                        ranges[range][side].push(block);
                    }
                }
                Ok(())
            };
            for chunk in chunks(schema, blocks, at_once) {
                give_in_steps(&whole(schema, chunk)?, at_once / COPIES, &mut cut_batch)?;
            }
        }
        Ok(ranges)
    }
}

fn range_of_each_row(batch: &RecordBatch, places: &Range<u32>, width: u32) -> Result<Vec<u32>> {
    let found = batch.column(batch.num_columns() - 1).as_primitive::<Int32Type>().values();
    if !found.iter().all(|place| places.contains(&place.cast_unsigned())) {
        return Err(malformed());
    }
    Ok(found.iter().map(|place| (place.cast_unsigned() - places.start) / width).collect())
}

/// A task's scratch, without the memory that its divided bin takes.
struct LessMemory<'a> {
    scratch: &'a dyn Scratch,
    held_bytes: usize,
}

impl Scratch for LessMemory<'_> {
    fn memory_bytes(&self) -> usize {
        let memory = self.scratch.memory_bytes();
        // Small shards are mostly headers, and an operator can do nothing without memory.
        memory.saturating_sub(self.held_bytes).max(memory / 2)
    }

    fn keep(&self, buffer: Bytes, lengths: &[usize]) -> Result<Vec<Loader>> {
        self.scratch.keep(buffer, lengths)
    }
}
