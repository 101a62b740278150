//! Joins two sides by their keys. One side is indexed, and the other is streamed against it.

mod buckets;
mod columns;
mod hot_keys;
mod index;
mod options;
mod probe;

pub use self::columns::JoinColumns;
pub use self::options::{How, MergeOptions};
pub use self::probe::{Indexed, Joiner};
use super::operands::{Memory, Operands};
use crate::scratch::{Block, Scratch, stream, working_bytes};
use crate::{Counts, Result, Sink};

pub fn memory(operands: &Operands<'_>, [_, right]: &[Vec<Block>; 2]) -> Result<Memory> {
    // A join's result can be of any size.
    Ok(Memory { needed: usize::MAX, wanted: working_bytes(operands.schema(1)?, right) })
}

/// Rows go by left position, then right, with the right's unmatched rows last.
pub fn run(
    operands: Operands<'_>,
    columns: &JoinColumns,
    [left, right]: [Vec<Block>; 2],
    scratch: &dyn Scratch,
    sink: Sink<'_>,
) -> Result<Counts> {
    let schema = operands.schema(0)?;
    let joiner = Joiner { operands, columns };
    let right = joiner.index(1, right, scratch.memory_bytes())?;
    let joined =
        joiner.join(0, Box::new(|sink| stream(schema, left, sink)), &right, scratch, sink)?;
    let of_right = joiner.finish_indexed(1, &right, &joined.matched, sink)?;
    Ok([joined.counts, of_right].into_iter().sum())
}
