//! Encodes a column that has no encoder of our own, through the parquet crate.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{FieldRef, Schema};
use arrow_select::concat::concat;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{Type, TypePtr};

use super::floats;
use super::output::Output;
use crate::cut::{overhead_bytes, span_bytes};

/// The crate's writers each hold a table and a compressor. A part with more such leaves than this keeps
/// their rows until the row group ends, and then has one column's writers at a time.
pub const MAX_OPEN_LEAVES: usize = 32;
/// A column with more leaves than this has no dictionaries, whose empty tables alone would take too much.
const MAX_DICTIONARIES: usize = 256;

/// One column of one row group.
pub struct GeneralColumn {
    plain: FieldRef,
    factory: ArrowRowGroupWriterFactory,
    /// One for each leaf, or none if the rows are kept.
    writers: Vec<ArrowColumnWriter>,
    kept: Vec<ArrayRef>,
    kept_bytes: usize,
}

impl GeneralColumn {
    pub fn new(
        plain: FieldRef,
        stored: TypePtr,
        leaves: usize,
        mut properties: WriterPropertiesPtr,
        keeps_rows: bool,
    ) -> Result<Self> {
        if leaves > MAX_DICTIONARIES {
            properties = Arc::new(
                Arc::unwrap_or_clone(properties)
                    .into_builder()
                    .set_dictionary_enabled(false)
                    .build(),
            );
        }
        // The crate makes writers only for all columns of a file.
        let root = Type::group_type_builder("").with_fields(vec![stored]).build()?;
        let file = SerializedFileWriter::new(std::io::sink(), Arc::new(root), properties)?;
        let factory =
            ArrowRowGroupWriterFactory::try_new(&file, Arc::new(Schema::new([plain.clone()])))?;
        let writers = if keeps_rows { Vec::new() } else { factory.create_column_writers(0)? };
        Ok(Self { plain, factory, writers, kept: Vec::new(), kept_bytes: 0 })
    }

    /// Adds rows, and gives the memory that the column now takes.
    pub fn write(&mut self, slices: &[ArrayRef]) -> Result<usize> {
        if self.writers.is_empty() {
            // With an empty slice, even a single one is copied, and holds no shard.
            let rows = joined(&[slices, &[slices[0].slice(0, 0)]].concat())?;
            // They are copied once more when they are encoded.
            self.kept_bytes +=
                2 * span_bytes(&rows, 0, rows.len()) + overhead_bytes(&[self.plain.clone()].into());
            self.kept.push(rows);
            return Ok(self.kept_bytes);
        }
        for (writer, leaf) in
            self.writers.iter_mut().zip(compute_leaves(&self.plain, &joined(slices)?)?)
        {
            writer.write(&leaf)?;
        }
        Ok(self.writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum())
    }

    pub fn close(mut self, group: &mut SerializedRowGroupWriter<'_, Output>) -> Result<()> {
        let mut unwritten = Vec::new().into_iter();
        if self.writers.is_empty() {
            self.writers = self.factory.create_column_writers(0)?;
            let rows = joined(&std::mem::take(&mut self.kept))?;
            unwritten = compute_leaves(&self.plain, &rows)?.into_iter();
        }
        for mut writer in self.writers {
            if let Some(leaf) = unwritten.next() {
                writer.write(&leaf)?;
            }
            let mut chunk = writer.close()?;
            floats::mend_chunk(chunk.close_mut())?;
            chunk.append_to_row_group(group)?;
        }
        Ok(())
    }
}

fn joined(slices: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(concat(&Vec::from_iter(slices.iter().map(AsRef::as_ref)))?)
}
