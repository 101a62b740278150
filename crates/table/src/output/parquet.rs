//! Encodes a part as Parquet.

use std::fs::File;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression as Codec, ZstdLevel};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::Compression;
use crate::limits::{ROW_GROUP_BYTES, ROW_GROUP_ROWS};

pub struct ParquetPart(ArrowWriter<File>);

impl ParquetPart {
    /// Plain and declared types are stored alike, so the file only has to say which is meant.
    pub fn new(
        file: File,
        declared: &Schema,
        plain: &SchemaRef,
        compression: Compression,
    ) -> Result<Self> {
        let metadata = declared
            .metadata()
            .iter()
            .map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        let mut properties = WriterProperties::builder()
            .set_compression(match compression {
                Compression::Snappy => Codec::SNAPPY,
                Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
                Compression::Lz4 => Codec::LZ4_RAW,
                Compression::None => Codec::UNCOMPRESSED,
            })
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_key_value_metadata(Some(metadata.collect()))
            .build();
        add_encoded_arrow_schema_to_metadata(declared, &mut properties);
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(true)
            .with_parquet_schema(ArrowSchemaConverter::new().convert(declared)?);
        Ok(Self(ArrowWriter::try_new_with_options(file, plain.clone(), options)?))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.write(batch)
    }

    pub fn finish(self) -> Result<File> {
        self.0.into_inner()
    }
}
