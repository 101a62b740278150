//! The steps before an exchange: they read pieces, and say where each row goes.

use std::sync::Arc;

use bytes::Bytes;

use super::TablePlan;
use crate::error::malformed;
use crate::partitioner::{self, Partitioner};
use crate::piece::NextBatch;
use crate::{Piece, Result, Routed};

/// Reads one piece.
pub struct Splitter {
    plan: Arc<TablePlan>,
    side: usize,
    next_batch: NextBatch,
    /// The place of the next row in its side's input.
    position: u64,
    bounds: Bytes,
}

impl TablePlan {
    /// The ranks of some of a piece's rows. Which ones depends on the input alone.
    pub fn sample(&self, piece: &Piece) -> Result<Bytes> {
        let Partitioner::Range(ranges) = &self.stage.partitioner else { return Err(malformed()) };
        let keys = &self.stage.keys;
        let mut batches = self.stage.side(0)?.read_keys(piece)?;
        let mut sample = Vec::new();
        let mut position = piece.first_row;
        while let Some(batch) = batches.next_batch()? {
            ranges.sample(keys, &keys.extract_all(&batch)?, position, &mut sample)?;
            position += batch.num_rows() as u64;
        }
        Ok(sample.into())
    }

    /// The ranks at which the second and each later partition begin.
    pub fn bounds(&self, samples: &[Bytes]) -> Bytes {
        partitioner::bounds(samples, self.partitions())
    }

    /// Starts to read piece number `number`. Its `input` is a sort's bounds, or a piece that no file holds.
    pub fn split(
        self: &Arc<Self>,
        number: u32,
        piece: &Piece,
        input: Option<Bytes>,
    ) -> Result<Splitter> {
        let side = self.side_of(number);
        let input = input.unwrap_or_default();
        let next_batch = self.stage.side(side)?.source.read(piece, &input, self.partitions())?;
        Ok(Splitter {
            plan: self.clone(),
            side,
            next_batch,
            position: piece.first_row,
            bounds: input,
        })
    }
}

impl Splitter {
    /// The next batch.
    pub fn next_rows(&mut self) -> Result<Option<Routed>> {
        let Some(batch) = (self.next_batch)()? else { return Ok(None) };
        let stage = &self.plan.stage;
        let key_values = stage.keys.extract(&batch, &stage.side(self.side)?.key_columns)?;
        let partitions = self.plan.partitions();
        let route = stage.partitioner.route(
            &stage.keys,
            key_values,
            self.position,
            &self.bounds,
            partitions,
        )?;
        self.position += batch.num_rows() as u64;
        Ok(Some(Routed { batch, route }))
    }
}
