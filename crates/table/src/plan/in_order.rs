//! A stage with no exchange, whose tasks each copy consecutive pieces: a compaction, or a recut.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::TablePlan;
use super::planner::{Planned, bytes_for_files};
use crate::keys::Keys;
use crate::operator::Operator;
use crate::output::Recut;
use crate::partitioner::{Partitioner, Stretch};
use crate::{Counts, Input, Piece, Result, Sink, Workspace};

impl Planned {
    /// Rewrites an input in its own order, as files of a size.
    pub(super) fn compact(input: Input, file_bytes: u64) -> Self {
        let share = input.bytes().div_ceil((input.bytes() / bytes_for_files(file_bytes)).max(1));
        let mut stretches = Vec::new();
        let (mut start, mut bytes) = (0, 0u64);
        for (place, piece) in input.pieces.iter().enumerate() {
            if bytes >= share.max(1) {
                stretches.push(Stretch { pieces: start..place, recut: None });
                (start, bytes) = (place, 0);
            }
            bytes = bytes.saturating_add(piece.bytes());
        }
        stretches.push(Stretch { pieces: start..input.pieces.len(), recut: None });
        Self::in_order(input, stretches)
    }

    pub(super) fn in_order(input: Input, stretches: Vec<Stretch>) -> Self {
        let (keys, partitions) = (Keys::new(Default::default()), stretches.len() as u32);
        let sides = vec![(input.into(), Vec::new())];
        Self::new(sides, keys, Partitioner::InOrder(stretches), partitions, Operator::Concatenate)
    }

    /// For each partition of such a stage, its pieces. `None` for any other stage.
    #[doc(hidden)]
    pub fn pieces_to_copy(&self) -> Option<Vec<&[Piece]>> {
        let Partitioner::InOrder(stretches) = &self.plan.stage.partitioner else { return None };
        stretches.iter().map(|stretch| self.pieces.get(stretch.pieces.clone())).collect()
    }
}

impl TablePlan {
    /// The files that a partition is made of, if the stage is a recut.
    pub(super) fn recut_of(&self, partition: u32) -> Option<&Recut> {
        let Partitioner::InOrder(stretches) = &self.stage.partitioner else { return None };
        stretches.get(partition as usize)?.recut.as_ref()
    }

    /// Gives the rows of some pieces as they are.
    #[doc(hidden)]
    pub fn copy(
        &self,
        workspace: Arc<dyn Workspace>,
        pieces: &[Piece],
        sink: Sink<'_>,
    ) -> Result<Counts> {
        let mut counts = Counts::default();
        for piece in pieces {
            self.read_into(workspace.clone(), 0, piece, &mut |batch: &RecordBatch| {
                counts.rows[0] += batch.num_rows() as u64;
                sink(batch)
            })?;
        }
        Ok(counts)
    }
}
