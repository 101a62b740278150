//! A stage: where rows come from, how they meet, what is done with them, and where they go.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::bins::Bins;
use crate::coded::Strings;
use crate::error::malformed;
use crate::hash::digest;
use crate::keys::Keys;
use crate::operator::{Operand, Operands, Operator};
use crate::partitioner::Partitioner;
use crate::piece::NextBatch;
use crate::{Error, OutputPlan, Piece, Result, Source, TableSchema, Workspace, held};

/// One pass of a table's rows through the cluster.
///
/// | Job | Partitioner | Operator |
/// | --- | --- | --- |
/// | Shuffle | Hash | Concatenate |
/// | Sort | Range | Sort |
/// | Merge | Hash, broadcast or bucketed | Join |
#[derive(Serialize, Deserialize)]
pub struct Stage {
    /// One, or a merge's left and right. Their pieces are numbered in this order.
    pub sides: Vec<Side>,
    pub keys: Keys,
    pub partitioner: Partitioner,
    pub partitions: u32,
    pub bins: Bins,
    pub operator: Operator,
    pub sink: StageSink,
}

/// One input of a stage.
#[derive(Serialize, Deserialize)]
pub struct Side {
    pub source: StageSource,
    /// Where its keys are among its columns.
    pub key_columns: Vec<usize>,
    pub pieces: u32,
    pub rows: u64,
    /// A digest of the rows at which its pieces start.
    pub cuts: u64,
}

/// Where a side's rows come from.
#[derive(Serialize, Deserialize)]
pub enum StageSource {
    Files(Box<Source>),
    /// Each piece is the result of a task, which its split gets as its input.
    Held(TableSchema),
}

/// Where a stage's result goes.
#[derive(Serialize, Deserialize)]
pub enum StageSink {
    Files(Box<OutputPlan>),
    /// A user's function is called on each partition.
    Function,
}

impl Stage {
    pub fn side(&self, side: usize) -> Result<&Side> {
        self.sides.get(side).ok_or_else(malformed)
    }

    pub fn set_partitions(&mut self, partitions: u32) {
        self.partitions = partitions;
        self.bins = Bins::one_for_each(partitions);
    }

    /// The sides that are read from files.
    pub fn files(&self) -> impl Iterator<Item = &Source> {
        self.sides.iter().filter_map(|side| side.source.files().ok())
    }

    pub fn operands(&self) -> Operands<'_> {
        let sides = self.sides.iter().map(|side| Operand {
            schema: side.source.schema().plain(),
            key_columns: &side.key_columns,
        });
        Operands { keys: &self.keys, sides: sides.collect() }
    }

    /// Equal for stages of one release that read the same values from the same files, and do the same
    /// with them.
    pub fn id(&self) -> Result<u64> {
        let readings = Vec::from_iter(self.files().map(|source| source.reading()));
        let keys = Vec::from_iter(self.sides.iter().map(|side| &side.key_columns));
        let work = (&self.keys, &self.partitioner, self.partitions, &self.operator);
        // Only a broadcast's parts depend on where pieces end.
        let is_broadcast = matches!(self.partitioner, Partitioner::Broadcast { .. });
        let cuts = Vec::from_iter(self.sides.iter().filter(|_| is_broadcast).map(|side| side.cuts));
        Ok(digest(&rmp_serde::to_vec(&(readings, keys, work, cuts)).map_err(Error::internal)?))
    }

    pub fn result_schema(&self) -> Result<&TableSchema> {
        match self.operator.result_schema() {
            Some(schema) => Ok(schema),
            None => Ok(self.side(0)?.source.schema()),
        }
    }
}

impl Side {
    /// Reads only the key columns of a piece of files, in the keys' order.
    pub fn read_keys(
        &self,
        piece: &Piece,
        batch_bytes: u64,
        workspace: Arc<dyn Workspace>,
    ) -> Result<crate::Batches> {
        let schema = self.source.schema().plain().project(&self.key_columns)?;
        self.source.files()?.read_columns(piece, schema.into(), batch_bytes, workspace)
    }
}

impl StageSource {
    pub fn schema(&self) -> &TableSchema {
        match self {
            Self::Files(source) => &source.schema,
            Self::Held(schema) => schema,
        }
    }

    /// For the steps that only files have.
    pub fn files(&self) -> Result<&Source> {
        match self {
            Self::Files(source) => Ok(source),
            Self::Held(_) => Err(malformed()),
        }
    }

    /// Reads a piece, in batches of up to about `batch_bytes`. A held piece is the `input`.
    pub fn read(
        &self,
        piece: &Piece,
        input: &Bytes,
        strings: Strings,
        batch_bytes: u64,
        workspace: Arc<dyn Workspace>,
    ) -> Result<NextBatch> {
        match self {
            Self::Files(source) => {
                let mut batches = source.read_as(
                    piece,
                    source.schema.plain().clone(),
                    strings,
                    batch_bytes,
                    workspace,
                )?;
                Ok(Box::new(move || batches.next_batch()))
            }
            Self::Held(schema) => held::read(schema.plain(), piece, input.clone(), batch_bytes),
        }
    }
}
