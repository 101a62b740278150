//! A job's schema: what its files declare, and the plain types that it works in.

mod convert;
mod unify;

use std::sync::Arc;

use arrow_ipc::convert::IpcSchemaEncoder;
use arrow_ipc::writer::DictionaryTracker;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use self::convert::{convert, restore};
pub(crate) use self::unify::{Unifier, common_field};
use crate::{Error, ErrorKind, Result, hash};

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

    /// Finds key columns by name.
    pub(crate) fn keys(&self, names: &[String]) -> Result<Vec<usize>> {
        if names.is_empty() {
            return Err(ErrorKind::Key.says("at least one key is needed"));
        }
        names.iter().map(|name| self.key(name)).collect()
    }

    fn key(&self, name: &str) -> Result<usize> {
        let Some((index, field)) = self.declared.column_with_name(name) else {
            return Err(
                ErrorKind::Key.says(format!("there is no column {name:?}; {}", self.closest(name)))
            );
        };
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

    fn closest(&self, name: &str) -> String {
        const SHOWN: usize = 5;
        let mut names = Vec::from_iter(self.declared.fields().iter().map(|field| field.name()));
        let all = names.len() <= SHOWN;
        names.sort_by_cached_key(|other| {
            strsim::levenshtein(&name.to_lowercase(), &other.to_lowercase())
        });
        let names =
            Vec::from_iter(names.iter().take(SHOWN).map(|name| format!("{name:?}"))).join(", ");
        format!("the {} are {names}", if all { "columns" } else { "closest" })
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
