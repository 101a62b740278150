//! Encodes a part as an Arrow IPC file.

use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};
use arrow_schema::{ArrowError, DataType, Schema, SchemaRef};

use super::Compression;
use crate::schema::{contains, restore};

type Result<T> = std::result::Result<T, ArrowError>;

pub struct ArrowPart {
    writer: FileWriter<BufWriter<File>>,
    declared: SchemaRef,
    /// Which columns have dictionaries. A file has one for each column, which needs all its rows.
    has_dictionary: Vec<bool>,
    held: Vec<RecordBatch>,
}

impl ArrowPart {
    pub fn new(file: File, declared: Schema, compression: Compression) -> Result<Self> {
        let options = IpcWriteOptions::default().try_with_compression(match compression {
            Compression::Zstd => Some(CompressionType::ZSTD),
            Compression::Lz4 => Some(CompressionType::LZ4_FRAME),
            Compression::Snappy | Compression::None => None,
        })?;
        let is_dictionary = |part: &DataType| matches!(part, DataType::Dictionary(..));
        Ok(Self {
            writer: FileWriter::try_new_with_options(BufWriter::new(file), &declared, options)?,
            has_dictionary: declared
                .fields()
                .iter()
                .map(|field| contains(field.data_type(), &is_dictionary))
                .collect(),
            declared: Arc::new(declared),
            held: Vec::new(),
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.has_dictionary.contains(&true) {
            self.held.push(batch.clone());
            return Ok(());
        }
        self.append(batch, |_| None)
    }

    pub fn finish(mut self) -> Result<File> {
        let held = std::mem::take(&mut self.held);
        let mut encoded = vec![None; self.has_dictionary.len()];
        for index in
            (0..encoded.len()).filter(|index| self.has_dictionary[*index] && !held.is_empty())
        {
            let whole = arrow_select::concat::concat(&Vec::from_iter(
                held.iter().map(|batch| batch.column(index).as_ref()),
            ))?;
            encoded[index] = Some(restore(&whole, self.declared.field(index).data_type())?);
        }
        let mut start = 0;
        for batch in &held {
            self.append(batch, |index| {
                encoded[index].as_ref().map(|whole| whole.slice(start, batch.num_rows()))
            })?;
            start += batch.num_rows();
        }
        Ok(self.writer.into_inner()?.into_inner().map_err(std::io::Error::from)?)
    }

    fn append(
        &mut self,
        batch: &RecordBatch,
        encoded: impl Fn(usize) -> Option<ArrayRef>,
    ) -> Result<()> {
        let columns = self.declared.fields().iter().enumerate().map(|(index, field)| {
            encoded(index).map_or_else(|| restore(batch.column(index), field.data_type()), Ok)
        });
        self.writer
            .write(&RecordBatch::try_new(self.declared.clone(), columns.collect::<Result<_>>()?)?)
    }
}
