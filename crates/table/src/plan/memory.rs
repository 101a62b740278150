//! The memory that a plan's steps reserve before they start.

use super::TablePlan;
use crate::cut::overhead_bytes;
use crate::limits::{
    ARRAYS_AT_ONCE, FETCH_WINDOW_BYTES, MAX_CHUNK_BYTES, MAX_LIGHT_ZSTD_LEVEL,
    MIN_UPLOAD_PART_BYTES, ROW_COPIES, STREAM_BYTES, ZSTD_TABLES_BYTES,
};
use crate::operator::Memory;
use crate::output::writer_bytes;
use crate::{Block, Piece};

impl TablePlan {
    /// About the memory that it takes to read and split a piece.
    pub fn reading_bytes(&self, piece: &Piece) -> usize {
        let (batches, reader) = self.reading_shares(piece);
        batches + reader
    }

    /// That memory as its two shares: for the batches, and for the reader's [`Workspace`](crate::Workspace).
    #[doc(hidden)]
    pub fn reading_shares(&self, piece: &Piece) -> (usize, usize) {
        let columns =
            self.stage.sides.iter().map(|side| side.source.schema().plain().fields().len());
        let reader = piece.reader_bytes(columns.max().unwrap_or(0));
        let fetching = if self.stage.reads_remotely() { FETCH_WINDOW_BYTES } else { 0 };
        ((piece.batches_bytes(self.stage.bins.batch_bytes()) + fetching) as usize, reader as usize)
    }

    /// The memory for writing the result, as its two shares: the writer's, and what is needed however
    /// few the rows are: a codec's tables, the open part of an upload, and the arrays and column chunks
    /// of a wide table.
    #[doc(hidden)]
    pub fn writing_shares(&self) -> (usize, usize) {
        let fields = self.stage.sides.iter().map(|side| side.source.schema().plain().fields());
        let writer = writer_bytes(fields.clone().map(|fields| fields.len()).sum());
        let level = self.stage.layout.options.compression_level;
        let tables = if level > Some(MAX_LIGHT_ZSTD_LEVEL) { ZSTD_TABLES_BYTES } else { 0 };
        let upload = if self.writes_remotely() { MIN_UPLOAD_PART_BYTES } else { 0 };
        (writer, tables + upload + ARRAYS_AT_ONCE * fields.map(overhead_bytes).sum::<usize>())
    }

    /// The memory that [`assemble`](Self::assemble) and a writer need, and the scratch memory that
    /// would let it work without [`Scratch::keep`](crate::Scratch::keep).
    pub fn assembling_bytes(&self, sides: &[Vec<Block>; 2]) -> (usize, usize) {
        // An operator then works beside the divided bin, on a part of it.
        let dividing =
            if self.stage.bins.need_dividing() { self.dividing_bytes(sides) / 2 * 3 } else { 0 };

        let largest =
            sides.iter().flatten().map(|block| block.bytes / block.rows.max(1) as usize).max();
        let long_row = ROW_COPIES as usize * largest.unwrap_or(0);
        let (writer, arrays) = self.writing_shares();
        match self.stage.operator.memory(&self.stage.operands(), sides) {
            Ok(Memory { needed, wanted }) => (
                needed.min(writer + STREAM_BYTES) + long_row + arrays,
                wanted.max(dividing).min(MAX_CHUNK_BYTES),
            ),
            // The plan is malformed, which the assemble itself will say.
            Err(_) => (0, 0),
        }
    }
}
