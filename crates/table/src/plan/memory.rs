//! The memory that a plan's steps reserve before they start.

use super::TablePlan;
use crate::limits::{MAX_CHUNK_BYTES, STREAM_BYTES, WRITER_BYTES};
use crate::operator::Memory;
use crate::{Block, Piece};

impl TablePlan {
    /// About the memory that it takes to read and split a piece.
    pub fn reading_bytes(&self, piece: &Piece) -> usize {
        let columns =
            self.stage.sides.iter().map(|side| side.source.schema().plain().fields().len());
        piece.reading_bytes(columns.max().unwrap_or(0), self.stage.bins.batch_bytes())
    }

    /// The memory that [`assemble`](Self::assemble) and a writer need, and the scratch memory that
    /// would let it work without [`Scratch::keep`](crate::Scratch::keep).
    pub fn assembling_bytes(&self, sides: &[Vec<Block>; 2]) -> (usize, usize) {
        // An operator then works beside the divided bin, on a part of it.
        let dividing =
            if self.stage.bins.need_dividing() { self.dividing_bytes(sides) / 2 * 3 } else { 0 };
        match self.stage.operator.memory(&self.stage.operands(), sides) {
            Ok(Memory { needed, wanted }) => {
                (needed.min(WRITER_BYTES + STREAM_BYTES), wanted.max(dividing).min(MAX_CHUNK_BYTES))
            }
            // The plan is malformed, which the assemble itself will say.
            Err(_) => (0, 0),
        }
    }
}
