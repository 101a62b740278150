//! Writes one attempt at one part, and syncs it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;

use super::arrow::ArrowPart;
use super::names::attempt_name;
use super::parquet::{ParquetPart, Stash};
use super::plan::OutputPlan;
use super::receipts::{FinishedPart, Receipt, Receipts};
use crate::cut::Cutter;
use crate::format::METADATA_KEY;
use crate::limits::{GATHER_BYTES, GROUP_COPIES, MIN_PAGE_BYTES, ROW_GROUP_BYTES, WRITER_BYTES};
use crate::storage::NewFile;
use crate::{Counts, Error, ErrorKind, Format, Result, storage};

/// What the writer of a part reports.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct PartReceipt {
    /// The attempt that wrote it.
    pub attempt: u64,
    /// The rows that it has.
    pub rows: u64,
    /// The rows that it was made from.
    pub counts: Counts,
}

enum Encoder {
    Parquet(Box<ParquetPart>),
    Arrow(Box<ArrowPart>),
}

impl Encoder {
    fn write(&mut self, path: &Path, group: &[RecordBatch]) -> Result<()> {
        match self {
            Self::Parquet(part) => part.write(group).map_err(|error| failed(path, error)),
            Self::Arrow(part) => part.write(group).map_err(|error| failed(path, error)),
        }
    }
}

/// How much of a table with so many columns is encoded at once, as a page for each.
fn group_bytes(columns: usize) -> usize {
    (columns * MIN_PAGE_BYTES).clamp(GATHER_BYTES, ROW_GROUP_BYTES / 8)
}

/// The memory of a writer of so many columns. A wide table's pages make it more than the usual.
pub fn writer_bytes(columns: usize) -> usize {
    WRITER_BYTES + GROUP_COPIES * (group_bytes(columns) - GATHER_BYTES)
}

/// An unfinished part. Only one attempt at it ever leaves the hidden folder.
///
/// Its bytes depend on its rows alone, and not on the batches that they come in.
pub struct PartWriter {
    partition: u32,
    path: PathBuf,
    cutter: Cutter,
    encoder: Encoder,
    rows: u64,
}

impl PartWriter {
    /// Starts a part's file.
    pub fn create(plan: &OutputPlan, partition: u32, attempt: u64) -> Result<Self> {
        Self::create_short_of(plan, partition, attempt, 0)
    }

    /// For a task that has `shortfall_bytes` less memory than it needs. That much of each row group
    /// waits in a temporary file.
    #[doc(hidden)]
    pub fn create_short_of(
        plan: &OutputPlan,
        partition: u32,
        attempt: u64,
        shortfall_bytes: usize,
    ) -> Result<Self> {
        let path = plan.attempts.join(attempt_name(partition, attempt));
        let storage = storage::of(&path)?;
        let file = storage.create(&path).map_err(|error| failed(&path, error))?;
        let (mut declared, categories) = plan.schema.as_written();
        declared.metadata.insert(METADATA_KEY, plan.metadata(partition));
        let (plain, codec) = (plan.schema.plain().clone(), plan.compression);
        let group_bytes = group_bytes(plain.fields().len());
        let encoder = match plan.format {
            Format::Parquet => {
                let room_bytes = (ROW_GROUP_BYTES + group_bytes).saturating_sub(shortfall_bytes);
                let folder = plan.attempts.clone();
                let stash = Stash::new(room_bytes, move || storage.temporary_file(&folder));
                let part = ParquetPart::new(
                    file,
                    (declared, categories),
                    plain,
                    codec,
                    &plan.sorted_by,
                    stash,
                );
                Encoder::Parquet(Box::new(part.map_err(|error| failed(&path, error))?))
            }
            Format::Arrow => {
                let part = ArrowPart::new(
                    file,
                    || storage.temporary_file(&plan.attempts),
                    (declared, categories),
                    plain,
                    codec,
                );
                Encoder::Arrow(Box::new(part.map_err(|error| failed(&path, error))?))
            }
        };
        Ok(Self { partition, path, cutter: Cutter::new(group_bytes), encoder, rows: 0 })
    }

    /// Appends rows of the plain schema.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        self.cutter.push(batch, &mut |group| self.encoder.write(&self.path, group))
    }

    /// Ends the file. It is safe on disk only after the call that this returns, which waits for the
    /// disk, and gives the rows.
    pub fn finish(self) -> Result<impl FnOnce() -> Result<u64> + Send + 'static> {
        let (rows, path) = (self.rows, self.path.clone());
        let file = self.end_file()?;
        Ok(move || file.finish().map(|_| rows).map_err(|error| failed(&path, error)))
    }

    /// The same, and the call then leaves the part's receipt. It was made from so many rows, and if it
    /// is of a broadcast merge, has `matched` those of the small side.
    #[doc(hidden)]
    pub fn finish_with_receipt(
        self,
        receipts: Arc<Receipts>,
        counts: Counts,
        matched: Bytes,
    ) -> Result<impl FnOnce() -> Result<()> + Send + 'static> {
        let (partition, rows, path) = (self.partition, self.rows, self.path.clone());
        let file = self.end_file()?;
        Ok(move || {
            let bytes = file.finish().map_err(|error| failed(&path, error))?;
            let part = FinishedPart { attempt: receipts.attempt, rows, bytes, counts };
            receipts.add(&Receipt::Part { partition, part, matched })
        })
    }

    fn end_file(self) -> Result<Box<dyn NewFile>> {
        let Self { path, mut cutter, mut encoder, .. } = self;
        cutter.flush(&mut |group| encoder.write(&path, group))?;
        match encoder {
            Encoder::Parquet(part) => part.finish().map_err(|error| failed(&path, error)),
            Encoder::Arrow(part) => part.finish().map_err(|error| failed(&path, error)),
        }
    }
}

fn failed(path: &Path, cause: impl Display) -> Error {
    ErrorKind::Output.at(path, format!("cannot be written: {cause}"))
}
