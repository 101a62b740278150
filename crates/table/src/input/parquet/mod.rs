//! Opens Parquet files, and reads their row groups in plain types.

mod calendar;
mod footer;
mod release;
mod times;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::timezone::Tz;
use arrow_schema::{DataType, Field, Fields, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataOptions};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use self::calendar::LegacyCalendar;
pub use self::times::TimeChoices;
use self::times::{Int96, Reader, declared_schema};
use crate::error::decoding_as;
use crate::limits::{MAX_CATEGORY_BYTES, MAX_NESTING};
use crate::piece::{NextBatch, Unit};
use crate::schema::logical::with_extensions;
use crate::schema::{Categories, pandas, plain_type, with_type};
use crate::storage::StoredFile;
use crate::{ErrorKind, Result};

pub struct ParquetFile {
    file: StoredFile,
    declared: Schema,
    /// The footer, set to give plain types.
    footer: ArrowReaderMetadata,
    /// If it has INT96 times that are read as nanoseconds: the footer, set to read them as µs.
    in_micros: Option<ArrowReaderMetadata>,
    calendar: Option<LegacyCalendar>,
}

impl ParquetFile {
    pub fn open(file: &StoredFile) -> Result<Self> {
        let path = &file.path;
        let reader = file.open()?;
        let stored =
            decoding_as("Parquet", path, || footer::read(&reader, ParquetMetaDataOptions::new()))?;
        // A list or a map takes two levels of Parquet.
        let leaves = stored.file_metadata().schema_descr().columns();
        if let Some(leaf) = leaves.iter().find(|leaf| leaf.path().parts().len() > 2 * MAX_NESTING) {
            let name = &leaf.path().parts()[0];
            return Err(ErrorKind::Unsupported
                .at(path, format!("nests {name:?} deeper than the limit of {MAX_NESTING}")));
        }
        decoding_as("Parquet", path, || {
            let found = ArrowReaderMetadata::try_new(Arc::new(stored), ArrowReaderOptions::new())?;
            let from_spark = found
                .schema()
                .metadata()
                .iter()
                .any(|(key, _)| key.starts_with("org.apache.spark."));
            let columns = found.parquet_schema();
            let declared =
                declared_schema(&found, if from_spark { Int96::Instants } else { Int96::Nanos });
            let writer = found.metadata().file_metadata().created_by().unwrap_or_default();
            let mut declared =
                pandas::with_categoricals(declared, writer.starts_with("fastparquet"));
            let calendar = LegacyCalendar::take_from(&mut declared.metadata);
            let mut metadata = found.metadata().clone();
            if columns.columns().iter().any(|leaf| is_interval(leaf.self_type())) {
                let raw = SchemaDescriptor::new(without_intervals(&columns.root_schema_ptr())?);
                let options = ParquetMetaDataOptions::new().with_schema(Arc::new(raw));
                metadata = Arc::new(footer::read(&reader, options)?);
            }
            let reading = |declared: &Schema| {
                let fields = declared.fields().iter().zip(columns.root_schema().get_fields());
                let plain = Schema::new(
                    fields.map(|(field, stored)| plain_field(field, stored)).collect::<Fields>(),
                );
                ArrowReaderMetadata::try_new(
                    metadata.clone(),
                    ArrowReaderOptions::new().with_schema(Arc::new(plain)),
                )
            };
            let may_wrap = !from_spark
                && columns.columns().iter().any(|leaf| leaf.physical_type() == Physical::INT96);
            let in_micros =
                may_wrap.then(|| reading(&declared_schema(&found, Int96::Micros))).transpose()?;
            Ok::<_, ParquetError>(Self {
                file: file.clone(),
                footer: reading(&declared)?,
                in_micros,
                calendar,
                declared: with_extensions(
                    with_enums_as_text(declared, columns.root_schema()),
                    columns,
                ),
            })
        })
    }

    pub fn declared(&self) -> &Schema {
        &self.declared
    }

    /// Its row groups, as far as they hold `wanted` columns.
    pub fn units(&self, wanted: &dyn Fn(&str) -> bool) -> Vec<Unit> {
        let leaves = self.footer.parquet_schema().columns().iter();
        let wanted = Vec::from_iter(
            leaves.map(|leaf| leaf.path().parts().first().is_some_and(|name| wanted(name))),
        );
        let units = (0..).zip(self.footer.metadata().row_groups()).map(|(index, group)| {
            let chunks = group.columns().iter().zip(&wanted).filter(|(_, wanted)| **wanted);
            let (rows, bytes) = (
                group.num_rows().unsigned_abs(),
                chunks.map(|(chunk, _)| decoded_bytes(chunk)).fold(0, u64::saturating_add),
            );
            Unit { span: index..index + 1, rows, bytes, lines: rows, ..Unit::default() }
        });
        units.collect()
    }

    /// The greatest value of a `uint64` column in some row groups, if their statistics all give it.
    pub fn greatest_unsigned(&self, name: &str, row_groups: &Range<u64>) -> Option<u64> {
        self.declared
            .field_with_name(name)
            .ok()
            .filter(|field| *field.data_type() == DataType::UInt64)?;
        let leaves = self.footer.parquet_schema().columns();
        let leaf = leaves.iter().position(|leaf| leaf.path().parts() == [name])?;
        let groups = self.footer.metadata().row_groups();
        let mut greatest = 0;
        for group in groups.get(row_groups.start as usize..row_groups.end as usize)? {
            // Old writers compared these as signed numbers.
            let stated = group.column(leaf).statistics().filter(|s| !s.is_min_max_deprecated())?;
            greatest = greatest.max(u64::from_le_bytes(stated.max_bytes_opt()?.try_into().ok()?));
        }
        Some(greatest)
    }

    /// Adds the dictionaries of a column of strings.
    pub fn categories(&self, column: usize, into: &mut Categories) -> Result<()> {
        let stored = self.footer.parquet_schema();
        let Some(leaf) =
            (0..stored.num_columns()).find(|leaf| stored.get_column_root_idx(*leaf) == column)
        else {
            return Ok(());
        };
        let file = Arc::new(self.file.open()?);
        for group in self.footer.metadata().row_groups().iter().filter(|group| group.num_rows() > 0)
        {
            let first = || {
                SerializedPageReader::new(
                    file.clone(),
                    group.column(leaf),
                    group.num_rows() as usize,
                    None,
                )?
                .get_next_page()
            };
            let values = match decoding_as("Parquet", &self.file.path, first)? {
                Some(Page::DictionaryPage { buf, .. }) if buf.len() <= MAX_CATEGORY_BYTES => {
                    let mut rest = &buf[..];
                    let values = std::iter::from_fn(|| {
                        let len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
                        Some(
                            rest.split_off(..len as usize)
                                .and_then(|value| String::from_utf8(value.to_vec()).ok()),
                        )
                    });
                    values.collect()
                }
                _ => None,
            };
            if !into.add(values) {
                break;
            }
        }
        Ok(())
    }

    /// Reads some top-level columns, which come in the file's order.
    pub fn read(
        &self,
        row_groups: Range<u64>,
        columns: &[usize],
        batch_rows: usize,
        choices: TimeChoices<'_>,
    ) -> Result<NextBatch> {
        let row_groups = row_groups.start as usize
            ..(row_groups.end as usize).min(self.footer.metadata().num_row_groups());
        let start = |footer: &ArrowReaderMetadata| {
            let file = self.file.open()?;
            decoding_as("Parquet", &self.file.path, || {
                ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone())
                    .with_projection(ProjectionMask::roots(
                        footer.parquet_schema(),
                        columns.iter().copied(),
                    ))
                    .with_row_groups(row_groups.clone().collect())
                    .with_batch_size(batch_rows)
                    .build()
            })
        };
        let in_micros = self.in_micros.as_ref().map(start).transpose()?;
        let mut calendar = self.calendar.clone();
        if let Some(calendar) = &mut calendar
            && calendar.zone.as_ref().is_none_or(|zone| zone.parse::<Tz>().is_err())
        {
            calendar.zone = choices.spark_zone.cloned().or(calendar.zone.take());
        }
        let stored = self.footer.parquet_schema();
        let leaves = (0..stored.num_columns())
            .filter(|leaf| columns.binary_search(&stored.get_column_root_idx(*leaf)).is_ok())
            .map(|leaf| stored.column(leaf).physical_type());
        let mut reader = Reader {
            path: self.file.path.clone(),
            batches: start(&self.footer)?,
            in_micros,
            retyped: choices.retyped,
            calendar,
            leaves: leaves.collect(),
        };
        Ok(Box::new(move || reader.next_batch()))
    }
}

/// The Arrow reader takes Parquet's enums for bytes.
fn with_enums_as_text(mut schema: Schema, stored: &Type) -> Schema {
    let fields = schema.fields.iter().zip(stored.get_fields()).map(|(field, stored)| {
        let is_enum = stored.get_basic_info().converted_type() == ConvertedType::ENUM;
        if is_enum && *field.data_type() == DataType::Binary {
            Arc::new(with_type(field, DataType::Utf8))
        } else {
            field.clone()
        }
    });
    schema.fields = fields.collect();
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
