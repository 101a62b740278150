//! A job's schema: what its files declare, and the plain types that it works in.

pub(crate) mod categories;
mod convert;
mod counts;
mod geo;
pub(crate) mod logical;
mod names;
pub(crate) mod notes;
pub(crate) mod pandas;
pub(crate) mod spark;
mod unify;

use std::sync::Arc;

use arrow_ipc::convert::IpcSchemaEncoder;
use arrow_ipc::writer::DictionaryTracker;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use self::categories::Categories;
pub(crate) use self::convert::{convert, overflow, restore, retype, uuids_as_text};
pub(crate) use self::counts::counted;
pub(crate) use self::names::{Aliases, find_name, folded, warn_of_twins};
pub(crate) use self::unify::{Unifier, common_field, described};
use crate::limits::MAX_NESTING;
use crate::{Error, ErrorKind, Format, Result, hash};

/// The columns of a table, in two forms.
///
/// *Declared* types are those of the inputs, and of the outputs. *Plain* types hold the same values
/// in the form that is cheapest to move: dictionaries and views are resolved, strings have 64-bit
/// offsets, small decimals have 64 bits, and intervals are Parquet's 12 bytes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub struct TableSchema {
    declared: SchemaRef,
    plain: SchemaRef,
}

impl TableSchema {
    /// The schema of a table with these declared columns.
    pub fn new(declared: Schema) -> Self {
        let plain = declared.fields().iter().map(|field| {
            let data_type = match field.data_type() {
                &DataType::Decimal128(precision @ ..=18, scale) => {
                    DataType::Decimal64(precision, scale)
                }
                other => plain_type(other),
            };
            with_type(field, data_type)
        });
        Self {
            plain: Arc::new(Schema::new(plain.collect::<Fields>())),
            declared: Arc::new(declared),
        }
    }

    /// The columns as files declare them.
    pub fn declared(&self) -> &SchemaRef {
        &self.declared
    }

    /// The columns as batches and shards hold them.
    pub fn plain(&self) -> &SchemaRef {
        &self.plain
    }

    /// The schema that an output states, and the categories of each column.
    pub(crate) fn as_written(&self) -> (Schema, Vec<Vec<String>>) {
        let (schema, categories) = categories::take_out(&self.declared);
        (notes::detach(schema, &categories), categories)
    }

    /// Finds key columns by name.
    pub(crate) fn keys(&self, names: &[String]) -> Result<Vec<usize>> {
        if names.is_empty() {
            return Err(ErrorKind::Key.says("at least one key is needed"));
        }
        names.iter().map(|name| self.key(name)).collect()
    }

    pub(crate) fn find(&self, name: &str) -> Result<usize> {
        let names = self.declared.fields().iter().map(|field| field.name()).collect();
        find_name(&names, name).map_err(|what| ErrorKind::Key.says(what))
    }

    fn key(&self, name: &str) -> Result<usize> {
        let index = self.find(name)?;
        let field = self.declared.field(index);
        let is_interval =
            contains(field.data_type(), &|part| matches!(part, DataType::Interval(_)));
        if is_interval || !hash::is_hashable(self.plain.field(index).data_type()) {
            return Err(ErrorKind::Key.says(format!(
                "the column {name:?} has the type {}; nested and interval columns cannot be keys",
                field.data_type()
            )));
        }
        Ok(index)
    }
}

impl From<TableSchema> for Bytes {
    fn from(schema: TableSchema) -> Self {
        let mut dictionaries = DictionaryTracker::new(false);
        let mut encoder = IpcSchemaEncoder::new().with_dictionary_tracker(&mut dictionaries);
        Self::copy_from_slice(encoder.schema_to_fb(&schema.declared).finished_data())
    }
}

impl TryFrom<Bytes> for TableSchema {
    type Error = Error;

    fn try_from(bytes: Bytes) -> Result<Self> {
        let schema =
            arrow_ipc::root_as_schema(&bytes).map_err(|error| ErrorKind::Internal.says(error))?;
        Ok(Self::new(arrow_ipc::convert::try_fb_to_schema(schema)?))
    }
}

/// The plain form of a declared type, apart from the narrowing of decimals.
pub(crate) fn plain_type(declared: &DataType) -> DataType {
    use DataType::*;
    rewrite(declared, &|data_type| match data_type {
        Dictionary(_, values) => plain_type(&values),
        Utf8 | Utf8View => LargeUtf8,
        Binary | BinaryView => LargeBinary,
        ListView(item) => List(item),
        LargeListView(item) => LargeList(item),
        Interval(_) => FixedSizeBinary(12),
        other => other,
    })
}

/// The column in a type that `output` can hold and other engines can read, or why there is none.
pub(crate) fn storable(field: Field, output: Format) -> Result<Field, String> {
    use DataType::*;
    let (name, for_parquet) = (field.name(), output == Format::Parquet);
    if depth(field.data_type()) > MAX_NESTING {
        return Err(format!("nests {name:?} deeper than the limit of {MAX_NESTING}"));
    }
    let stored = |part| match part {
        RunEndEncoded(_, values) => values.data_type().clone(),
        Timestamp(TimeUnit::Second, zone) if for_parquet => Timestamp(TimeUnit::Millisecond, zone),
        Time32(TimeUnit::Second) if for_parquet => Time32(TimeUnit::Millisecond),
        Date64 if for_parquet => Date32,
        Interval(arrow_schema::IntervalUnit::MonthDayNano) if for_parquet => {
            Interval(arrow_schema::IntervalUnit::DayTime)
        }
        ListView(item) if for_parquet => List(item),
        LargeListView(item) if for_parquet => LargeList(item),
        // Parquet stores these alike, and older readers reject a schema that names them.
        Utf8View if for_parquet => LargeUtf8,
        BinaryView if for_parquet => LargeBinary,
        Decimal32(precision, scale) | Decimal64(precision, scale) if for_parquet => {
            Decimal128(precision, scale)
        }
        other => other,
    };
    let data_type = rewrite(field.data_type(), &|part| match stored(part) {
        Dictionary(index, values) => Dictionary(index, Box::new(stored(*values))),
        other => other,
    });
    let is_unfit = |part: &DataType| match part {
        Union(..) | RunEndEncoded(..) => true,
        Dictionary(index, values) => {
            values.is_nested() || !index.is_integer() || matches!(**values, Dictionary(..))
        }
        Struct(fields) => fields.is_empty(),
        FixedSizeBinary(len) | FixedSizeList(_, len) => !(0..=1 << 26).contains(len),
        _ => false,
    };
    match contains(&data_type, &is_unfit) {
        true => {
            Err(format!("has the column {name:?} of the type {data_type}, which is not supported"))
        }
        false => Ok(field.with_data_type(data_type)),
    }
}

fn depth(data_type: &DataType) -> usize {
    1 + children(data_type).into_iter().map(depth).max().unwrap_or(0)
}

/// The types that are nested directly in a type.
pub(crate) fn children(data_type: &DataType) -> Vec<&DataType> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => {
            vec![item.data_type()]
        }
        Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        _ => Vec::new(),
    }
}

/// Applies `change` to a type and to every type nested in it, innermost first.
pub(crate) fn rewrite(data_type: &DataType, change: &impl Fn(DataType) -> DataType) -> DataType {
    use DataType::*;
    let child = |field: &FieldRef| Arc::new(with_type(field, rewrite(field.data_type(), change)));
    change(match data_type {
        List(item) => List(child(item)),
        LargeList(item) => LargeList(child(item)),
        ListView(item) => ListView(child(item)),
        LargeListView(item) => LargeListView(child(item)),
        FixedSizeList(item, len) => FixedSizeList(child(item), *len),
        Map(entries, sorted) => Map(child(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        other => other.clone(),
    })
}

/// Applies `change` to each field that has no others nested in it, in the order of Parquet's columns.
pub(crate) fn map_leaves(field: &Field, change: &mut impl FnMut(Field) -> Field) -> Field {
    use DataType::*;
    let mut child = |field: &FieldRef| Arc::new(map_leaves(field, change));
    let data_type = match field.data_type() {
        List(item) => List(child(item)),
        LargeList(item) => LargeList(child(item)),
        ListView(item) => ListView(child(item)),
        LargeListView(item) => LargeListView(child(item)),
        FixedSizeList(item, len) => FixedSizeList(child(item), *len),
        Map(entries, sorted) => Map(child(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        _ => return change(field.clone()),
    };
    with_type(field, data_type)
}

/// Whether the type, or one nested in it, passes `test`.
pub(crate) fn contains(data_type: &DataType, test: &impl Fn(&DataType) -> bool) -> bool {
    let found = std::cell::Cell::new(false);
    rewrite(data_type, &|part| {
        found.set(found.get() || test(&part));
        part
    });
    found.get()
}

pub(crate) fn with_type(field: &Field, data_type: DataType) -> Field {
    field.clone().with_data_type(data_type)
}
