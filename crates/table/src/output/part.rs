//! Writes one attempt at one part, and syncs it.

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use super::arrow::ArrowPart;
use super::parquet::ParquetPart;
use super::{Format, METADATA_KEY, OutputPlan, staging};
use crate::{Error, ErrorKind, Result};

/// What the writer of a part reports.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct PartReceipt {
    /// The attempt that wrote it.
    pub attempt: u64,
    /// The rows that it has.
    pub rows: u64,
    /// The rows that it was made from.
    pub counts: crate::Counts,
}

enum Encoder {
    Parquet(Box<ParquetPart>),
    Arrow(Box<ArrowPart>),
}

/// An unfinished part. Only the attempt that the scheduler accepts ever leaves the hidden folder.
pub struct PartWriter {
    path: PathBuf,
    encoder: Encoder,
    rows: u64,
}

impl PartWriter {
    /// Starts a part's file.
    pub fn create(plan: &OutputPlan, partition: u32, attempt: u64) -> Result<Self> {
        let path = staging::attempt_path(&plan.staging, partition, attempt);
        let file = File::create_new(&path).map_err(|error| failed(&path, error))?;
        let mut declared = Schema::clone(plan.schema.declared());
        declared.metadata.insert(METADATA_KEY, plan.metadata(partition));
        let encoder = match plan.format {
            Format::Parquet => Encoder::Parquet(Box::new(ParquetPart::new(
                file,
                declared,
                plan.schema.plain().clone(),
                plan.compression,
            ))),
            Format::Arrow => {
                let part = ArrowPart::new(file, declared, plan.compression);
                Encoder::Arrow(Box::new(part.map_err(|error| failed(&path, error))?))
            }
        };
        Ok(Self { path, encoder, rows: 0 })
    }

    /// Appends rows of the plain schema.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        match &mut self.encoder {
            Encoder::Parquet(part) => part.write(batch).map_err(|error| failed(&self.path, error)),
            Encoder::Arrow(part) => part.write(batch).map_err(|error| failed(&self.path, error)),
        }
    }

    /// Ends the file. It is safe on disk only after the call that this returns, which waits for the
    /// disk, and gives the rows.
    pub fn finish(self) -> Result<impl FnOnce() -> Result<u64> + Send + 'static> {
        let Self { path, encoder, rows } = self;
        let file = match encoder {
            Encoder::Parquet(part) => part.finish().map_err(|error| failed(&path, error))?,
            Encoder::Arrow(part) => part.finish().map_err(|error| failed(&path, error))?,
        };
        Ok(move || file.sync_data().map(|()| rows).map_err(|error| failed(&path, error)))
    }
}

fn failed(path: &Path, cause: impl Display) -> Error {
    ErrorKind::Output.at(path, format!("cannot be written: {cause}"))
}
