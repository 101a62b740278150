//! What a table job does with its rows: where each goes, and what becomes of a partition.

mod broadcast;
mod buckets;
mod join;
mod keys;
mod merge;
mod probe;
mod query;
mod runs;
mod sort;
mod split;
#[cfg(test)]
mod tests;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use serde::{Deserialize, Serialize};

pub use self::broadcast::Broadcast;
use self::keys::Keys;
use self::merge::MergePlan;
pub use self::merge::{How, MergeOptions};
pub use self::query::{Explanation, Query};
use self::sort::SortPlan;
pub use self::split::{Route, Routed, Splitter};
use crate::limits::{MAX_CHUNK_BYTES, MAX_PARTITIONS, PART_BYTES, STREAM_BYTES, WRITER_BYTES};
use crate::output::{Description, KeyDescription, SortedBy};
use crate::schema::restore;
use crate::scratch::{Block, Scratch, stream, working_bytes};
use crate::{
    Error, ErrorKind, Input, OutputPlan, Piece, Result, Source, Staging, TableSchema, hash,
};

/// Takes the rows of a result, in order.
pub type Sink<'a> = &'a mut dyn FnMut(&RecordBatch) -> Result<()>;

#[derive(Serialize, Deserialize)]
struct Side {
    source: Source,
    /// Where its keys are among its columns.
    keys: Vec<usize>,
    pieces: u32,
}

#[derive(Serialize, Deserialize)]
enum Operation {
    Shuffle,
    Merge(MergePlan),
    Sort(SortPlan),
}

/// What cuts batches into shards, and holds them. The result is the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Engine {
    /// The workers' CPUs and memory.
    #[default]
    Cpu,
    /// Their GPUs, of which each must have one.
    Gpu,
}

/// All that the workers of a shuffle, merge or sort are told.
#[derive(Serialize, Deserialize)]
pub struct TablePlan {
    /// One, or a merge's left and right. Their pieces are numbered in this order.
    sides: Vec<Side>,
    keys: Keys,
    operation: Operation,
    partitions: u32,
    output: Option<OutputPlan>,
    /// What splits the batches.
    pub engine: Engine,
}

/// The rows of each side that a task has seen. A merge also counts those that found no partner.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// All rows.
    pub rows: [u64; 2],
    /// Those with no partner, which include the next.
    pub unmatched: [u64; 2],
    /// Those with a null in a key.
    pub null_keys: [u64; 2],
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        let add = |a: [u64; 2], b: [u64; 2]| [0, 1].map(|side| a[side].saturating_add(b[side]));
        counts.fold(Self::default(), |a, b| Self {
            rows: add(a.rows, b.rows),
            unmatched: add(a.unmatched, b.unmatched),
            null_keys: add(a.null_keys, b.null_keys),
        })
    }
}

/// A plan with the pieces of all its sides, which only the client keeps.
pub struct Planned {
    /// For the workers.
    pub plan: TablePlan,
    /// In order.
    pub pieces: Vec<Piece>,
    /// The rows of each side, as the footers give them.
    pub rows: [u64; 2],
    /// An estimate of each side's decoded size.
    pub bytes: [u64; 2],
}

impl Planned {
    /// A shuffle. Without `partitions`, it takes the least power of two that gives each about
    /// 128 MiB of input or less.
    pub fn shuffle(input: Input, on: &[String], partitions: Option<u32>) -> Result<Self> {
        let columns = input.source.schema.keys(on)?;
        let keys = Keys::of(&input.source.schema, &columns);
        Self::new(vec![(input, columns)], keys, partitions, |_| Operation::Shuffle)
    }

    /// A sort, by columns that are each descending or not.
    pub fn sort(input: Input, by: &[(String, bool)], partitions: Option<u32>) -> Result<Self> {
        let (names, descending): (Vec<_>, Vec<_>) = by.iter().cloned().unzip();
        let (columns, rows) = (input.source.schema.keys(&names)?, input.rows());
        let keys = Keys::of(&input.source.schema, &columns).descending(descending);
        for (key, _) in keys.fields().filter(|(key, _)| key.dict_is_ordered() == Some(true)) {
            tracing::warn!(
                "{:?} is sorted by its values, and not by the order of its categories",
                key.name()
            );
        }
        for column in &columns {
            input.doubt_text_order(*column)?;
        }
        Self::new(vec![(input, columns)], keys, partitions, |partitions| {
            Operation::Sort(SortPlan::new(rows, partitions))
        })
    }

    /// A merge.
    pub fn merge(
        left: Input,
        right: Input,
        options: &MergeOptions,
        partitions: Option<u32>,
    ) -> Result<Self> {
        let (plan, keys, [left_keys, right_keys]) = MergePlan::new([&left, &right], options)?;
        Self::new(vec![(left, left_keys), (right, right_keys)], keys, partitions, |_| {
            Operation::Merge(plan)
        })
    }

    fn new(
        inputs: Vec<(Input, Vec<usize>)>,
        keys: Keys,
        partitions: Option<u32>,
        operation: impl FnOnce(u32) -> Operation,
    ) -> Result<Self> {
        let (mut sides, mut pieces, mut rows, mut bytes) = (Vec::new(), Vec::new(), [0; 2], [0; 2]);
        for (side, (mut input, keys)) in inputs.into_iter().enumerate() {
            (rows[side], bytes[side]) = (input.rows(), input.bytes());
            sides.push(Side { source: input.source, keys, pieces: input.pieces.len() as u32 });
            pieces.append(&mut input.pieces);
        }
        let by_size = bytes[0]
            .saturating_add(bytes[1])
            .div_ceil(PART_BYTES)
            .min(MAX_PARTITIONS.into())
            .next_power_of_two();
        let partitions = partitions.unwrap_or(by_size as u32);
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(
                ErrorKind::Unsupported.says(format!("a job has 1 to {MAX_PARTITIONS} partitions"))
            );
        }
        Ok(Self {
            plan: TablePlan {
                sides,
                keys,
                operation: operation(partitions),
                partitions,
                output: None,
                engine: Engine::Cpu,
            },
            pieces,
            rows,
            bytes,
        })
    }
}

impl TablePlan {
    /// `shuffle`, `merge` or `sort`.
    pub fn kind(&self) -> &'static str {
        match self.operation {
            Operation::Shuffle => "shuffle",
            Operation::Merge(_) => "merge",
            Operation::Sort(_) => "sort",
        }
    }

    /// How many partitions, or parts, there are.
    pub fn partitions(&self) -> u32 {
        self.partitions.clamp(1, MAX_PARTITIONS)
    }

    /// The input files.
    pub fn paths(&self) -> impl Iterator<Item = &std::path::Path> {
        self.sides.iter().flat_map(|side| side.source.paths())
    }

    /// The side that a piece is of: 0, or 1 for a merge's right.
    pub fn side_of(&self, piece: u32) -> usize {
        usize::from(self.sides.len() > 1 && piece >= self.sides[0].pieces)
    }

    /// Whether splits need the result of [`bounds`](Self::bounds).
    pub fn needs_bounds(&self) -> bool {
        matches!(self.operation, Operation::Sort(_)) && self.partitions > 1
    }

    /// The side that a merge sends whole to every worker, in place of an exchange.
    pub fn broadcast_side(&self) -> Option<usize> {
        self.merge().ok()?.broadcast
    }

    /// Has the result written to a folder.
    pub fn write_to(&mut self, staging: &Staging) -> Result<()> {
        let sorted = matches!(self.operation, Operation::Sort(_));
        let keys = self
            .keys
            .fields()
            .map(|(field, descending)| KeyDescription::new(field, sorted.then_some(descending)));
        let hash = (!sorted && self.broadcast_side().is_none()).then_some(hash::NAME);
        let description = Description { kind: self.kind(), keys: keys.collect(), hash };
        let mut sorted_by = Vec::new();
        if sorted {
            for (&column, (_, descending)) in self.side(0)?.keys.iter().zip(self.keys.fields()) {
                sorted_by.push(SortedBy { column, descending });
            }
        }
        self.output = Some(OutputPlan::new(
            staging,
            self.partitions,
            self.result_schema()?.clone(),
            &description,
            sorted_by,
        )?);
        if self.sides.iter().any(|side| side.source.bad_rows().is_some()) {
            staging.save_bad_rows(self.paths(), |out| {
                self.sides.iter().try_for_each(|side| side.source.save_bad_rows(out))
            })?;
        }
        Ok(())
    }

    /// The rows of text that were left out as unreadable. Only the planner's copy knows them.
    #[doc(hidden)]
    pub fn bad_rows(&self) -> u64 {
        self.sides.iter().filter_map(|side| side.source.bad_rows()).sum()
    }

    /// Where the result is written, if anywhere.
    pub fn output(&self) -> Option<&OutputPlan> {
        self.output.as_ref()
    }

    /// Proves that this machine sees the inputs, and the output's folder.
    pub fn check(&self) -> Result<()> {
        self.sides.iter().try_for_each(|side| side.source.check())?;
        self.output.iter().try_for_each(OutputPlan::check)
    }

    /// About the memory that it takes to read and split a piece.
    pub fn reading_bytes(&self, piece: &Piece) -> usize {
        let bytes =
            self.sides.iter().map(|side| side.source.reading_bytes(piece, self.partitions()));
        bytes.max().unwrap_or(0)
    }

    /// The memory that [`assemble`](Self::assemble) and a writer need, and the scratch memory that
    /// would let it work without [`Scratch::keep`].
    pub fn assembling_bytes(&self, sides: &[Vec<Block>; 2]) -> (usize, usize) {
        let bytes =
            |side: usize| self.side(side).map_or(0, |of| working_bytes(of.schema(), &sides[side]));
        let (needed, wanted) = match self.operation {
            Operation::Shuffle => (bytes(0), 0),
            Operation::Sort(_) => (bytes(0), bytes(0)),
            // A join's result can be of any size.
            Operation::Merge(_) => (usize::MAX, bytes(1)),
        };
        (needed.min(WRITER_BYTES + STREAM_BYTES), wanted.min(MAX_CHUNK_BYTES))
    }

    /// Turns the shards of a partition's sides, in input order, into its share of the result.
    pub fn assemble(
        &self,
        sides: [Vec<Block>; 2],
        scratch: &dyn Scratch,
        sink: Sink<'_>,
    ) -> Result<Counts> {
        if let Operation::Merge(_) = self.operation {
            return self.merge_partition(sides, scratch, sink);
        }
        let ([blocks, _], mut counts) = (sides, Counts::default());
        let counting = &mut |batch: &RecordBatch| {
            counts.rows[0] += batch.num_rows() as u64;
            sink(batch)
        };
        match self.operation {
            Operation::Sort(_) => self.sort_partition(blocks, scratch, counting)?,
            _ => stream(self.side(0)?.schema(), blocks, counting)?,
        }
        Ok(counts)
    }

    /// Gives a batch of the result the types that its files would declare.
    pub fn declared(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let schema = std::sync::Arc::new(self.result_schema()?.as_written().0);
        let columns = batch
            .columns()
            .iter()
            .zip(schema.fields())
            .map(|(column, field)| restore(column, field.data_type()));
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
    }

    fn result_schema(&self) -> Result<&TableSchema> {
        self.merge().map(|merge| &merge.schema).or_else(|_| Ok(&self.side(0)?.source.schema))
    }

    fn side(&self, side: usize) -> Result<&Side> {
        self.sides.get(side).ok_or_else(malformed)
    }

    fn merge(&self) -> Result<&MergePlan> {
        match &self.operation {
            Operation::Merge(merge) => Ok(merge),
            _ => Err(malformed()),
        }
    }
}

fn malformed() -> Error {
    ErrorKind::Internal.says("a task does not fit its job's plan")
}

impl Side {
    fn schema(&self) -> &SchemaRef {
        self.source.schema.plain()
    }
}
