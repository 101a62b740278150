//! Finds the first row of each key. Here nulls equal each other.
//!
//! Senders drop the duplicates within a batch. Each row then has a *weight*, the number of input rows
//! that it stands for, so that every one of those is still accounted for.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, UInt64Type};
use arrow_array::{BooleanArray, Int32Array, LargeBinaryArray, RecordBatch, UInt64Array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;
use serde::{Deserialize, Serialize};

use super::runs::Runs;
use crate::cut::output_rows;
use crate::key_set::KeySet;
use crate::keys::KeyColumns;
use crate::limits::{DUPLICATE_TRIAL_ROWS, DUPLICATES_ONE_IN};
use crate::scratch::{Block, Scratch, stream};
use crate::{Result, coded};

/// While a set of keys grows, it takes this many times its size.
pub const GROWTH: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct Distinct {
    pub keys: KeyColumns,
    /// Where the weights are among the columns.
    pub weights: usize,
}

impl Distinct {
    /// Drops the duplicates within a batch whose weights are all 1, if its start has enough of them.
    pub fn thin_out(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let trial = batch.slice(0, batch.num_rows().min(DUPLICATE_TRIAL_ROWS));
        let duplicates = trial.num_rows() - self.weigh(&trial)?.1.len();
        if duplicates * DUPLICATES_ONE_IN < trial.num_rows() {
            return Ok(batch);
        }
        let (is_first, weights) = self.weigh(&batch)?;
        let (schema, mut columns, rows) = filter_record_batch(&batch, &is_first)?.into_parts();
        columns[self.weights] = Arc::new(Int32Array::from(weights));
        Ok(coded::batch(&schema, columns, rows)?)
    }

    /// Which rows are the first of their keys, and how many rows each of those keys has.
    fn weigh(&self, batch: &RecordBatch) -> Result<(BooleanArray, Vec<i32>)> {
        let keys = self.keys.encode(batch)?;
        let mut seen = KeySet::default();
        let mut weights = Vec::new();
        let is_first = BooleanBuffer::collect_bool(batch.num_rows(), |row| {
            let number = seen.add(keys.row(row).data());
            let is_new = number == weights.len();
            weights.resize(seen.len(), 0);
            weights[number] += 1;
            is_new
        });
        Ok((is_first.into(), weights))
    }

    /// Which of a partition's rows are the first of their keys, and the input rows that all stand for.
    ///
    /// When the keys outgrow the memory, they are put aside as a sorted run, and the search starts
    /// afresh. Merging those runs then shows which keys were not new after all.
    pub fn first_rows(
        &self,
        schema: &SchemaRef,
        blocks: Vec<Block>,
        scratch: &dyn Scratch,
    ) -> Result<(BooleanBuffer, u64)> {
        let mut is_first = BooleanBufferBuilder::new(0);
        let mut input_rows = 0;
        let mut seen = Seen::default();
        let mut runs = None;
        stream(schema, blocks, &mut |batch| {
            let weights = batch.column(self.weights).as_primitive::<Int32Type>().values();
            input_rows +=
                weights.iter().map(|weight| u64::from(weight.unsigned_abs())).sum::<u64>();
            for key in &self.keys.encode(batch)? {
                is_first.append(seen.add(key.data(), is_first.len() as u64));
            }
            if seen.memory_bytes() > scratch.memory_bytes() / GROWTH {
                let runs = runs.get_or_insert_with(|| Runs::new(run_schema(), scratch));
                std::mem::take(&mut seen).put_aside(runs)?;
            }
            Ok(())
        })?;
        if let Some(mut runs) = runs {
            seen.put_aside(&mut runs)?;
            unmark_repeats(runs, &mut is_first)?;
        }
        Ok((is_first.finish(), input_rows))
    }
}

/// Keys, each with the place of its first row in the partition.
#[derive(Default)]
struct Seen {
    keys: KeySet,
    places: Vec<u64>,
}

fn run_schema() -> SchemaRef {
    let fields = [DataType::LargeBinary, DataType::UInt64].map(|of| Field::new("", of, false));
    Arc::new(Schema::new(fields.to_vec()))
}

impl Seen {
    /// Says whether the key is new.
    fn add(&mut self, key: &[u8], place: u64) -> bool {
        let is_new = self.keys.add(key) == self.places.len();
        self.places.extend(is_new.then_some(place));
        is_new
    }

    fn memory_bytes(&self) -> usize {
        self.keys.memory_bytes() + 8 * self.places.capacity()
    }

    fn put_aside(self, runs: &mut Runs<'_>) -> Result<()> {
        let mut order = Vec::from_iter(0..self.keys.len());
        order.sort_unstable_by_key(|number| self.keys.key(*number));
        runs.add(|sink| {
            for numbers in order.chunks(output_rows(self.memory_bytes() / order.len().max(1))) {
                let keys = LargeBinaryArray::from_iter_values(
                    numbers.iter().map(|number| self.keys.key(*number)),
                );
                let places = UInt64Array::from_iter_values(
                    numbers.iter().map(|number| self.places[*number]),
                );
                sink(&RecordBatch::try_new(run_schema(), vec![Arc::new(keys), Arc::new(places)])?)?;
            }
            Ok(())
        })
    }
}

/// The merge is stable, so a key's first place comes before its others.
fn unmark_repeats(runs: Runs<'_>, is_first: &mut BooleanBufferBuilder) -> Result<()> {
    let converter = RowConverter::new(vec![SortField::new(DataType::LargeBinary)])?;
    // No encoded key is empty.
    let mut previous = Vec::new();
    runs.merge(&|batch| Ok(converter.convert_columns(&batch.columns()[..1])?), &mut |batch| {
        let keys = batch.column(0).as_binary::<i64>();
        for (row, place) in batch.column(1).as_primitive::<UInt64Type>().values().iter().enumerate()
        {
            if keys.value(row) == previous {
                is_first.set_bit(*place as usize, false);
            } else {
                keys.value(row).clone_into(&mut previous);
            }
        }
        Ok(())
    })
}
