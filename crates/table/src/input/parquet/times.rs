//! Gives dates and times the unit, the zone and the calendar that their writer meant.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampNanosecondType};
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Schema, TimeUnit};
use arrow_select::zip::zip;
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type as Physical;
use parquet::file::metadata::ParquetMetaData;

use super::calendar::LegacyCalendar;

use crate::schema::{retype, rewrite, with_type};
use crate::{ErrorKind, Result};

/// What the user has said of a file's times.
pub struct TimeChoices<'a> {
    /// For each column that is read, the plain type that the user chose, if any.
    pub retyped: Vec<Option<DataType>>,
    pub spark_zone: Option<&'a String>,
}

/// Checks or rebases the times of a file's batches.
pub struct TimeMender {
    pub path: PathBuf,
    pub retyped: Vec<Option<DataType>>,
    pub calendar: Option<LegacyCalendar>,
    /// How each leaf of the columns is stored.
    pub leaves: Vec<Physical>,
}

impl TimeMender {
    /// `in_micros` is a second reading, which shows whether a time has wrapped in the first.
    pub fn mend(&self, batch: RecordBatch, in_micros: Option<RecordBatch>) -> Result<RecordBatch> {
        if in_micros.is_none() && self.calendar.is_none() || batch.num_columns() == 0 {
            return Ok(batch);
        }
        let mut leaves = self.leaves.iter().copied();
        let mut columns = Vec::new();
        for (place, field) in batch.schema_ref().fields().iter().enumerate() {
            let refuse = |what: &str| {
                ErrorKind::Unsupported
                    .at(&self.path, format!("in column {:?}: {what}", field.name()))
            };
            let mut column = batch.column(place).clone();
            if let Some(micros) = in_micros.as_ref().map(|batch| batch.column(place)) {
                column = choose_reading(&column, micros, self.retyped[place].as_ref())?.ok_or_else(|| {
                    refuse(
                        "it has INT96 times outside the years 1677 to 2262, which nanoseconds cannot hold; read them in microseconds with --types COLUMN:timestamp, or leave a nested column out with --columns",
                    )
                })?;
            }
            if let Some(calendar) = &self.calendar {
                column = calendar.rebase(&column, &mut leaves).map_err(|error| {
                    refuse(error.to_string().trim_start_matches("External error: "))
                })?;
            }
            columns.push((field.name(), column));
        }
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}

/// The reading of a column that suits the type that was `chosen` for it, or `None` if neither does. A
/// row's value never depends on the rows that were read with it, since those differ with the memory.
fn choose_reading(
    nanos: &ArrayRef,
    micros: &ArrayRef,
    chosen: Option<&DataType>,
) -> Result<Option<ArrayRef>> {
    let nano_times = nanos.as_primitive_opt::<TimestampNanosecondType>();
    let times = nano_times.zip(micros.as_primitive_opt::<TimestampMicrosecondType>());
    Ok(match (times, chosen) {
        (Some(_), Some(DataType::Timestamp(..) | DataType::Date32)) => Some(micros.clone()),
        (Some((nano_times, micro_times)), Some(text @ DataType::LargeUtf8)) => {
            let is_sound = BooleanArray::from_binary(nano_times, micro_times, is_same_time);
            Some(zip(&is_sound, &retype(nanos, text)?, &retype(micros, text)?)?)
        }
        _ => (!has_wrapped(&nanos.to_data(), &micros.to_data())).then(|| nanos.clone()),
    })
}

fn is_same_time(nanos: i64, micros: i64) -> bool {
    nanos.div_euclid(1000) == micros
}

fn has_wrapped(nanos: &ArrayData, micros: &ArrayData) -> bool {
    if nanos.data_type() == micros.data_type()
        || !matches!(nanos.data_type(), DataType::Timestamp(..))
    {
        return nanos
            .child_data()
            .iter()
            .zip(micros.child_data())
            .any(|(nanos, micros)| has_wrapped(nanos, micros));
    }
    (0..nanos.len()).any(|row| {
        nanos.is_valid(row)
            && !is_same_time(nanos.buffer::<i64>(0)[row], micros.buffer::<i64>(0)[row])
    })
}

/// How times that are stored as INT96 are read. The type itself says nothing of unit or zone.
#[derive(Clone, Copy, PartialEq)]
pub enum Int96 {
    Nanos,
    Micros,
    /// Spark's: microseconds in UTC, often with years that nanoseconds cannot reach.
    Instants,
}

/// The file's schema, with its times as their writer meant them.
pub fn declared_schema(footer: &ArrowReaderMetadata, int96: Int96) -> Schema {
    let mut schema = Schema::clone(footer.schema());
    let leaves =
        RefCell::new(footer.parquet_schema().columns().iter().map(|leaf| leaf.physical_type()));
    // Where a writer had to change a unit, the reader gives UTC in place of the column's zone.
    let written = written_schema(footer.metadata())
        .filter(|written| written.fields().len() == schema.fields().len());
    let fields = schema.fields.iter().enumerate().map(|(index, field)| {
        let zones = written.as_ref().map(|written| zones_in(written.field(index).data_type()));
        let zones = RefCell::new(
            zones
                .filter(|zones| zones.len() == zones_in(field.data_type()).len())
                .unwrap_or_default(),
        );
        let mend = |data_type: DataType| {
            let is_leaf = !data_type.is_nested() || matches!(data_type, DataType::Dictionary(..));
            match (data_type, is_leaf.then(|| leaves.borrow_mut().next()).flatten()) {
                (DataType::Timestamp(unit, zone), stored) => {
                    let is_int96 = stored == Some(Physical::INT96);
                    let in_micros =
                        is_int96 && int96 != Int96::Nanos && unit == TimeUnit::Nanosecond;
                    let zone = zone
                        .map(|zone| zones.borrow_mut().pop_front().unwrap_or(zone))
                        .or((is_int96 && int96 == Int96::Instants).then(|| "UTC".into()));
                    DataType::Timestamp(if in_micros { TimeUnit::Microsecond } else { unit }, zone)
                }
                // Written back as `Date64`, it would be a bare integer to other engines.
                (DataType::Date64, Some(Physical::INT32)) => DataType::Date32,
                (other, _) => other,
            }
        };
        with_type(field, rewrite(field.data_type(), &mend))
    });
    schema.fields = fields.collect();
    schema
}

/// The Arrow schema that the writer stored, if any.
fn written_schema(footer: &ParquetMetaData) -> Option<Schema> {
    let entry = footer
        .file_metadata()
        .key_value_metadata()?
        .iter()
        .find(|entry| entry.key == ARROW_SCHEMA_META_KEY)?;
    arrow_ipc::convert::try_schema_from_ipc_buffer(
        &BASE64_STANDARD.decode(entry.value.as_ref()?).ok()?,
    )
    .ok()
}

/// The zones of the times in a type, in the order that [`rewrite`] meets them.
fn zones_in(data_type: &DataType) -> VecDeque<Arc<str>> {
    let zones = RefCell::new(VecDeque::new());
    rewrite(data_type, &|part| {
        if let DataType::Timestamp(_, Some(zone)) = &part {
            zones.borrow_mut().push_back(zone.clone());
        }
        part
    });
    zones.into_inner()
}
