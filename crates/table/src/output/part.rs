//! Writes one attempt at one part, and syncs it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;

use super::arrow::ArrowPart;
use super::names::attempt_name;
use super::parquet::{ParquetPart, Stash};
use super::plan::OutputPlan;
use crate::cut::Cutter;
use crate::format::METADATA_KEY;
use crate::limits::{
    GATHER_BYTES, GROUP_COPIES, MIN_PAGE_BYTES, ROW_GROUP_BYTES, STEPS_PER_FILE, WRITER_BYTES,
};
use crate::storage::Written;
use crate::{Counts, Error, ErrorKind, Format, Result, RowGroupSize, storage};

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

impl OutputPlan {
    /// Groups are smaller where files or row groups are to be small, since those end with a group.
    pub(super) fn group_bytes(&self) -> usize {
        let options = self.layout.options;
        let of_file = options.file_bytes.map(|bytes| bytes / STEPS_PER_FILE);
        let of_row_group = match options.row_group {
            Some(RowGroupSize::Bytes(bytes)) => Some(bytes / 8),
            _ => None,
        };
        let usual = group_bytes(self.schema.plain().fields().len());
        of_file
            .into_iter()
            .chain(of_row_group)
            .fold(usual, |least, bytes| least.min(bytes.max(1) as usize))
    }
}

/// The memory of a writer of so many columns. A wide table's pages make it more than the usual.
pub fn writer_bytes(columns: usize) -> usize {
    WRITER_BYTES + GROUP_COPIES * (group_bytes(columns) - GATHER_BYTES)
}

/// An unfinished part. Only one attempt at it ever leaves the hidden folder.
///
/// Its bytes depend on its rows alone, and not on the batches that they come in.
pub struct PartWriter {
    path: PathBuf,
    /// The columns that the file has, if not all that it is given.
    kept: Option<Vec<usize>>,
    cutter: Cutter,
    encoder: Encoder,
    rows: u64,
}

impl PartWriter {
    /// Starts a part's file.
    pub fn create(plan: &OutputPlan, partition: u32, attempt: u64) -> Result<Self> {
        Self::create_short_of(
            plan,
            (&attempt_name(partition, attempt, 0), None),
            Some(partition),
            0,
        )
    }

    /// For a task that has `shortfall_bytes` less memory than it needs. That much of each row group
    /// waits in a temporary file.
    pub(super) fn create_short_of(
        plan: &OutputPlan,
        (name, destination): (&str, Option<PathBuf>),
        partition: Option<u32>,
        shortfall_bytes: usize,
    ) -> Result<Self> {
        let path = plan.attempts.join(name);
        let storage = storage::of(&path)?;
        let file = match destination {
            Some(destination) => storage.create_part(&path, &destination),
            None => storage.create(&path),
        };
        let file = file.map_err(|error| failed(&path, error))?;
        let (mut declared, categories) = plan.schema.as_written();
        declared.metadata.insert(METADATA_KEY, plan.metadata(partition));
        let (plain, codec) = (plan.schema.plain().clone(), (plan.compression, plan.layout.options));
        let group_bytes = plan.group_bytes();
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
        let kept = plan.layout.kept.clone();
        Ok(Self { path, kept, cutter: Cutter::new(group_bytes), encoder, rows: 0 })
    }

    /// Appends rows of the plain schema.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        let batch = self.own_columns(batch)?;
        self.cutter.push(&batch, &mut |group| self.encoder.write(&self.path, group))
    }

    /// The same for a caller that cuts the groups itself.
    pub(super) fn write_group(&mut self, group: &[RecordBatch]) -> Result<()> {
        let group = group.iter().filter(|slice| slice.num_rows() > 0);
        let group = group.map(|slice| self.own_columns(slice)).collect::<Result<Vec<_>>>()?;
        self.rows += group.iter().map(|slice| slice.num_rows() as u64).sum::<u64>();
        if group.is_empty() { Ok(()) } else { self.encoder.write(&self.path, &group) }
    }

    fn own_columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        Ok(self.kept.as_ref().map_or(Ok(batch.clone()), |kept| batch.project(kept))?)
    }

    pub(super) fn rows(&self) -> u64 {
        self.rows
    }

    /// About the size that the file would have if it ended with the last whole group.
    pub(super) fn estimated_bytes(&self) -> u64 {
        match &self.encoder {
            Encoder::Parquet(part) => part.estimated_bytes() as u64,
            Encoder::Arrow(part) => part.estimated_bytes() as u64,
        }
    }

    /// Has all rows so far encoded and compressed.
    pub(super) fn end_row_group(&mut self) -> Result<()> {
        self.cutter.flush(&mut |group| self.encoder.write(&self.path, group))?;
        match &mut self.encoder {
            Encoder::Parquet(part) => {
                part.end_row_group().map_err(|error| failed(&self.path, error))
            }
            Encoder::Arrow(_) => Ok(()),
        }
    }

    /// Ends the file. It is safe on disk only after the call that this returns, which waits for the
    /// disk, and gives the rows.
    pub fn finish(self) -> Result<impl FnOnce() -> Result<u64> + Send + 'static> {
        let rows = self.rows;
        let sync = self.finish_counting_bytes()?;
        Ok(move || sync().map(|_| rows))
    }

    /// The same, with a call that says what has been written.
    pub(super) fn finish_counting_bytes(
        mut self,
    ) -> Result<impl FnOnce() -> Result<Written> + Send + 'static> {
        self.end_row_group()?;
        let Self { path, encoder, .. } = self;
        let mut file = match encoder {
            Encoder::Parquet(part) => part.finish().map_err(|error| failed(&path, error))?,
            Encoder::Arrow(part) => part.finish().map_err(|error| failed(&path, error))?,
        };
        file.close();
        Ok(move || file.finish().map_err(|error| failed(&path, error)))
    }
}

fn failed(path: &Path, cause: impl Display) -> Error {
    ErrorKind::Output.at(path, format!("cannot be written: {cause}"))
}
