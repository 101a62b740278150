//! A join whose left side is the smaller one, and so is the one that is indexed.
//!
//! The result still goes by the left side's order. So the right side's rows that have a partner are
//! held, each listed under its key's first left row. The others are only counted.

use arrow_array::BooleanArray;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_select::filter::filter_record_batch;

use super::index::{Index, NO_ROW, chain};
use super::probe::{Indexed, Joiner};
use crate::cut::{batch_bytes, join_slices};
use crate::scratch::{Block, chunk_bytes, chunks, whole, working_bytes, working_bytes_of};
use crate::{Counts, Result, Sink, coded};

impl Joiner<'_> {
    /// Gives `None`, and no rows, if the left side and its partners do not fit in `memory`.
    pub(super) fn join_by_left_index(
        &self,
        [left, right]: &[Vec<Block>; 2],
        memory: usize,
        sink: Sink<'_>,
    ) -> Result<Option<Counts>> {
        let schemas = [self.operands.schema(0)?, self.operands.schema(1)?];
        let memory = chunk_bytes(schemas[1], chunk_bytes(schemas[0], memory));
        let left_bytes = working_bytes(schemas[0], left);
        if left_bytes > memory / 2 {
            return Ok(None);
        }
        let index = Index::new(self.keyed(0, whole(schemas[0], left.clone())?)?);
        let free = memory - left_bytes;
        // The right side is read in steps, and its partners have the room that those leave.
        let (step, mut room) = match working_bytes(schemas[1], right) <= free {
            true => (free, usize::MAX),
            false => (free / 4, free - free / 4),
        };

        let mut counts = Counts::default();
        let mut matched = BooleanBufferBuilder::new(0);
        let mut held = Vec::new();
        // For each held row, its first partner.
        let mut leaders = Vec::new();
        for chunk in chunks(schemas[1], right.clone(), step) {
            let rows = self.keyed(1, whole(schemas[1], chunk)?)?;
            let has_partner =
                BooleanArray::from(BooleanBuffer::collect_bool(rows.batch.num_rows(), |row| {
                    let leader = index.matches(&rows, row).next();
                    leaders.extend(leader);
                    leader.is_some()
                }));
            counts.rows[1] += has_partner.len() as u64;
            counts.unmatched[1] += has_partner.false_count() as u64;
            counts.null_keys[1] += rows.null_keys();
            matched.append_buffer(has_partner.values());
            let kept = filter_record_batch(&rows.batch, &has_partner)?;
            let bytes = working_bytes_of(schemas[1], batch_bytes(&kept), kept.num_rows());
            let Some(rest) = room.checked_sub(bytes) else { return Ok(None) };
            room = rest;
            held.push(if step == free { kept } else { coded::without_large_dictionaries(kept)? });
        }
        let partners = self.keyed(1, join_slices(&held)?)?;
        drop(held);

        let mut first = vec![NO_ROW; index.rows.batch.num_rows()];
        let mut next = leaders;
        // Backwards, so that each key's rows are chained in their own order.
        for (row, leader) in next.iter_mut().enumerate().rev() {
            *leader = std::mem::replace(&mut first[*leader as usize], row as u32);
        }
        let partners_of = |row| {
            let leader = index.matches(&index.rows, row).next();
            chain(leader.map_or(NO_ROW, |leader| first[leader as usize]), &next)
        };
        counts.rows[0] = first.len() as u64;
        counts.null_keys[0] = index.rows.null_keys();
        counts.unmatched[0] = self.pair_up(
            0,
            [&index.rows, &partners],
            partners_of,
            |_, alone| Some(alone),
            &mut |batch, _| sink(&batch),
        )?;
        if self.columns.keeps(1) && counts.unmatched[1] > 0 {
            self.finish_indexed(1, &Indexed::Blocks(right.clone()), matched.as_slice(), sink)?;
        }
        Ok(Some(counts))
    }
}
