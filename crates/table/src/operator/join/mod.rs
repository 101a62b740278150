//! Joins two sides by their keys. The smaller side is indexed, and the other is streamed against it.

mod buckets;
mod columns;
mod hot_keys;
mod index;
mod options;
mod probe;
mod small_left;

pub use self::columns::JoinColumns;
pub use self::options::{How, MergeOptions};
pub use self::probe::{Indexed, Joiner};
use super::operands::{Memory, Operands};
use crate::scratch::{Block, Scratch, stream, working_bytes};
use crate::{Counts, Result, Sink};

pub fn memory(operands: &Operands<'_>, sides: &[Vec<Block>; 2]) -> Result<Memory> {
    let wanted = small_left_bytes(operands, sides)?.unwrap_or(0)
        + working_bytes(operands.schema(1)?, &sides[1]);
    // A join's result can be of any size.
    Ok(Memory { needed: usize::MAX, wanted })
}

/// What it takes to index the left side, if that should be done. Between sides of about one size, the
/// right is the better choice: the left can then be streamed, and is never held.
fn small_left_bytes(
    operands: &Operands<'_>,
    [left, right]: &[Vec<Block>; 2],
) -> Result<Option<usize>> {
    let bytes = working_bytes(operands.schema(0)?, left);
    Ok((2 * bytes < working_bytes(operands.schema(1)?, right)).then_some(bytes))
}

/// Rows go by left position, then right, with the right's unmatched rows last.
pub fn run(
    operands: Operands<'_>,
    columns: &JoinColumns,
    sides: [Vec<Block>; 2],
    scratch: &dyn Scratch,
    sink: Sink<'_>,
) -> Result<Counts> {
    let schema = operands.schema(0)?;
    let has_small_left =
        !columns.how.only_filters() && small_left_bytes(&operands, &sides)?.is_some();
    let joiner = Joiner { operands, columns };
    if has_small_left
        && let Some(counts) = joiner.join_by_left_index(&sides, scratch.memory_bytes(), sink)?
    {
        return Ok(counts);
    }
    let [left, right] = sides;
    let right = joiner.index(1, right, scratch.memory_bytes())?;
    let joined =
        joiner.join(0, Box::new(|sink| stream(schema, left, sink)), &right, scratch, sink)?;
    let of_right = joiner.finish_indexed(1, &right, &joined.matched, sink)?;
    Ok([joined.counts, of_right].into_iter().sum())
}
