//! A stage: where rows come from, how they meet, what is done with them, and where they go.

use std::sync::Arc;

use arrow_schema::{Fields, Schema, SchemaRef};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::added::Added;
use super::bins::Bins;
use crate::coded::Strings;
use crate::error::malformed;
use crate::hash::digest;
use crate::keys::Keys;
use crate::operator::{Operand, Operands, Operator};
use crate::output::Layout;
use crate::partitioner::Partitioner;
use crate::piece::NextBatch;
use crate::schema::folded;
use crate::{Error, OutputPlan, Piece, Result, Source, TableSchema, Workspace, held};

/// One pass of a table's rows through the cluster.
///
/// | Job | Partitioner | Operator |
/// | --- | --- | --- |
/// | Shuffle | Hash | Concatenate |
/// | Shuffle with more wishes | See [`arranged`](super::arranged) | Arrange |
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
    /// Of a random order.
    pub seed: Option<u64>,
    /// The order that the user has asked for in each file: columns, each descending or not.
    pub sort_by: Vec<(usize, bool)>,
    pub layout: Layout,
    pub sink: StageSink,
}

/// One input of a stage.
#[derive(Serialize, Deserialize)]
pub struct Side {
    pub source: StageSource,
    /// The columns that its splits add.
    pub added: Vec<Added>,
    /// If there are any, the source's columns with those.
    pub widened: Option<TableSchema>,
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
        let sides = self
            .sides
            .iter()
            .map(|side| Operand { schema: side.schema().plain(), key_columns: &side.key_columns });
        Operands { keys: &self.keys, sides: sides.collect() }
    }

    /// Equal for stages of one release that read the same values from the same files, and do the same
    /// with them.
    pub fn id(&self) -> Result<u64> {
        let readings = Vec::from_iter(self.files().map(|source| source.reading()));
        let keys = Vec::from_iter(self.sides.iter().map(|side| (&side.key_columns, &side.added)));
        let work = (
            &self.keys,
            &self.partitioner,
            self.partitions,
            &self.operator,
            self.seed,
            &self.layout,
        );
        let depends_on_cuts =
            matches!(self.partitioner, Partitioner::Broadcast { .. } | Partitioner::InOrder(_));
        let cuts =
            Vec::from_iter(self.sides.iter().filter(|_| depends_on_cuts).map(|side| side.cuts));
        Ok(digest(&rmp_serde::to_vec(&(readings, keys, work, cuts)).map_err(Error::internal)?))
    }

    /// The columns that files, or a user's function, get.
    pub fn result_schema(&self) -> Result<TableSchema> {
        let given = self.operator.result_schema().unwrap_or(self.side(0)?.schema());
        self.layout.kept.as_ref().map_or(Ok(given.clone()), |kept| given.project(kept))
    }
}

/// The schema with one more column, under a name that no other has.
pub fn with_added(schema: &TableSchema, added: &Added) -> TableSchema {
    let declared = schema.declared();
    let mut field = added.field();
    while declared.fields().iter().any(|other| folded(other.name()) == *field.name()) {
        field.set_name(format!("_{}", field.name()));
    }
    let fields = Fields::from_iter(declared.fields().iter().cloned().chain([field.into()]));
    TableSchema::new(Schema::new_with_metadata(fields, declared.metadata().clone()))
}

impl Side {
    /// The columns of its shards.
    pub fn schema(&self) -> &TableSchema {
        self.widened.as_ref().unwrap_or(self.source.schema())
    }

    /// Reads only the key columns of a piece of files, in the keys' order.
    pub fn read_keys(
        &self,
        piece: &Piece,
        batch_bytes: u64,
        workspace: Arc<dyn Workspace>,
    ) -> Result<crate::Batches> {
        self.source.files()?.read_columns(piece, self.key_schema()?, batch_bytes, workspace)
    }

    pub fn key_schema(&self) -> Result<SchemaRef> {
        Ok(self.source.schema().plain().project(&self.key_columns)?.into())
    }
}

impl StageSource {
    pub fn schema(&self) -> &TableSchema {
        match self {
            Self::Files(source) => &source.schema,
            Self::Held(schema) => schema,
        }
    }

    /// How many of its columns are no members of structs.
    pub fn real_columns(&self) -> usize {
        self.files().map_or(self.schema().plain().fields().len(), Source::real_columns)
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
