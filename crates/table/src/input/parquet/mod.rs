//! Opens Parquet files, and reads their row groups in plain types.

mod calendar;
mod codecs;
mod decoder;
mod entries;
mod fixed_lists;
mod footer;
mod headers;
mod levels;
mod measured;
mod metered;
mod numbers;
mod pages;
mod release;
mod row_group;
mod sizes;
mod small_pages;
#[cfg(test)]
mod tests;
mod times;
mod values;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::timezone::Tz;
use arrow_schema::{DataType, Field, Fields, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use self::calendar::LegacyCalendar;
use self::decoder::Selection;
use self::entries::Chunk;
use self::footer::{Footer, RowCount};
use self::headers::PageKind;
use self::pages::{Pages, dictionary_strings};
use self::row_group::RowGroupReader;
use self::sizes::{Sample, decoded_bytes, needs_sample};
pub use self::times::TimeChoices;
use self::times::{Int96, TimeMender, declared_schema};
use crate::coded::Strings;
use crate::error::{decoding, decoding_as};
use crate::limits::{MAX_CATEGORY_BYTES, MAX_NESTING, SAMPLED_ROW_GROUPS};
use crate::piece::{BatchSize, NextRows, Rows, Unit};
use crate::schema::logical::with_extensions;
use crate::schema::{Categories, pandas, plain_type, with_type};
use crate::storage::{Fetched, FileReader, StoredFile};
use crate::workspace::{self, Workspace};
use crate::{ErrorKind, Result};

/// Most dictionaries of short strings are within this much of the start of their chunks.
const DICTIONARY_BYTES: u64 = 64 << 10;

pub struct ParquetFile {
    file: StoredFile,
    declared: Schema,
    footer: Footer,
    /// The columns in plain types. If INT96 times are read as nanoseconds, the columns follow a second
    /// time, with those as microseconds.
    readings: Vec<Fields>,
    calendar: Option<LegacyCalendar>,
}

impl ParquetFile {
    pub fn open(file: &StoredFile) -> Result<Self> {
        let path = &file.path;
        let reader = file.open()?;
        let mut footer = decoding_as("Parquet", path, || Footer::read(&reader, None))?;
        let stored = footer.metadata.clone();
        // A list or a map takes two levels of Parquet.
        let leaves = stored.file_metadata().schema_descr().columns();
        if let Some(leaf) = leaves.iter().find(|leaf| leaf.path().parts().len() > 2 * MAX_NESTING) {
            let name = &leaf.path().parts()[0];
            return Err(ErrorKind::Unsupported
                .at(path, format!("nests {name:?} deeper than the limit of {MAX_NESTING}")));
        }
        decoding_as("Parquet", path, || {
            let found = ArrowReaderMetadata::try_new(stored, ArrowReaderOptions::new())?;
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

            if columns.columns().iter().any(|leaf| is_interval(leaf.self_type())) {
                let raw = SchemaDescriptor::new(without_intervals(&columns.root_schema_ptr())?);
                footer = Footer::read(&reader, Some(raw))?;
            }
            let reading = |declared: &Schema| {
                let fields = declared.fields().iter().zip(columns.root_schema().get_fields());
                let plain = Schema::new(
                    fields.map(|(field, stored)| plain_field(field, stored)).collect::<Fields>(),
                );
                let options = ArrowReaderOptions::new().with_schema(Arc::new(plain));
                let checked = ArrowReaderMetadata::try_new(footer.metadata.clone(), options)?;
                Ok::<_, ParquetError>(checked.schema().fields().clone())
            };
            let may_wrap = !from_spark
                && columns.columns().iter().any(|leaf| leaf.physical_type() == Physical::INT96);
            let mut readings = vec![reading(&declared)?];
            if may_wrap {
                readings.push(reading(&declared_schema(&found, Int96::Micros))?);
            }
            Ok::<_, ParquetError>(Self {
                file: file.clone(),
                footer,
                readings,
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

    fn stored(&self) -> &SchemaDescriptor {
        self.footer.metadata.file_metadata().schema_descr()
    }

    fn row_group(&self, file: &FileReader, index: u64) -> Result<RowGroupMetaData> {
        decoding_as("Parquet", &self.file.path, || self.footer.row_group(file, index))
    }

    /// Where the `wanted` chunks of some row groups lie, up to `most_bytes` of each. Damage is for their
    /// reader to report.
    pub fn chunk_ranges(
        &self,
        file: &FileReader,
        row_groups: impl Iterator<Item = u64>,
        wanted: impl Fn(&str, &ColumnChunkMetaData) -> bool,
        most_bytes: u64,
    ) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for group in row_groups.map_while(|index| self.row_group(file, index).ok()) {
            for chunk in group.columns() {
                if chunk.column_path().parts().first().is_some_and(|name| wanted(name, chunk)) {
                    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
                    let [start, len] = [start, chunk.compressed_size()].map(i64::unsigned_abs);
                    ranges.push(start..start.saturating_add(len.min(most_bytes)));
                }
            }
        }
        ranges
    }

    /// Its row groups, as far as they hold `wanted` columns.
    pub fn units(&self, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<Unit>> {
        let leaves = self.stored().columns().iter().enumerate();
        let leaves =
            leaves.filter(|(_, leaf)| leaf.path().parts().first().is_some_and(|name| wanted(name)));
        let mut samples = Vec::from_iter(leaves.map(|(leaf, _)| (leaf, None)));
        let (path, file) = (&self.file.path, &self.file.open()?);
        let workspace = workspace::unlimited();
        let sample_every = self.footer.row_groups().div_ceil(SAMPLED_ROW_GROUPS);
        let file = &Fetched::heads(file, || {
            let sampled = (0..self.footer.row_groups()).step_by(sample_every.max(1) as usize);
            self.chunk_ranges(
                file,
                sampled,
                |name, chunk| wanted(name) && needs_sample(chunk),
                DICTIONARY_BYTES,
            )
        });
        let mut count = RowCount::default();
        let mut units = Vec::new();
        for index in 0..self.footer.row_groups() {
            let group = self.row_group(file, index)?;
            count.add(&group);
            let mut bytes = 0u64;
            for (leaf, sample) in &mut samples {
                let metadata = group.column(*leaf);
                let is_due = sample.is_none() || index.is_multiple_of(sample_every);
                if is_due && metadata.num_values() > 0 && needs_sample(metadata) {
                    let chunk = Chunk { path, file, metadata, workspace: &*workspace };
                    // Damage is for the task that reads the chunk to report.
                    *sample =
                        Some(decoding("Parquet", path, || Sample::of(chunk)).unwrap_or_default());
                }
                bytes = bytes.saturating_add(decoded_bytes(metadata, sample.unwrap_or_default()));
            }
            let rows = group.num_rows().unsigned_abs();
            units.push(Unit {
                span: index..index + 1,
                rows,
                bytes,
                lines: rows,
                ..Unit::default()
            });
        }
        decoding_as("Parquet", path, || {
            count.check(self.footer.metadata.file_metadata().num_rows())
        })?;
        Ok(units)
    }

    /// The greatest value of a `uint64` column in some row groups, if their statistics all give it.
    pub fn greatest_unsigned(&self, name: &str, row_groups: &Range<u64>) -> Option<u64> {
        self.declared
            .field_with_name(name)
            .ok()
            .filter(|field| *field.data_type() == DataType::UInt64)?;
        let leaves = self.stored().columns();
        let leaf = leaves.iter().position(|leaf| leaf.path().parts() == [name])?;
        let file = self.file.open().ok()?;
        let mut greatest = 0;
        for index in row_groups.clone() {
            let group = self.row_group(&file, index).ok()?;
            // Old writers compared these as signed numbers.
            let stated = group.column(leaf).statistics().filter(|s| !s.is_min_max_deprecated())?;
            greatest = greatest.max(u64::from_le_bytes(stated.max_bytes_opt()?.try_into().ok()?));
        }
        Some(greatest)
    }

    /// Adds the dictionaries of a column of strings.
    pub fn categories(&self, column: usize, into: &mut Categories) -> Result<()> {
        let stored = self.stored();
        let Some(leaf) =
            (0..stored.num_columns()).find(|leaf| stored.get_column_root_idx(*leaf) == column)
        else {
            return Ok(());
        };
        let file = self.file.open()?;
        let file = Fetched::heads(&file, || {
            let is_own = |name: &str, _: &_| name == self.declared.field(column).name();
            self.chunk_ranges(&file, 0..self.footer.row_groups(), is_own, DICTIONARY_BYTES / 4)
        });
        for index in 0..self.footer.row_groups() {
            let group = self.row_group(&file, index)?;
            if group.num_rows() <= 0 {
                continue;
            }
            let read_dictionary = || {
                let mut pages = Pages::of(&file, group.column(leaf))?;
                let first = pages.peek()?.filter(|page| page.kind == PageKind::Dictionary);
                first
                    .filter(|page| page.bytes <= MAX_CATEGORY_BYTES as u64)
                    .map(|_| pages.read())
                    .transpose()
            };
            let values =
                decoding_as("Parquet", &self.file.path, read_dictionary)?.and_then(|page| {
                    dictionary_strings(page.buffer())
                        .map(|value| String::from_utf8(value.to_vec()).ok())
                        .collect()
                });
            if !into.add(values) {
                break;
            }
        }
        Ok(())
    }

    /// Reads some top-level columns of some row groups. They come in the file's order.
    pub fn read(
        self: Arc<Self>,
        (file, mut row_groups): (FileReader, Range<u64>),
        columns: &[usize],
        size: BatchSize,
        choices: TimeChoices<'_>,
        strings: Strings,
        workspace: Arc<dyn Workspace>,
    ) -> Result<NextRows> {
        let mut calendar = self.calendar.clone();
        if let Some(calendar) = &mut calendar
            && calendar.zone.as_ref().is_none_or(|zone| zone.parse::<Tz>().is_err())
        {
            calendar.zone = choices.spark_zone.cloned().or(calendar.zone.take());
        }
        let (path, stored) = (self.file.path.clone(), self.stored());
        let is_wanted =
            |leaf: &usize| columns.binary_search(&stored.get_column_root_idx(*leaf)).is_ok();
        let leaves = Vec::from_iter((0..stored.num_columns()).filter(is_wanted));
        let plain =
            (self.readings.len() == 1 && calendar.is_none()).then(|| self.readings[0].clone());
        let mender = TimeMender {
            path: path.clone(),
            retyped: choices.retyped,
            calendar,
            leaves: leaves.iter().map(|leaf| stored.column(*leaf).physical_type()).collect(),
        };
        let mask = ProjectionMask::roots(stored, columns.iter().copied());
        let levels = |fields| parquet_to_arrow_field_levels(stored, mask.clone(), Some(fields));
        let readings =
            decoding_as("Parquet", &path, || self.readings.iter().map(levels).collect())?;
        let metadata = self.footer.metadata.clone();
        let selection = Arc::new(Selection {
            path,
            file,
            metadata,
            leaves,
            readings,
            plain,
            strings,
            size,
            workspace,
        });
        let mut reader: Option<RowGroupReader> = None;
        Ok(Box::new(move || {
            let path = &selection.path;
            loop {
                if let Some(reader) = &mut reader
                    && let Some((mut readings, ends_batch)) =
                        decoding("Parquet", path, || reader.next())?
                {
                    let batch = mender.mend(readings.remove(0), readings.pop())?;
                    return Ok(Some(Rows { batch, ends_batch }));
                }
                reader = None;
                let Some(index) = row_groups.next() else { return Ok(None) };
                let group = self.row_group(&selection.file, index)?;
                reader = Some(decoding("Parquet", path, || {
                    RowGroupReader::new(selection.clone(), group)
                })?);
            }
        }))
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
