//! Turns the rows of one partition into its share of the result.
//!
//! Each operator has a module, whose `run` does the work.
//! An operator's result depends on its rows alone, and never on the memory that it gets.

mod arrange;
mod concatenate;
mod distinct;
pub mod join;
mod operands;
mod runs;
mod sort;

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

pub use self::arrange::Arrange;
pub use self::distinct::Distinct;
use self::join::JoinColumns;
pub use self::operands::{Memory, Operand, Operands};
pub use self::runs::Runs;
use crate::scratch::{Block, Scratch};
use crate::{Counts, Result, Sink, TableSchema};

/// What a stage does with each partition.
#[derive(Clone, Serialize, Deserialize)]
pub enum Operator {
    Arrange(Arrange),
    Concatenate,
    Sort,
    Join(JoinColumns),
}

impl Operator {
    /// The name of the command that it ends, which is also the job's name.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Concatenate | Self::Arrange(_) => "shuffle",
            Self::Sort => "sort",
            Self::Join(_) => "merge",
        }
    }

    /// What it does, for `--explain`. `None` if it only passes rows on.
    pub fn description(&self) -> Option<&'static str> {
        match self {
            Self::Concatenate => None,
            Self::Arrange(arrange) => arrange.description(),
            Self::Sort => Some("sort each partition"),
            Self::Join(_) => Some("join each partition"),
        }
    }

    /// Whether its result is in the order of the keys, which the parts then state.
    pub fn sorts_by_keys(&self) -> bool {
        match self {
            Self::Sort => true,
            Self::Concatenate | Self::Arrange(_) | Self::Join(_) => false,
        }
    }

    /// The result's columns, if they are not those of the first side.
    pub fn result_schema(&self) -> Option<&TableSchema> {
        match self {
            Self::Concatenate | Self::Arrange(_) | Self::Sort => None,
            Self::Join(columns) => Some(&columns.schema),
        }
    }

    /// `sides` has the partition's shards, in input order.
    pub fn memory(&self, operands: &Operands<'_>, sides: &[Vec<Block>; 2]) -> Result<Memory> {
        match self {
            Self::Concatenate => concatenate::memory(operands, &sides[0]),
            Self::Sort => sort::memory(operands, &sides[0]),
            Self::Arrange(arrange) => arrange.memory(operands, &sides[0]),
            Self::Join(_) => join::memory(operands, sides),
        }
    }

    /// Gives the result to `sink`, and counts the rows that it was made from.
    pub fn run(
        &self,
        operands: Operands<'_>,
        sides: [Vec<Block>; 2],
        scratch: &dyn Scratch,
        sink: Sink<'_>,
    ) -> Result<Counts> {
        let [first, second] = sides;
        match self {
            Self::Concatenate => counting(sink, |sink| concatenate::run(&operands, first, sink)),
            Self::Sort => counting(sink, |sink| sort::run(&operands, first, scratch, sink)),
            Self::Arrange(arrange) => arrange.run(&operands, first, scratch, sink),
            Self::Join(columns) => join::run(operands, columns, [first, second], scratch, sink),
        }
    }
}

/// Counts the rows of an operator that gives each row of its one side exactly once. The client
/// compares that with the input's, so a lost row cannot pass.
fn counting(sink: Sink<'_>, run: impl FnOnce(Sink<'_>) -> Result<()>) -> Result<Counts> {
    let mut counts = Counts::default();
    run(&mut |batch: &RecordBatch| {
        counts.rows[0] += batch.num_rows() as u64;
        sink(batch)
    })?;
    Ok(counts)
}
