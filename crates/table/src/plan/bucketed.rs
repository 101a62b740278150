//! A merge of two inputs that are already bucketed by its keys, which needs no exchange.
//!
//! Each part's task reads the files that can hold its rows, and keeps the rows whose hash is its own.
//! No row is kept twice, and one that lies in the wrong file is kept by nobody. So if the parts count
//! all rows, they are those that an exchange would give.

use std::sync::Arc;

use arrow_schema::DataType;

use super::TablePlan;
use super::stage::Stage;
use crate::input::Buckets;
use crate::limits::{MAX_BUCKET_READS, MAX_PARTITIONS};
use crate::partitioner::Partitioner;
use crate::scratch::{Block, Scratch, keep_parcel};
use crate::{Counts, Piece, Result, Route, Sink, Workspace, scatter};

/// Whether values keep their hash when they are cast from one plain type to the other.
fn hashes_alike(from: &DataType, to: &DataType) -> bool {
    from == to
        || from.is_integer() && to.is_integer()
        || from.is_floating() && to.is_floating()
        || matches!((from, to), (DataType::Timestamp(..), DataType::Timestamp(..)))
}

fn one_divides_the_other(a: u32, b: u32) -> bool {
    a.max(b).is_multiple_of(a.min(b))
}

impl Stage {
    /// A side's buckets, if they are by the stage's keys.
    fn buckets(&self, side: usize) -> Option<&Buckets> {
        let side = self.side(side).ok()?;
        let source = side.source.files().ok()?;
        let buckets = source.buckets()?;
        let own = side.key_columns.iter().map(|column| source.schema.plain().field(*column));
        let mut types = own.clone().zip(self.keys.plain_types());
        let is_by_keys = own.map(|field| field.name()).eq(&buckets.keys)
            && types.all(|(field, common)| hashes_alike(field.data_type(), common));
        is_by_keys.then_some(buckets)
    }

    /// Leaves out the exchange, if the sides of so many `bytes` are bucketed alike, and need not be read
    /// too often. Unless the partitions were asked for, they may become as many as a side's buckets.
    pub(super) fn skip_exchange_if_bucketed(&mut self, bytes: [u64; 2], were_asked_for: bool) {
        let (Some(left), Some(right)) = (self.buckets(0), self.buckets(1)) else { return };
        let counts = [left.count, right.count];
        let suits = |partitions: &u32| {
            let reads = counts.map(|count| f64::from(partitions.div_ceil(count)));
            let [left, right] = bytes.map(|bytes| bytes as f64);
            one_divides_the_other(counts[0], counts[1])
                && counts.iter().all(|count| one_divides_the_other(*count, *partitions))
                && reads[0] * left + reads[1] * right <= MAX_BUCKET_READS * (left + right)
        };
        // Far fewer parts than usual would leave workers idle.
        let usual = self.partitions / 4..=MAX_PARTITIONS;
        let others = [counts[0].max(counts[1]), counts[0].min(counts[1])];
        let others = others.into_iter().filter(|count| !were_asked_for && usual.contains(count));
        if let Some(partitions) = std::iter::once(self.partitions).chain(others).find(suits) {
            self.partitioner = Partitioner::Bucketed;
            self.set_partitions(partitions);
        }
    }
}

impl TablePlan {
    /// Whether it is a merge that has no exchange, because its inputs say that they are bucketed.
    #[doc(hidden)]
    pub fn is_bucketed(&self) -> bool {
        matches!(self.stage.partitioner, Partitioner::Bucketed)
    }

    /// Gives such a merge an exchange after all.
    #[doc(hidden)]
    pub fn ignore_buckets(&mut self) {
        self.stage.partitioner = Partitioner::Hash;
    }

    /// For each of its parts, those of each side's `pieces` that may hold its rows.
    #[doc(hidden)]
    pub fn pieces_of_parts(&self, pieces: &[Piece]) -> Vec<[Vec<Piece>; 2]> {
        let mut parts = vec![[Vec::new(), Vec::new()]; self.partitions() as usize];
        let buckets = [0, 1].map(|side| self.stage.buckets(side));
        for (number, piece) in (0..).zip(pieces) {
            let side = self.side_of(number);
            let Some(buckets) = buckets[side] else { continue };
            let fewer = buckets.count.min(self.partitions()) as usize;
            let first = buckets.of_file[piece.file] as usize % fewer;
            for part in parts.iter_mut().skip(first).step_by(fewer) {
                part[side].push(piece.clone());
            }
        }
        parts
    }

    /// Joins the rows of those pieces that belong to `part`.
    #[doc(hidden)]
    pub fn join_buckets(
        &self,
        workspace: Arc<dyn Workspace>,
        part: u32,
        pieces: &[Vec<Piece>; 2],
        scratch: &dyn Scratch,
        sink: Sink<'_>,
    ) -> Result<Counts> {
        let operands = self.stage.operands();
        let mut sides: [Vec<Block>; 2] = Default::default();
        for (side, blocks) in sides.iter_mut().enumerate() {
            let mut keep_own_rows = |batch: &_| {
                let keys = Route::Keys(operands.key_values(side, batch)?);
                let mut groups = keys.into_partitions(batch.num_rows(), self.partitions())?;
                groups.iter_mut().for_each(|group| *group = u32::from(*group != part));
                for own in scatter(batch, groups, &[0, 1])?.into_iter().filter(|own| own.group == 0)
                {
                    blocks.extend(keep_parcel(scratch, own)?.into_iter().map(|(_, block)| block));
                }
                Ok(())
            };
            for piece in &pieces[side] {
                self.read_into(workspace.clone(), side, piece, &mut keep_own_rows)?;
            }
        }
        self.assemble(sides, scratch, sink)
    }
}
