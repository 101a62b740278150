//! Encodes a part as Parquet.

use std::fs::File;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression as Codec, ZstdLevel};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use parquet::schema::types::ColumnPath;

use super::Compression;
use crate::hash::hash_rows;
use crate::limits::{ROW_GROUP_BYTES, ROW_GROUP_ROWS};

/// A column whose first values are nearly all different is not worth a dictionary.
const SAMPLE_ROWS: usize = 4096;
const MAX_DISTINCT_PERCENT: usize = 95;

pub struct ParquetPart {
    file: File,
    declared: Schema,
    plain: SchemaRef,
    compression: Compression,
    /// Made when the first rows have been seen.
    writer: Option<ArrowWriter<File>>,
}

impl ParquetPart {
    pub fn new(file: File, declared: Schema, plain: SchemaRef, compression: Compression) -> Self {
        Self { file, declared, plain, compression, writer: None }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.writer {
            Some(writer) => writer.write(batch),
            None => self.writer.insert(self.start(batch)?).write(batch),
        }
    }

    pub fn finish(mut self) -> Result<File> {
        self.writer
            .take()
            .map_or_else(|| self.start(&RecordBatch::new_empty(self.plain.clone())), Ok)?
            .into_inner()
    }

    /// Plain and declared types are stored alike, so the file only has to say which is meant.
    fn start(&self, first: &RecordBatch) -> Result<ArrowWriter<File>> {
        let metadata = self
            .declared
            .metadata()
            .iter()
            .map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        let mut properties = WriterProperties::builder()
            .set_compression(match self.compression {
                Compression::Snappy => Codec::SNAPPY,
                Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
                Compression::Lz4 => Codec::LZ4_RAW,
                Compression::None => Codec::UNCOMPRESSED,
            })
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_key_value_metadata(Some(metadata.collect()));
        for (field, column) in self.declared.fields().iter().zip(first.columns()) {
            if !matches!(field.data_type(), DataType::Dictionary(..)) && is_mostly_distinct(column)
            {
                properties = properties.set_column_dictionary_enabled(
                    ColumnPath::new(vec![field.name().clone()]),
                    false,
                );
            }
        }
        let mut properties = properties.build();
        add_encoded_arrow_schema_to_metadata(&self.declared, &mut properties);
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(true)
            .with_parquet_schema(ArrowSchemaConverter::new().convert(&self.declared)?);
        ArrowWriter::try_new_with_options(self.file.try_clone()?, self.plain.clone(), options)
    }
}

fn is_mostly_distinct(column: &ArrayRef) -> bool {
    let rows = column.len().min(SAMPLE_ROWS);
    let Ok(mut hashes) = hash_rows(&[column.slice(0, rows)], rows) else { return false };
    hashes.sort_unstable();
    hashes.dedup();
    hashes.len() * 100 > rows * MAX_DISTINCT_PERCENT
}
