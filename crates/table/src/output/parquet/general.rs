//! Encodes a column that has no encoder of our own, through the parquet crate.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{FieldRef, Schema};
use arrow_select::concat::concat;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{Type, TypePtr};

use super::floats;
use super::output::Output;
use super::stash::{Stash, Stashed};
use crate::cut::{overhead_bytes, span_bytes};

/// The crate's writers each hold a table and a compressor. A part with more such leaves than this keeps
/// their rows until the row group ends, and then has one column's writers at a time.
pub const MAX_OPEN_LEAVES: usize = 32;
/// A column with more leaves than this has no dictionaries, whose empty tables alone would take too much.
const MAX_DICTIONARIES: usize = 256;

/// One column of one row group.
pub struct GeneralColumn {
    plain: FieldRef,
    stored: TypePtr,
    leaves: usize,
    properties: WriterPropertiesPtr,
    stash: Stash,
    /// One for each leaf, or none if the rows are kept.
    writers: Vec<ArrowColumnWriter>,
    kept: Vec<KeptRows>,
    kept_bytes: usize,
}

enum KeptRows {
    Held(ArrayRef),
    /// As an Arrow stream.
    Filed(Stashed),
}

impl GeneralColumn {
    pub fn new(
        (plain, stored): (FieldRef, TypePtr),
        leaves: usize,
        properties: WriterPropertiesPtr,
        stash: Stash,
        keeps_rows: bool,
    ) -> Result<Self> {
        let (writers, kept) = (Vec::new(), Vec::new());
        let mut column =
            Self { plain, stored, leaves, properties, stash, writers, kept, kept_bytes: 0 };
        if !keeps_rows {
            column.writers = column.new_writers()?;
        }
        Ok(column)
    }

    fn new_writers(&self) -> Result<Vec<ArrowColumnWriter>> {
        let mut properties = self.properties.clone();
        if self.leaves > MAX_DICTIONARIES {
            let builder = Arc::unwrap_or_clone(properties).into_builder();
            properties = Arc::new(builder.set_dictionary_enabled(false).build());
        }
        // The crate makes writers only for all columns of a file.
        let root = Type::group_type_builder("").with_fields(vec![self.stored.clone()]).build()?;
        let file = SerializedFileWriter::new(std::io::sink(), Arc::new(root), properties)?;
        let schema = Arc::new(Schema::new([self.plain.clone()]));
        ArrowRowGroupWriterFactory::try_new(&file, schema)?
            .with_page_store_factory(Arc::new(self.stash.clone()))
            .create_column_writers(0)
    }

    /// Adds rows, and gives the memory that the column would take if all of it were held.
    pub fn write(&mut self, slices: &[ArrayRef]) -> Result<usize> {
        if self.writers.is_empty() {
            self.keep(slices)?;
            return Ok(self.estimated_bytes());
        }
        let rows = joined(slices)?;
        for (writer, leaf) in self.writers.iter_mut().zip(compute_leaves(&self.plain, &rows)?) {
            writer.write(&leaf)?;
        }
        Ok(self.estimated_bytes())
    }

    pub fn estimated_bytes(&self) -> usize {
        let encoded = self.writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes);
        self.kept_bytes + encoded.sum::<usize>()
    }

    fn keep(&mut self, slices: &[ArrayRef]) -> Result<()> {
        let values: usize = slices.iter().map(|slice| span_bytes(slice, 0, slice.len())).sum();
        // They are copied once more when they are encoded.
        let bytes = 2 * values + overhead_bytes(&[self.plain.clone()].into());
        self.kept_bytes += bytes;
        if self.stash.try_hold(bytes) {
            // With an empty slice, even a single one is copied, and holds no shard.
            let rows = joined(&[slices, &[slices[0].slice(0, 0)]].concat())?;
            self.kept.push(KeptRows::Held(rows));
            return Ok(());
        }
        let batch = RecordBatch::try_from_iter([("", joined(slices)?)])?;
        let filed = self.stash.put_in_file(|file| {
            Ok(StreamWriter::try_new(file, batch.schema_ref())?.write(&batch)?)
        })?;
        self.kept.push(KeptRows::Filed(filed));
        Ok(())
    }

    fn take_kept(&mut self) -> Result<ArrayRef> {
        let mut slices = Vec::new();
        for rows in self.kept.drain(..) {
            match rows {
                KeptRows::Held(rows) => slices.push(rows),
                KeptRows::Filed(stream) => {
                    let batch = StreamDecoder::new().decode(&mut Buffer::from(stream.load()?))?;
                    let batch = batch.ok_or(ParquetError::EOF("kept rows are cut short".into()))?;
                    slices.push(batch.column(0).clone());
                }
            }
        }
        joined(&slices)
    }

    pub fn close(mut self, group: &mut SerializedRowGroupWriter<'_, Output>) -> Result<()> {
        let mut unwritten = Vec::new().into_iter();
        if self.writers.is_empty() {
            self.writers = self.new_writers()?;
            let rows = self.take_kept()?;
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
