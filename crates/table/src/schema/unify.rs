//! Settles one schema for files that differ. Columns match by name, and types meet where that
//! loses nothing.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Metadata, Schema};

use super::categories::{self, with_wide_indices};
use super::names::Members;
use super::{Categories, TableSchema, counted, geo, note, notes, plain_type, with_type};
use crate::{ErrorKind, Result};

struct Column<'a> {
    field: Field,
    /// The file that gave the column its type.
    typed_by: &'a Path,
    files: usize,
}

#[derive(Default)]
pub struct Unifier<'a> {
    columns: Vec<Column<'a>>,
    by_name: HashMap<String, usize>,
    /// The first file's, with what the notes of later files need.
    metadata: Option<Metadata>,
    first_width: Option<usize>,
    /// Some column's type is not that of the first file that has it.
    has_widened: bool,
    files: usize,
}

impl<'a> Unifier<'a> {
    pub fn add(&mut self, path: &'a Path, schema: &Schema) -> Result<()> {
        self.files += 1;
        let metadata = self.metadata.get_or_insert_with(|| schema.metadata().clone());
        for (key, value) in notes::context(schema.metadata()) {
            if !metadata.contains_key(key) {
                metadata.insert(key, value.clone());
            }
        }
        self.first_width.get_or_insert(schema.fields().len());
        let mut seen = HashSet::new();
        for field in schema.fields() {
            let name = field.name();
            if !seen.insert(name) {
                return Err(ErrorKind::Schema.at(path, format!("has two columns named {name:?}")));
            }
            let index = *self.by_name.entry(name.clone()).or_insert(self.columns.len());
            let Some(column) = self.columns.get_mut(index) else {
                self.columns.push(Column { field: Field::clone(field), typed_by: path, files: 1 });
                continue;
            };
            column.files += 1;
            if column.field == **field {
                continue;
            }
            let common = common_field(&column.field, field).ok_or_else(|| {
                let (here, there) = (described(field), described(&column.field));
                let other = column.typed_by.display();
                let conflict =
                    format!("has the column {name:?} as {here}, but {other} has it as {there}");
                ErrorKind::Schema.at(
                    path,
                    format!("{conflict}, and no type holds both; choose one with --types, or leave it out with --columns"),
                )
            })?;
            if common.data_type() != column.field.data_type() {
                column.typed_by = path;
                self.has_widened = true;
            }
            column.field = common;
        }
        Ok(())
    }

    /// The columns come in `order`, or as the files have them. One that `has_changed` is left out,
    /// or has another type.
    pub fn finish(
        mut self,
        order: Option<&indexmap::IndexSet<&String>>,
        categories: &HashMap<String, Categories>,
        has_changed: impl Fn(&str) -> bool,
    ) -> TableSchema {
        const WARNINGS: usize = 10;
        if let Some(order) = order {
            self.columns.sort_by_key(|column| order.get_index_of(column.field.name()));
        }
        let lacking =
            Vec::from_iter(self.columns.iter().filter(|column| column.files < self.files));
        for (index, column) in lacking.iter().enumerate().take(WARNINGS) {
            let (name, files, more) =
                (column.field.name(), self.files - column.files, lacking.len() - index - 1);
            let more = if index + 1 == WARNINGS && more > 0 {
                format!("; so are {more} more columns")
            } else {
                String::new()
            };
            tracing::warn!(
                "the column {name:?} is missing in {files} of {} files, and is null there{more}",
                self.files
            );
        }
        let fields = self.columns.into_iter().map(|Column { field, files, .. }| {
            let nullable = field.is_nullable() || files < self.files;
            let field = if files < self.files { notes::with_nulls(field) } else { field };
            Categories::apply(categories.get(field.name()), field).with_nullable(nullable)
        });
        let fields = Vec::from_iter(fields);
        let same_columns = self.first_width == Some(fields.len())
            && !self.has_widened
            && order.is_none()
            && !fields.iter().any(|field| has_changed(field.name()));
        let metadata = self.metadata.unwrap_or_default();
        let metadata = Metadata::from_iter(metadata.iter().filter(|(key, _)| {
            !OF_ONE_FILE.contains(&key.as_str())
                && (same_columns || !FOREIGN_SCHEMAS.contains(&key.as_str()))
        }));
        TableSchema::new(Schema::new_with_metadata(fields, metadata))
    }
}

/// A column's type, for a message.
pub fn described(field: &Field) -> String {
    if let Some(counted) = counted(field) {
        return counted;
    }
    if let Some(note) = note::parsed(field.metadata(), note::GEO) {
        return format!("shapes in the coordinate system {}", note["crs"]["name"]);
    }
    match field.extension_type_name() {
        Some(name) => format!("{name}{}", field.extension_type_metadata().unwrap_or_default()),
        None => field.data_type().to_string(),
    }
}

/// Other engines believe these over the file's own columns.
const FOREIGN_SCHEMAS: [&str; 3] = ["parquet.avro.schema", "iceberg.schema", "huggingface"];
/// These describe the first file's rows, and would be false of an output's.
const OF_ONE_FILE: [&str; 2] = ["overhand", "content_defined_chunking"];

/// The column that holds the values of both, with the name and metadata of the first that has any.
pub fn common_field(a: &Field, b: &Field) -> Option<Field> {
    let all_null = |field: &Field| field.data_type().is_null();
    let nullable = a.is_nullable() || b.is_nullable() || all_null(a) || all_null(b);
    let model = if all_null(a) { b } else { a };
    // What says which values there can be holds only if both say it.
    let limits_values = |key: &str| {
        key.starts_with("_PL_ENUM") || key.starts_with("ARROW:extension:") || key == categories::KEY
    };
    let stated = |field: &Field| {
        Metadata::from_iter(field.metadata().iter().filter(|(key, _)| limits_values(key)))
    };
    // Two extension types may store different things alike, as months and days.
    let is_extension = |field: &Field| field.extension_type_name().is_some();
    if is_extension(a) && is_extension(b) && stated(a) != stated(b) || geo::disagree(a, b) {
        return None;
    }
    if !all_null(a) && !all_null(b) && counted(a) != counted(b) {
        return None;
    }
    let agreed = all_null(a) || all_null(b) || stated(a) == stated(b);
    let metadata = Metadata::from_iter(
        model.metadata().iter().filter(|(key, _)| agreed || !limits_values(key)),
    );
    let common = with_type(model, common_type(a.data_type(), b.data_type())?)
        .with_nullable(nullable)
        .with_metadata(metadata);
    let common = notes::inherit(common, &[a, b]);
    let is_ordered = agreed
        && [a, b].iter().all(|field| all_null(field) || field.dict_is_ordered() == Some(true));
    Some(if agreed { common } else { with_wide_indices(common) }.with_dict_is_ordered(is_ordered))
}

/// The type that holds the values of both. Where some values might not fit, as 64-bit integers in
/// a float, each is checked as it is converted.
pub fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let child = |a: &FieldRef, b: &FieldRef| common_field(a, b).map(Arc::new);
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => {
            common_type(values, other)?
        }
        (Interval(_), _) | (_, Interval(_)) => return None,
        _ if !a.is_nested() && plain_type(a) == plain_type(b) => a.clone(),
        _ if a.is_integer() && b.is_integer() => common_integer(a, b)?,
        _ if a.is_floating() && b.is_floating() => wider(a, b),
        (float, other) | (other, float) if float.is_floating() && other.is_integer() => Float64,
        _ if a.is_numeric() && b.is_numeric() => common_decimal(digits(a)?, digits(b)?)?,
        (Date32 | Date64, Date32 | Date64) => Date64,
        (Time32(x) | Time64(x), Time32(y) | Time64(y)) => if x > y { a } else { b }.clone(),
        (Duration(x), Duration(y)) => Duration(*x.max(y)),
        // Two zones name the same instants, but a time with no zone is not an instant.
        (Timestamp(x, zone), Timestamp(y, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*x.max(y), zone.clone())
        }

        (List(x), List(y)) => List(child(x, y)?),
        (List(x) | LargeList(x), List(y) | LargeList(y)) => LargeList(child(x, y)?),
        (FixedSizeList(x, n), FixedSizeList(y, m)) if n == m => FixedSizeList(child(x, y)?, *n),
        (Map(x, sorted), Map(y, also)) if sorted == also => Map(child(x, y)?, *sorted),
        (Struct(x), Struct(y)) => {
            let partners = Members::new(y, x);
            let optional = |field: &FieldRef| Arc::new(Field::clone(field).with_nullable(true));
            let mut others = Vec::from_iter(y.iter().map(Some));
            let mut members = Vec::new();
            for own in x {
                members.push(match partners.find(own.name()).and_then(|at| others[at].take()) {
                    Some(other) => child(own, other)?.as_ref().clone().with_name(own.name()).into(),
                    None => optional(own),
                });
            }
            members.extend(others.into_iter().flatten().map(optional));
            Struct(members.into())
        }
        _ => return None,
    })
}

fn wider(a: &DataType, b: &DataType) -> DataType {
    if a.primitive_width() >= b.primitive_width() { a } else { b }.clone()
}

fn common_integer(a: &DataType, b: &DataType) -> Option<DataType> {
    let (signed, unsigned) = match (a.is_signed_integer(), b.is_signed_integer()) {
        (true, false) => (a, b),
        (false, true) => (b, a),
        _ => return Some(wider(a, b)),
    };
    let holds_unsigned = match unsigned.primitive_width()? {
        1 => DataType::Int16,
        2 => DataType::Int32,
        _ => DataType::Int64,
    };
    Some(wider(signed, &holds_unsigned))
}

/// The digits before and after the point.
fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType::*;
    Some(match *data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            (i16::from(p) - i16::from(s), s.into())
        }
        _ => return None,
    })
}

fn common_decimal(a: (i16, i16), b: (i16, i16)) -> Option<DataType> {
    let scale = a.1.max(b.1);
    match (u8::try_from(a.0.max(b.0) + scale).ok()?, i8::try_from(scale).ok()?) {
        (precision @ ..=38, scale) => Some(DataType::Decimal128(precision, scale)),
        (precision @ ..=76, scale) => Some(DataType::Decimal256(precision, scale)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use arrow_schema::DataType::*;
    use arrow_schema::TimeUnit::*;

    use super::*;

    #[test]
    fn types_meet_only_where_nothing_is_lost() {
        let utc = Some("UTC".into());
        for (a, b, common) in [
            (Int32, Int64, Some(Int64)),
            (UInt32, Int8, Some(Int64)),
            (Int32, Float32, Some(Float64)),
            (Null, Utf8, Some(Utf8)),
            (Dictionary(Box::new(Int8), Box::new(Utf8)), Utf8, Some(Utf8)),
            (Decimal128(5, 2), Decimal128(10, 0), Some(Decimal128(12, 2))),
            (Int32, Decimal128(5, 2), Some(Decimal128(12, 2))),
            (
                Timestamp(Millisecond, None),
                Timestamp(Nanosecond, None),
                Some(Timestamp(Nanosecond, None)),
            ),
            (Timestamp(Millisecond, utc), Timestamp(Millisecond, None), None),
            (Float64, Decimal128(5, 2), None),
            (Int64, Utf8, None),
            (Binary, Utf8, None),
        ] {
            assert_eq!(common_type(&a, &b), common, "{a} and {b}");
            assert_eq!(common_type(&b, &a), common, "{b} and {a}");
        }
    }
}
