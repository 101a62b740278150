//! A table's columns, as its files declare them and as a job works with them.

use std::sync::Arc;

use arrow_ipc::convert::IpcSchemaEncoder;
use arrow_ipc::writer::DictionaryTracker;
use arrow_schema::{DataType, Fields, Schema, SchemaRef};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::names::find_name;
use super::types::{contains, plain_type, with_type};
use super::{categories, notes};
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

    /// The schema that an output states, and the categories of each column.
    pub(crate) fn as_written(&self) -> (Schema, Vec<Vec<String>>) {
        let (schema, categories) = categories::take_out(&self.declared);
        (notes::detach(schema, &categories), categories)
    }

    /// The table with only these columns.
    pub(crate) fn project(&self, columns: &[usize]) -> Result<Self> {
        Ok(Self::new(self.declared.project(columns)?))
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

    pub(crate) fn key(&self, name: &str) -> Result<usize> {
        let index = self.find(name)?;
        let field = self.declared.field(index);
        let is_interval =
            contains(field.data_type(), &|part| matches!(part, DataType::Interval(_)));
        if is_interval || !hash::is_hashable(self.plain.field(index).data_type()) {
            return Err(ErrorKind::Key.says(format!(
                "the column {name:?} has the type {}; nested and interval columns cannot be keys, though a struct's members can",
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
