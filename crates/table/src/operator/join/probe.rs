//! Joins a stream of one side's rows with the other side, which is indexed.
//!
//! The result goes by the streamed side's position, then by the indexed side's.

use std::cell::Cell;

use arrow_array::RecordBatch;

use super::columns::JoinColumns;
use super::index::{Index, Keyed, NO_ROW};
use super::options::How;
use crate::cut::output_rows;
use crate::limits::GATHER_BYTES;
use crate::operator::operands::Operands;
use crate::scratch::{Block, Scratch, stream, whole, working_bytes};
use crate::{Counts, Result, Sink};

/// Writes a side's rows to a sink, in order.
pub type Stream<'a> = Box<dyn FnOnce(Sink<'_>) -> Result<()> + 'a>;

/// What a join has found out.
pub struct Joined {
    /// Of the streamed side.
    pub counts: Counts,
    /// A bit for each indexed row that has a partner.
    pub matched: Vec<u8>,
}

/// The side that is not streamed.
pub enum Indexed {
    Memory(Box<Index>),
    /// It does not fit.
    Blocks(Vec<Block>),
}

/// Does one job's joins, whether its sides come from an exchange or one of them is broadcast.
pub struct Joiner<'a> {
    pub operands: Operands<'a>,
    pub columns: &'a JoinColumns,
}

impl Joiner<'_> {
    pub(super) fn keyed(&self, side: usize, batch: RecordBatch) -> Result<Keyed> {
        Keyed::new(batch, self.operands.side(side)?.key_columns, self.operands.keys)
    }

    /// Indexes a side, if that takes no more than `memory`.
    pub fn index(&self, side: usize, blocks: Vec<Block>, memory: usize) -> Result<Indexed> {
        let schema = self.operands.schema(side)?;
        if working_bytes(schema, &blocks) > crate::scratch::chunk_bytes(schema, memory) {
            return Ok(Indexed::Blocks(blocks));
        }
        Ok(Indexed::Memory(Box::new(Index::new(self.keyed(side, whole(schema, blocks)?)?))))
    }

    /// Joins the rows of `side` with the other side's.
    pub fn join(
        &self,
        side: usize,
        streamed: Stream<'_>,
        other: &Indexed,
        scratch: &dyn Scratch,
        sink: Sink<'_>,
    ) -> Result<Joined> {
        let index = match other {
            Indexed::Memory(index) => index,
            Indexed::Blocks(blocks) => {
                return self.join_in_buckets(side, streamed, blocks, scratch, sink);
            }
        };
        let mut counts = Counts::default();
        let mut matched = vec![0; index.rows.batch.num_rows().div_ceil(8)];
        streamed(&mut |batch| {
            let rows = self.keyed(side, batch.clone())?;
            counts.rows[side] += batch.num_rows() as u64;
            counts.null_keys[side] += rows.null_keys();
            let mut emit = |batch: RecordBatch, _: &[u32]| sink(&batch);
            counts.unmatched[side] += self.probe_batch(
                side,
                &rows,
                index,
                &mut matched,
                |_, alone| Some(alone),
                &mut emit,
            )?;
            Ok(())
        })?;
        Ok(Joined { counts, matched })
    }

    /// Joins one batch, and gives its unmatched rows' number. `is_unmatched` hears of each row whether
    /// the index lacks a partner, and gives `None` while another index may have one. `emit` gets the result's rows with the streamed row of each.
    pub(super) fn probe_batch(
        &self,
        side: usize,
        rows: &Keyed,
        index: &Index,
        matched: &mut [u8],
        is_unmatched: impl FnMut(usize, bool) -> Option<bool>,
        emit: &mut dyn FnMut(RecordBatch, &[u32]) -> Result<()>,
    ) -> Result<u64> {
        let matched = Cell::from_mut(matched).as_slice_of_cells();
        let note = |partner: &u32| {
            matched[*partner as usize / 8].update(|byte| byte | 1 << (partner % 8));
        };
        if self.columns.how.only_filters() {
            // A key's rows are noted once, however often the other side has it.
            let is_new =
                |partner: &u32| matched[*partner as usize / 8].get() >> (partner % 8) & 1 == 0;
            let first_partner = |row| {
                index.matches(rows, row).take_while(is_new).for_each(|partner| note(&partner));
                index.matches(rows, row).take(1)
            };
            return self.pair_up(side, [rows, &index.rows], first_partner, is_unmatched, emit);
        }
        let partners_of = |row| index.matches(rows, row).inspect(note);
        self.pair_up(side, [rows, &index.rows], partners_of, is_unmatched, emit)
    }

    /// The same for any `others`, among which `partners_of` finds each row's partners.
    pub(super) fn pair_up<Partners: Iterator<Item = u32>>(
        &self,
        side: usize,
        [rows, others]: [&Keyed; 2],
        partners_of: impl Fn(usize) -> Partners,
        mut is_unmatched: impl FnMut(usize, bool) -> Option<bool>,
        emit: &mut dyn FnMut(RecordBatch, &[u32]) -> Result<()>,
    ) -> Result<u64> {
        let sides = if side == 0 { [rows, others] } else { [others, rows] };
        let most = output_rows(rows.row_bytes + others.row_bytes);
        let has_long_values = rows.has_long_values() || others.has_long_values();
        let keeps = self.columns.keeps(side);
        let mut flush = |pairs: &mut [Vec<u32>; 2]| {
            emit(self.columns.rows(sides, pairs, side)?, &pairs[side])?;
            pairs.iter_mut().for_each(Vec::clear);
            Ok(())
        };
        let mut pairs = [Vec::new(), Vec::new()];
        let mut long_bytes = 0;
        let mut unmatched = 0;
        for row in 0..rows.batch.num_rows() {
            let mut partners = partners_of(row);
            let first = partners.next();
            let alone = is_unmatched(row, first.is_none());
            unmatched += u64::from(alone == Some(true));
            let mut next = match self.columns.how {
                How::Semi => (alone == Some(false)).then_some(NO_ROW),
                How::Anti => (alone == Some(true)).then_some(NO_ROW),
                _ => first.or((alone == Some(true) && keeps).then_some(NO_ROW)),
            };
            while let Some(partner) = next {
                next = partners.next();
                pairs[side].push(row as u32);
                pairs[1 - side].push(partner);
                // One long value with many partners would make a batch far larger than the average says.
                if has_long_values {
                    long_bytes += rows.long_bytes(row) + others.long_bytes(partner as usize);
                }
                if pairs[0].len() == most || long_bytes >= GATHER_BYTES {
                    long_bytes = 0;
                    flush(&mut pairs)?;
                }
            }
        }
        if pairs[0].is_empty() { Ok(unmatched) } else { flush(&mut pairs).map(|()| unmatched) }
    }

    /// Counts the indexed side's rows, and writes those with no partner if the merge keeps them.
    pub fn finish_indexed(
        &self,
        side: usize,
        indexed: &Indexed,
        matched: &[u8],
        sink: Sink<'_>,
    ) -> Result<Counts> {
        let mut counts = Counts::default();
        let none =
            self.keyed(1 - side, RecordBatch::new_empty(self.operands.schema(1 - side)?.clone()))?;
        let mut visit = |rows: &Keyed| {
            let first = counts.rows[side] as usize;
            let is_alone = |row: &u32| {
                let place = first + *row as usize;
                matched.get(place / 8).is_none_or(|byte| byte >> (place % 8) & 1 == 0)
            };
            let alone = Vec::from_iter((0..rows.batch.num_rows() as u32).filter(is_alone));
            counts.rows[side] += rows.batch.num_rows() as u64;
            counts.null_keys[side] += rows.null_keys();
            counts.unmatched[side] += alone.len() as u64;
            for chunk in
                alone.chunks(output_rows(rows.row_bytes)).filter(|_| self.columns.keeps(side))
            {
                let (mut sides, mut pairs) =
                    ([&none, rows], [vec![NO_ROW; chunk.len()], chunk.to_vec()]);
                sides.swap(side, 1);
                pairs.swap(side, 1);
                sink(&self.columns.rows(sides, &pairs, side)?)?;
            }
            Ok(())
        };
        match indexed {
            Indexed::Memory(index) => visit(&index.rows)?,
            Indexed::Blocks(blocks) => {
                stream(self.operands.schema(side)?, blocks.clone(), &mut |batch| {
                    visit(&self.keyed(side, batch.clone())?)
                })?
            }
        }
        Ok(counts)
    }
}
