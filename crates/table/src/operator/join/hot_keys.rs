//! The keys that have a large share of a join's indexed side, when that is larger than memory.
//!
//! No bucket could divide such a key, and to copy its rows into one, and the result into runs, would
//! take room for them three times over. So they stay where they are, and are read for each partner.

use arrow_array::{RecordBatch, UInt32Array};
use arrow_buffer::bit_util;
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;

use super::index::{Index, Keyed};
use super::probe::Joiner;
use crate::cut::output_rows;
use crate::limits::{HOT_KEY_ONE_IN, HOT_KEY_SAMPLE};
use crate::scratch::{Block, stream, whole};
use crate::{Result, Sink};

impl Joiner<'_> {
    /// An index of the hot keys of a side's blocks, if there are any. A sample proposes them, and a count
    /// of all rows decides.
    pub(super) fn hot_keys(&self, side: usize, blocks: &[Block]) -> Result<Option<Index>> {
        let schema = self.operands.schema(side)?;
        let sample = self.sample_keys(side, blocks)?;
        // With a margin, since a key that the sample misses is not counted.
        let least = sample.batch.num_rows().div_ceil(2 * HOT_KEY_ONE_IN as usize);
        let Some(candidates) = self.index_of(&sample, sample.common_rows(least))? else {
            return Ok(None);
        };
        let mut counts = vec![0; candidates.rows.batch.num_rows()];
        let mut all_rows = 0;
        stream(schema, blocks.to_vec(), &mut |batch| {
            let rows = self.keyed(side, batch.clone())?;
            for key in (0..batch.num_rows()).flat_map(|row| candidates.matches(&rows, row)) {
                counts[key as usize] += 1;
            }
            all_rows += batch.num_rows() as u64;
            Ok(())
        })?;
        let hot = (0..).zip(counts).filter(|(_, count)| count * HOT_KEY_ONE_IN >= all_rows);
        self.index_of(&candidates.rows, hot.map(|(key, _)| key).collect())
    }

    fn sample_keys(&self, side: usize, blocks: &[Block]) -> Result<Keyed> {
        let schema = self.operands.schema(side)?;
        let key_columns = self.operands.side(side)?.key_columns;
        let mut samples = Vec::new();
        // By rows, since a hot key's blocks are the large ones.
        let all_rows: u64 = blocks.iter().map(|block| u64::from(block.rows)).sum();
        let stride = all_rows.div_ceil(HOT_KEY_SAMPLE as u64).max(1);
        let mut passed = 0;
        for block in blocks {
            let before = passed / stride;
            passed += u64::from(block.rows);
            let wanted = (passed / stride - before) as usize * HOT_KEY_SAMPLE;
            if wanted > 0 {
                let keys = whole(schema, vec![block.clone()])?.project(key_columns)?;
                let rows = (0..wanted).map(|place| (place * keys.num_rows() / wanted) as u32);
                samples.push(take_record_batch(&keys, &UInt32Array::from_iter_values(rows))?);
            }
        }
        self.keyed_alone(concat_batches(&schema.project(key_columns)?.into(), &samples)?)
    }

    /// For a batch that has the key columns and no other.
    fn keyed_alone(&self, keys: RecordBatch) -> Result<Keyed> {
        let columns = Vec::from_iter(0..keys.num_columns());
        Keyed::new(keys, &columns, self.operands.keys)
    }

    fn index_of(&self, keys: &Keyed, rows: Vec<u32>) -> Result<Option<Index>> {
        if rows.is_empty() {
            return Ok(None);
        }
        let chosen = take_record_batch(&keys.batch, &UInt32Array::from(rows))?;
        Ok(Some(Index::new(self.keyed_alone(chosen)?)))
    }

    /// Joins one `row` of `side` with all the other side's blocks, and marks its partners as `matched`.
    /// With no `sink`, it only marks them.
    pub(super) fn join_by_reading_all(
        &self,
        side: usize,
        row: RecordBatch,
        others: &[Block],
        matched: &mut [u8],
        mut sink: Option<Sink<'_>>,
    ) -> Result<()> {
        let own = Index::new(self.keyed(side, row)?);
        let mut first = 0;
        stream(self.operands.schema(1 - side)?, others.to_vec(), &mut |batch| {
            let rows = self.keyed(1 - side, batch.clone())?;
            let is_partner = |row: &u32| own.matches(&rows, *row as usize).next().is_some();
            let partners = Vec::from_iter((0..batch.num_rows() as u32).filter(is_partner));
            for partner in &partners {
                bit_util::set_bit(matched, first + *partner as usize);
            }
            first += batch.num_rows();
            let Some(sink) = &mut sink else { return Ok(()) };
            for chunk in partners.chunks(output_rows(own.rows.row_bytes + rows.row_bytes)) {
                let mut sides = [&own.rows, &rows];
                let mut pairs = [vec![0; chunk.len()], chunk.to_vec()];
                sides.swap(0, side);
                pairs.swap(0, side);
                sink(&self.columns.rows(sides, &pairs, side)?)?;
            }
            Ok(())
        })
    }
}
