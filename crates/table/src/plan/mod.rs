//! A table job's plan, and the steps that workers do by it.
//!
//! The client's planner makes a [`Stage`] of sources, a partitioner, an operator and a sink. Each task
//! of the job is then one [`Step`], which a worker does by calling a method of [`TablePlan`].

mod added;
mod arranged;
mod bins;
mod broadcast;
mod bucketed;
mod dataset;
mod divide;
mod estimate;
mod explain;
mod fetching;
mod folders;
mod in_order;
mod later;
mod memory;
mod on_gpu;
mod pending;
mod planner;
mod query;
mod sample;
mod split;
mod stage;
mod step;
#[cfg(test)]
mod tests;
mod work;
mod writing;

use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

pub use self::bins::ClusterSize;
pub use self::broadcast::Broadcast;
pub use self::dataset::{DatasetStep, empty_buffer};
pub use self::estimate::MergeEstimate;
pub use self::explain::Explanation;
pub use self::fetching::Columns;
pub use self::pending::Pending;
pub use self::planner::{Planned, StageInput};
pub use self::query::Query;
pub use self::split::Splitter;
use self::stage::Stage;
pub use self::stage::StageSource;
pub use self::step::Step;
pub use self::work::{Arrangement, Work};
use crate::limits::MAX_PARTITIONS;
use crate::partitioner::Partitioner;
use crate::schema::restore;
use crate::{Block, Counts, OutputPlan, Result, Scratch, Sink, Source};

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
    stage: Stage,
    /// The stage that reads this one's files, with no input yet.
    second: Option<Box<Stage>>,
    /// If it is not its job's first stage: the id of the first, and how many come before this one.
    after: Option<(u64, u32)>,
    /// What splits the batches.
    pub engine: Engine,
}

impl TablePlan {
    /// `shuffle`, `merge` or `sort`.
    pub fn kind(&self) -> &'static str {
        self.stage.operator.command()
    }

    /// How many partitions, or parts, there are.
    pub fn partitions(&self) -> u32 {
        self.stage.partitions.clamp(1, MAX_PARTITIONS)
    }

    /// How many bins senders cut their batches into.
    #[doc(hidden)]
    pub fn bins(&self) -> u32 {
        self.stage.bins.count().min(self.partitions())
    }

    /// The partitions that a bin has.
    #[doc(hidden)]
    pub fn partitions_of(&self, bin: u32) -> std::ops::Range<u32> {
        self.stage.bins.partitions_of(bin)
    }

    /// Equal for jobs that give the same parts.
    #[doc(hidden)]
    pub fn id(&self) -> Result<u64> {
        match (self.after, &self.second) {
            (Some((first, _)), _) => Ok(first),
            (None, Some(second)) => Ok(crate::hash::digest(&(self.stage.id()?, second.id()?))),
            (None, None) => self.stage.id(),
        }
    }

    /// How many stages of its job come before it.
    #[doc(hidden)]
    pub fn level(&self) -> u32 {
        self.after.map_or(0, |(_, level)| level)
    }

    /// The input files.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.stage.files().flat_map(Source::paths)
    }

    /// The side that a piece is of: 0, or 1 for a merge's right.
    pub fn side_of(&self, piece: u32) -> usize {
        usize::from(matches!(&self.stage.sides[..], [left, _] if piece >= left.pieces))
    }

    /// The rows of each side, and the pieces of the first.
    #[doc(hidden)]
    pub fn sides(&self) -> ([u64; 2], u32) {
        let rows = [0, 1].map(|side| self.stage.side(side).map_or(0, |side| side.rows));
        (rows, self.stage.side(0).map_or(0, |side| side.pieces))
    }

    /// Whether all rows of a key go to one partition, however many they are.
    #[doc(hidden)]
    pub fn is_hashed(&self) -> bool {
        matches!(self.stage.partitioner, Partitioner::Hash | Partitioner::Bucketed)
    }

    /// Whether splits need the result of [`bounds`](Self::bounds).
    pub fn needs_bounds(&self) -> bool {
        matches!(self.stage.partitioner, Partitioner::Range(_)) && self.partitions() > 1
    }

    /// The side that a merge sends whole to every worker, in place of an exchange.
    pub fn broadcast_side(&self) -> Option<usize> {
        match self.stage.partitioner {
            Partitioner::Broadcast { small_side } => Some(small_side),
            _ => None,
        }
    }

    /// Proves that this machine sees the inputs, and the output's folder.
    pub fn check(&self) -> Result<()> {
        self.stage.files().try_for_each(Source::check)?;
        self.output().map_or(Ok(()), OutputPlan::check)
    }

    /// Turns the shards of a partition's sides, in input order, into its share of the result.
    pub fn assemble(
        &self,
        sides: [Vec<Block>; 2],
        scratch: &dyn Scratch,
        sink: Sink<'_>,
    ) -> Result<Counts> {
        self.stage.operator.run(self.stage.operands(), sides, scratch, sink)
    }

    /// Gives a batch of the result the types that its files would declare.
    pub fn declared(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (schema, _) = self.stage.result_schema()?.as_written();
        let columns = batch.columns().iter().zip(schema.fields());
        let columns = columns.map(|(column, field)| restore(column, field.data_type()));
        let columns = columns.collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new(Arc::new(schema), columns)?)
    }
}
