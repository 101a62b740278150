//! The steps before an exchange: they read pieces, and say where each row goes.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use bytes::Bytes;

use super::TablePlan;
use crate::cut::batch_bytes;
use crate::error::malformed;
use crate::limits::MAX_READ_BYTES;
use crate::partitioner::{self, Partitioner};
use crate::piece::{NextBatch, most_rows};
use crate::{Piece, Result, Routed};

/// Reads one piece.
pub struct Splitter {
    plan: Arc<TablePlan>,
    side: usize,
    next_read: NextBatch,
    /// The pieces that were joined to the first, and have yet to be opened.
    unopened: std::vec::IntoIter<Piece>,
    /// Whether a batch may be made of several reads.
    joins_reads: bool,
    /// The place of the next row in its side's input.
    position: u64,
    bounds: Bytes,
}

impl TablePlan {
    /// The ranks of some of a piece's rows. Which ones depends on the input alone.
    pub fn sample(&self, piece: &Piece) -> Result<Bytes> {
        let Partitioner::Range(ranges) = &self.stage.partitioner else { return Err(malformed()) };
        let keys = &self.stage.keys;
        let mut sample = Vec::new();
        let mut position = piece.first_row;
        for stretch in piece.stretches() {
            let mut batches = self.stage.side(0)?.read_keys(stretch)?;
            while let Some(batch) = batches.next_batch()? {
                ranges.sample(keys, &keys.extract_all(&batch)?, position, &mut sample)?;
                position += batch.num_rows() as u64;
            }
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
        let batch_bytes = self.stage.bins.batch_bytes();
        Ok(Splitter {
            plan: self.clone(),
            side,
            next_read: self.stage.side(side)?.source.read(piece, &input, batch_bytes)?,
            unopened: piece.joined.clone().into_iter(),
            joins_reads: batch_bytes > MAX_READ_BYTES || !piece.joined.is_empty(),
            position: piece.first_row,
            bounds: input,
        })
    }
}

impl Splitter {
    /// The next batch.
    pub fn next_rows(&mut self) -> Result<Option<Routed>> {
        let Some(batch) = self.next_batch()? else { return Ok(None) };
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
        stage.bins.route(Routed { batch, route }).map(Some)
    }

    /// Joins reads for as long as one more like the last would fit in the batch.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if !self.joins_reads {
            return self.read();
        }
        let most_bytes = self.plan.stage.bins.batch_bytes() as usize;
        let mut reads = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        while let Some(read) = self.read()? {
            let read_bytes = batch_bytes(&read);
            rows += read.num_rows() as u64;
            bytes += read_bytes;
            reads.push(read);
            if bytes + read_bytes > most_bytes || rows >= most_rows(most_bytes as u64) {
                break;
            }
        }
        match &reads[..] {
            [] | [_] => Ok(reads.pop()),
            [first, ..] => Ok(Some(concat_batches(first.schema_ref(), &reads)?)),
        }
    }

    fn read(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(read) = (self.next_read)()? {
                return Ok(Some(read));
            }
            let Some(next) = self.unopened.next() else { return Ok(None) };
            let stage = &self.plan.stage;
            let source = &stage.side(self.side)?.source;
            self.next_read = source.read(&next, &self.bounds, stage.bins.batch_bytes())?;
        }
    }
}
