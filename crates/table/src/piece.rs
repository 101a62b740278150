//! A piece: the consecutive rows of an input that one task reads, and the batches that it is read in.

use std::ops::Range;

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::limits::{
    COLUMN_READER_BYTES, MAX_BATCH_ROWS, MAX_READ_BYTES, MIN_BATCH_BYTES, READER_BYTES, SHARD_BYTES,
};

/// Gives a piece's next batch, or `None` at its end.
pub type NextBatch = Box<dyn FnMut() -> Result<Option<RecordBatch>> + Send>;

/// What a reader of one format gives at a time.
pub struct Rows {
    pub batch: RecordBatch,
    /// A reader that is short of memory gives a batch in several steps.
    pub ends_batch: bool,
}

/// Gives a piece's next rows, or `None` at its end.
pub type NextRows = Box<dyn FnMut() -> Result<Option<Rows>> + Send>;

/// How much a reader gives at once.
#[derive(Clone, Copy)]
pub struct BatchSize {
    /// The rows that should come to `bytes`, by the plan's estimate.
    pub rows: usize,
    pub bytes: u64,
}

impl BatchSize {
    /// Whatever the estimate, a batch ends with the row that brings it to this size.
    pub fn most_bytes(self) -> u64 {
        self.bytes / 2 * 3
    }
}

/// A stretch of a file that can be read on its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    /// Row groups, Arrow's blocks, or bytes of text.
    pub span: Range<u64>,
    pub rows: u64,
    /// An estimate of the decoded size.
    pub bytes: u64,
    /// What a reader holds besides the batch that it gives, or 0 if that depends on the columns.
    pub held_bytes: u64,
    /// The rows, with those that are skipped.
    pub lines: u64,
    /// The bytes of bad rows, which a reader of text passes over.
    pub gaps: Vec<Range<u64>>,
}

impl Unit {
    pub fn followed_by(mut self, next: Self) -> Self {
        self.gaps.extend(next.gaps);
        Self {
            span: self.span.start..next.span.end,
            rows: self.rows.saturating_add(next.rows),
            bytes: self.bytes.saturating_add(next.bytes),
            held_bytes: self.held_bytes.max(next.held_bytes),
            lines: self.lines.saturating_add(next.lines),
            gaps: self.gaps,
        }
    }
}

/// Consecutive rows of an input: the work of one task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BarePiece", into = "BarePiece")]
pub struct Piece {
    pub(crate) file: usize,
    pub(crate) unit: Unit,
    /// The rows of the input that come before it.
    pub(crate) first_row: u64,
    /// Those of its file, as a user would count them.
    pub(crate) lines_before: u64,
    /// The pieces that were joined to this one, which its task reads next. They have none themselves.
    pub(crate) joined: Vec<Piece>,
}

/// A piece without the names of its fields, since a job's graph may list millions.
#[derive(Serialize, Deserialize)]
struct BarePiece(usize, [u64; 8], Vec<Range<u64>>, Vec<Piece>);

impl From<Piece> for BarePiece {
    fn from(Piece { file, unit, first_row, lines_before, joined }: Piece) -> Self {
        let Unit { span, rows, bytes, held_bytes, lines, gaps } = unit;
        Self(
            file,
            [span.start, span.end, rows, bytes, held_bytes, lines, first_row, lines_before],
            gaps,
            joined,
        )
    }
}

impl From<BarePiece> for Piece {
    fn from(BarePiece(file, numbers, gaps, joined): BarePiece) -> Self {
        let [start, end, rows, bytes, held_bytes, lines, first_row, lines_before] = numbers;
        let unit = Unit { span: start..end, rows, bytes, held_bytes, lines, gaps };
        Self { file, unit, first_row, lines_before, joined }
    }
}

/// The size of a batch that is scattered straight into `partitions`. It grows with them, so that each
/// shard stays worth sending.
pub fn batch_bytes_for(partitions: u32) -> u64 {
    (u64::from(partitions) * SHARD_BYTES).clamp(MIN_BATCH_BYTES, MAX_READ_BYTES)
}

/// The rows that a batch of this size may have, however small they are.
pub fn most_rows(batch_bytes: u64) -> u64 {
    MAX_BATCH_ROWS * batch_bytes.div_ceil(MAX_READ_BYTES).max(1)
}

impl Piece {
    /// The piece itself, and then those that were joined to it. Each is read on its own.
    pub(crate) fn stretches(&self) -> impl Iterator<Item = &Piece> {
        std::iter::once(self).chain(&self.joined)
    }

    pub(crate) fn rows(&self) -> u64 {
        self.stretches().map(|stretch| stretch.unit.rows).fold(0, u64::saturating_add)
    }

    /// An estimate of the decoded size.
    #[doc(hidden)]
    pub fn bytes(&self) -> u64 {
        self.stretches().map(|stretch| stretch.unit.bytes).fold(0, u64::saturating_add)
    }

    /// The rows of each read of the first stretch, for batches of this size. That depends on the plan
    /// alone, so a shard has the same name and rows whoever makes it. Whether its columns are coded may differ.
    pub(crate) fn rows_per_read(&self, batch_bytes: u64) -> usize {
        let reads = self.unit.bytes.div_ceil(batch_bytes.clamp(1, MAX_READ_BYTES)).max(1);
        self.unit.rows.div_ceil(reads).clamp(1, MAX_BATCH_ROWS) as usize
    }

    /// The memory of a batch with each row's route, and of the shards of that batch and the one before.
    pub(crate) fn batches_bytes(&self, batch_bytes: u64) -> u64 {
        let batch = batch_bytes.min(self.bytes());
        let rows = (self.rows() / self.bytes().div_ceil(batch.max(1)).max(1)).min(most_rows(batch));
        4 * batch + 24 * rows
    }

    /// What its reader is expected to hold besides the batches. It asks its workspace for any more.
    pub(crate) fn reader_bytes(&self, columns: usize) -> u64 {
        let held = self.stretches().map(|Piece { unit, .. }| match unit.held_bytes {
            0 => unit.bytes.min(columns as u64 * COLUMN_READER_BYTES),
            known => known,
        });
        held.max().unwrap_or(0).min(READER_BYTES)
    }
}

/// Joins neighbours for as long as they stay within `bytes`.
pub fn join_pieces(pieces: impl Iterator<Item = Piece>, bytes: u64) -> Vec<Piece> {
    let mut joined = Vec::<Piece>::new();
    let mut last_bytes = 0u64;
    for piece in pieces {
        last_bytes = last_bytes.saturating_add(piece.bytes());
        match joined.last_mut() {
            Some(last) if last_bytes <= bytes => last.joined.push(piece),
            _ => {
                last_bytes = piece.bytes();
                joined.push(piece);
            }
        }
    }
    joined
}

pub fn total_rows(pieces: &[Piece]) -> u64 {
    pieces.iter().map(Piece::rows).fold(0, u64::saturating_add)
}

/// An estimate of the decoded size.
pub fn total_bytes(pieces: &[Piece]) -> u64 {
    pieces.iter().map(Piece::bytes).fold(0, u64::saturating_add)
}

/// Gives batches of any size in slices of at most `batch_rows`.
pub fn in_slices(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    batch_rows: usize,
) -> NextBatch {
    let mut slices = batches.flat_map(move |batch| {
        let starts = (0..batch.as_ref().map_or(1, RecordBatch::num_rows)).step_by(batch_rows);
        starts.map(move |start| {
            batch.clone().map(|batch| batch.slice(start, batch_rows.min(batch.num_rows() - start)))
        })
    });
    Box::new(move || slices.next().transpose())
}
