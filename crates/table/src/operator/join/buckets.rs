//! A join whose indexed side is larger than memory.
//!
//! Both sides are numbered, and spread over buckets by key. Each bucket is joined on its own, in
//! chunks if one key is too common to fit. The results are runs, which merge back into order. The
//! rows of [hot keys](super::hot_keys) take no part in that, and are joined as their turn comes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{RecordBatch, UInt64Array};
use arrow_buffer::bit_util;
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::index::Index;
use super::options::How;
use super::probe::{Joined, Joiner, Stream};
use crate::cut::row_bytes;
use crate::limits::MAX_BUCKETS;
use crate::operator::runs::Runs;
use crate::scratch::{
    Block, Scratch, chunks, keep_parcel, stream, whole, working_bytes, working_bytes_of,
};
use crate::shard::scatter_in_steps;
use crate::{Counts, Result, Sink, coded};

/// The schema with a last column for each row's position.
fn numbered(schema: &SchemaRef) -> SchemaRef {
    let position = Arc::new(Field::new("", DataType::UInt64, false));
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().cloned().chain([position]))))
}

fn with_positions(
    schema: &SchemaRef,
    batch: &RecordBatch,
    positions: Vec<u64>,
) -> Result<RecordBatch> {
    let columns =
        batch.columns().iter().cloned().chain([Arc::new(UInt64Array::from(positions)) as _]);
    Ok(coded::batch(schema, columns.collect(), batch.num_rows())?)
}

fn positions(batch: &RecordBatch) -> &[u64] {
    batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values()
}

/// About what it takes to index blocks whose coded columns are expanded, as they may be in buckets.
fn expanded_working_bytes(schema: &SchemaRef, blocks: &[Block]) -> Result<usize> {
    let largest = Vec::from_iter(blocks.iter().max_by_key(|block| block.rows).cloned());
    let rows = blocks.iter().map(|block| block.rows as usize).sum();
    let bytes = row_bytes(&whole(schema, largest)?).saturating_mul(rows);
    Ok(working_bytes(schema, blocks).max(working_bytes_of(schema, bytes, rows)))
}

/// One side, spread out.
struct Buckets {
    schema: SchemaRef,
    /// The last has the rows with a null key.
    blocks: Vec<Vec<Block>>,
    /// The rows with a hot key.
    hot: Vec<Block>,
    rows: u64,
    null_keys: u64,
}

/// The streamed rows with a hot key, one at a time.
struct HotRows {
    schema: SchemaRef,
    blocks: std::vec::IntoIter<Block>,
    /// What is left of the present block.
    batch: RecordBatch,
}

impl HotRows {
    /// Takes the next row, if it comes before this position, and gives it with its own.
    fn next_before(&mut self, end: u64) -> Result<Option<(u64, RecordBatch)>> {
        if self.batch.num_rows() == 0
            && let Some(block) = self.blocks.next()
        {
            self.batch = whole(&self.schema, vec![block])?;
        }
        let Some(&position) = positions(&self.batch).first().filter(|first| **first < end) else {
            return Ok(None);
        };
        let row = self.batch.slice(0, 1);
        self.batch = self.batch.slice(1, self.batch.num_rows() - 1);
        Ok(Some((position, row)))
    }
}

impl Joiner<'_> {
    /// Unless a side `is_streamed`, its rows with a null or a hot key are left out.
    fn spread(
        &self,
        side: usize,
        rows: Stream<'_>,
        is_streamed: bool,
        count: usize,
        hot_keys: Option<&Index>,
        scratch: &dyn Scratch,
    ) -> Result<Buckets> {
        let (schema, blocks) = (numbered(self.operands.schema(side)?), vec![Vec::new(); count + 1]);
        let mut buckets = Buckets { schema, blocks, hot: Vec::new(), rows: 0, null_keys: 0 };
        let hot_bucket = count + 1;
        // The buckets of the second group are dropped.
        let groups = Vec::from_iter(
            (0..=hot_bucket).map(|bucket| u32::from(!is_streamed && bucket >= count)),
        );
        rows(&mut |batch| {
            let (keyed, first) = (self.keyed(side, batch.clone())?, buckets.rows);
            buckets.rows += batch.num_rows() as u64;
            buckets.null_keys += keyed.null_keys();
            let batch = with_positions(&buckets.schema, batch, (first..buckets.rows).collect())?;
            let mut targets = keyed.buckets(count as u32);
            for (row, target) in targets.iter_mut().enumerate() {
                if hot_keys.is_some_and(|hot| hot.matches(&keyed, row).next().is_some()) {
                    *target = hot_bucket as u32;
                }
            }
            for parcel in scatter_in_steps(&batch, &targets, &groups) {
                let parcel = parcel?;
                if parcel.group != 0 {
                    continue;
                }
                for (bucket, block) in keep_parcel(scratch, parcel)? {
                    buckets.blocks.get_mut(bucket).unwrap_or(&mut buckets.hot).push(block);
                }
            }
            Ok(())
        })?;
        Ok(buckets)
    }

    pub(super) fn join_in_buckets(
        &self,
        side: usize,
        streamed: Stream<'_>,
        indexed_blocks: &[Block],
        scratch: &dyn Scratch,
        sink: Sink<'_>,
    ) -> Result<Joined> {
        let other = 1 - side;
        let schema = self.operands.schema(other)?;
        let memory = crate::scratch::chunk_bytes(schema, scratch.memory_bytes());
        let count = (expanded_working_bytes(schema, indexed_blocks)? / 2 * 3)
            .div_ceil(memory)
            .clamp(1, MAX_BUCKETS);
        let hot_keys = self.hot_keys(other, indexed_blocks)?;
        let read_indexed = Box::new(|sink: Sink<'_>| stream(schema, indexed_blocks.to_vec(), sink));
        let indexed = self.spread(other, read_indexed, false, count, hot_keys.as_ref(), scratch)?;
        let streamed = self.spread(side, streamed, true, count, hot_keys.as_ref(), scratch)?;

        let mut counts = Counts::default();
        (counts.rows[side], counts.null_keys[side]) = (streamed.rows, streamed.null_keys);
        let [mut matched, mut found] =
            [indexed.rows, streamed.rows].map(|rows| vec![0u8; rows.div_ceil(8) as usize]);
        let result = numbered(self.columns.schema.plain());
        let mut runs = Runs::new(result.clone(), scratch);
        for (built, probing) in indexed.blocks.into_iter().zip(streamed.blocks) {
            let mut chunks = chunks(&indexed.schema, built, memory).into_iter().peekable();
            while let Some(chunk) = chunks.next().filter(|_| !probing.is_empty()) {
                let index = Index::new(self.keyed(other, whole(&indexed.schema, chunk)?)?);
                let mut hits = vec![0; index.rows.batch.num_rows().div_ceil(8)];
                let is_last = chunks.peek().is_none();
                runs.add(|sink| {
                    stream(&streamed.schema, probing.clone(), &mut |batch| {
                        let (rows, places) = (self.keyed(side, batch.clone())?, positions(batch));
                        let is_unmatched = |row: usize, alone: bool| {
                            if !alone {
                                bit_util::set_bit(&mut found, places[row] as usize);
                            }
                            is_last.then(|| !bit_util::get_bit(&found, places[row] as usize))
                        };
                        let mut emit = |batch: RecordBatch, from: &[u32]| {
                            let from = from.iter().map(|row| places[*row as usize]).collect();
                            sink(&with_positions(&result, &batch, from)?)
                        };
                        counts.unmatched[side] += self.probe_batch(
                            side,
                            &rows,
                            &index,
                            &mut hits,
                            is_unmatched,
                            &mut emit,
                        )?;
                        Ok(())
                    })
                })?;
                for (row, place) in positions(&index.rows.batch).iter().enumerate() {
                    if bit_util::get_bit(&hits, row) {
                        bit_util::set_bit(&mut matched, *place as usize);
                    }
                }
            }
        }
        let converter = RowConverter::new(vec![SortField::new(DataType::UInt64)])?;
        let last = result.fields().len() - 1;
        let columns = Vec::from_iter(0..last);
        let batch = RecordBatch::new_empty(streamed.schema.clone());
        let mut hot = HotRows { schema: streamed.schema, blocks: streamed.hot.into_iter(), batch };
        let mut keys_met = HashSet::new();
        // Gives some joined rows, with the hot ones that come before the position `end` among them.
        let mut give = |mut joined: RecordBatch, end: u64| {
            while let Some((position, row)) = hot.next_before(end)? {
                let before = positions(&joined).partition_point(|other| *other < position);
                sink(&joined.slice(0, before).project(&columns)?)?;
                joined = joined.slice(before, joined.num_rows() - before);
                match hot_keys.as_ref().filter(|_| self.columns.how.only_filters()) {
                    Some(hot_keys) => {
                        let row = self.keyed(side, row)?;
                        // The partners need to be marked only once.
                        if keys_met.insert(hot_keys.matches(&row, 0).next()) {
                            self.join_by_reading_all(
                                side,
                                row.batch.clone(),
                                indexed_blocks,
                                &mut matched,
                                None,
                            )?;
                        }
                        if self.columns.how == How::Semi {
                            sink(&self.columns.rows([&row, &row], &[vec![0], vec![0]], side)?)?;
                        }
                    }
                    None => self.join_by_reading_all(
                        side,
                        row,
                        indexed_blocks,
                        &mut matched,
                        Some(sink),
                    )?,
                }
            }
            sink(&joined.project(&columns)?)
        };
        runs.merge(
            &|batch| Ok(converter.convert_columns(&batch.columns()[last..])?),
            &mut |batch| give(batch.clone(), positions(batch).last().copied().unwrap_or(0)),
        )?;
        give(RecordBatch::new_empty(result), u64::MAX)?;
        Ok(Joined { counts, matched })
    }
}
