//! Opens Parquet files, and reads their row groups in plain types.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::find::unreadable;
use crate::Result;
use crate::error::decoding;
use crate::schema::{plain_type, rewrite, with_type};

pub struct ParquetFile {
    path: PathBuf,
    declared: Schema,
    /// The footer, set to give plain types.
    footer: ArrowReaderMetadata,
}

impl ParquetFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| unreadable(path, &error))?;
        decoding(path, || {
            let found = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?;
            let (declared, columns) = (declared_schema(&found), found.parquet_schema());
            let fields = declared.fields().iter().zip(columns.root_schema().get_fields());
            let plain = Schema::new(
                fields.map(|(field, stored)| plain_field(field, stored)).collect::<Fields>(),
            );
            let options = ArrowReaderOptions::new().with_schema(Arc::new(plain));
            let footer = if columns.columns().iter().any(|leaf| is_interval(leaf.self_type())) {
                let raw = SchemaDescriptor::new(without_intervals(&columns.root_schema_ptr())?);
                ArrowReaderMetadata::load(&file, options.with_parquet_schema(Arc::new(raw)))?
            } else {
                ArrowReaderMetadata::try_new(found.metadata().clone(), options)?
            };
            check_row_counts(footer.metadata())?;
            Ok::<_, ParquetError>(Self { path: path.to_owned(), declared, footer })
        })
    }

    pub fn declared(&self) -> &Schema {
        &self.declared
    }

    /// Each row group's rows, and an estimate of its decoded bytes.
    pub fn row_groups(&self) -> impl Iterator<Item = (u64, u64)> {
        self.footer.metadata().row_groups().iter().map(|group| {
            let bytes = group.columns().iter().map(decoded_bytes).fold(0, u64::saturating_add);
            (group.num_rows().unsigned_abs(), bytes)
        })
    }

    pub fn read(&self, row_groups: Range<usize>, batch_rows: usize) -> Result<Reader> {
        let file = File::open(&self.path).map_err(|error| unreadable(&self.path, &error))?;
        let batches = decoding(&self.path, || {
            ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.footer.clone())
                .with_row_groups(row_groups.collect())
                .with_batch_size(batch_rows)
                .build()
        })?;
        Ok(Reader { path: self.path.clone(), batches })
    }
}

pub struct Reader {
    path: PathBuf,
    batches: ParquetRecordBatchReader,
}

impl Reader {
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        decoding(&self.path, || self.batches.next().transpose())
    }
}

/// Spark's INT96 times hold microseconds, and often years that nanoseconds cannot reach.
fn declared_schema(footer: &ArrowReaderMetadata) -> Schema {
    let mut schema = Schema::clone(footer.schema());
    let from_spark = schema.metadata().iter().any(|(key, _)| key.starts_with("org.apache.spark."));
    let has_int96 = footer
        .parquet_schema()
        .columns()
        .iter()
        .any(|leaf| leaf.physical_type() == Physical::INT96);
    if from_spark && has_int96 {
        let in_micros = |data_type| match data_type {
            DataType::Timestamp(TimeUnit::Nanosecond, None) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            other => other,
        };
        schema.fields = schema
            .fields
            .iter()
            .map(|field| with_type(field, rewrite(field.data_type(), &in_micros)))
            .collect();
    }
    schema
}

fn plain_field(declared: &Field, stored: &Type) -> Field {
    let fits_64_bits = matches!(
        stored,
        Type::PrimitiveType { physical_type: Physical::INT32 | Physical::INT64, .. }
            | Type::PrimitiveType {
                physical_type: Physical::FIXED_LEN_BYTE_ARRAY,
                type_length: ..=8,
                ..
            }
    );
    let plain = match *declared.data_type() {
        DataType::Decimal128(precision @ ..=18, scale) if fits_64_bits => {
            DataType::Decimal64(precision, scale)
        }
        ref other => plain_type(other),
    };
    with_type(declared, plain)
}

fn is_interval(leaf: &Type) -> bool {
    leaf.get_basic_info().converted_type() == ConvertedType::INTERVAL
}

/// Makes intervals bare bytes, since the Arrow reader would drop either their months or their days.
fn without_intervals(node: &TypePtr) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    Ok(match &**node {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(without_intervals).collect::<Result<_, _>>()?;
            Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields })
        }
        leaf if is_interval(leaf) => Arc::new(
            Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(12)
                .with_repetition(info.repetition())
                .with_id(info.has_id().then(|| info.id()))
                .build()?,
        ),
        _ => node.clone(),
    })
}

/// A damaged count in a row group would drop rows in silence. Some old writers leave the total 0.
fn check_row_counts(footer: &ParquetMetaData) -> Result<(), ParquetError> {
    let counts = || footer.row_groups().iter().map(|group| group.num_rows());
    let total = footer.file_metadata().num_rows();
    if counts().any(|rows| rows < 0) || total != 0 && counts().fold(0, i64::saturating_add) != total
    {
        return Err(ParquetError::General("its row groups do not add up to its rows".to_owned()));
    }
    Ok(())
}

fn decoded_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    let values = chunk.num_values().unsigned_abs();
    let stored = chunk.uncompressed_size().unsigned_abs();
    let width = match chunk.column_type() {
        Physical::BOOLEAN => 1,
        Physical::INT32 | Physical::FLOAT => 4,
        Physical::INT64 | Physical::INT96 | Physical::DOUBLE => 8,
        Physical::FIXED_LEN_BYTE_ARRAY => chunk.column_descr().type_length().unsigned_abs().into(),
        Physical::BYTE_ARRAY => {
            // A dictionary hides the size of repeated strings. Failing a count, the bounds hint at it.
            let bounds = chunk
                .statistics()
                .and_then(|stats| stats.min_bytes_opt().zip(stats.max_bytes_opt()));
            let guess = || {
                values
                    .saturating_mul(bounds.map_or(0, |(min, max)| min.len().min(max.len()) as u64))
            };
            let text = chunk
                .unencoded_byte_array_data_bytes()
                .map_or_else(|| guess().max(stored), i64::unsigned_abs);
            return text.saturating_add(values.saturating_mul(4));
        }
    };
    values.saturating_mul(width)
}
