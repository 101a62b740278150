//! Gives a partition's rows as they are, in input order. That is all that a shuffle does with them.

use super::operands::{Memory, Operands};
use crate::scratch::{Block, stream, working_bytes};
use crate::{Result, Sink};

pub fn memory(operands: &Operands<'_>, blocks: &[Block]) -> Result<Memory> {
    Ok(Memory { needed: working_bytes(operands.schema(0)?, blocks), wanted: 0 })
}

pub fn run(operands: &Operands<'_>, blocks: Vec<Block>, sink: Sink<'_>) -> Result<()> {
    stream(operands.schema(0)?, blocks, sink)
}
