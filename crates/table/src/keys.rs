//! A job's keys: their common types, and their form as bytes that compare like the values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, RecordBatch, make_array};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::{DataType, Field, Fields, Schema, SortOptions};
use serde::{Deserialize, Serialize};

use crate::error::malformed;
use crate::schema::{contains, convert};
use crate::{ErrorKind, Result, TableSchema, coded};

/// The columns that a stage partitions, sorts or joins by.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Keys {
    /// One column for each key, of the type that all sides meet in.
    schema: TableSchema,
    descending: Vec<bool>,
}

impl Keys {
    pub fn new(fields: Fields) -> Self {
        Self {
            descending: vec![false; fields.len()],
            schema: TableSchema::new(Schema::new(fields)),
        }
    }

    pub fn of(schema: &TableSchema, columns: &[usize]) -> Self {
        Self::new(
            columns.iter().map(|column| schema.declared().fields()[*column].clone()).collect(),
        )
    }

    pub fn descending(self, descending: Vec<bool>) -> Self {
        Self { descending, ..self }
    }

    pub fn fields(&self) -> impl Iterator<Item = (&Field, bool)> {
        self.schema
            .declared()
            .fields()
            .iter()
            .map(AsRef::as_ref)
            .zip(self.descending.iter().copied())
    }

    pub fn plain_types(&self) -> impl Iterator<Item = &DataType> {
        self.schema.plain().fields().iter().map(|key| key.data_type())
    }

    /// The key columns of a batch, in their common plain types.
    pub fn extract(&self, batch: &RecordBatch, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let keys = columns.iter().zip(self.schema.plain().fields()).map(|(index, key)| {
            let (column, to) =
                (batch.columns().get(*index).ok_or_else(malformed)?, key.data_type());
            convert(&coded::expand(column)?, to).map_err(|error| {
                let (name, from) = (batch.schema_ref().field(*index).name(), column.data_type());
                ErrorKind::Key.says(format!(
                    "the key {name:?} is {from}, and must be {to} to meet the other side's: {error}"
                ))
            })
        });
        keys.collect()
    }

    /// Like [`extract`](Self::extract), for a batch that has only the keys, in their order.
    pub fn extract_all(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.extract(batch, &Vec::from_iter(0..batch.num_columns()))
    }

    /// Rows whose bytes compare as the keys should: nulls last, both zeros equal, and NaN above all
    /// numbers and equal to itself.
    pub fn encode(&self, keys: &[ArrayRef]) -> Result<Rows> {
        let fields = keys.iter().zip(&self.descending).map(|(key, &descending)| {
            SortField::new_with_options(
                key.data_type().clone(),
                SortOptions { descending, nulls_first: false },
            )
        });
        Ok(RowConverter::new(fields.collect())?
            .convert_columns(&Vec::from_iter(keys.iter().map(canonical)))?)
    }
}

/// Keys, with their places among the columns of a batch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyColumns {
    pub keys: Keys,
    pub columns: Vec<usize>,
}

impl KeyColumns {
    pub fn of(schema: &TableSchema, columns: &[usize]) -> Self {
        Self { keys: Keys::of(schema, columns), columns: columns.to_vec() }
    }

    /// Takes each column with whether it is descending.
    pub fn ordered(schema: &TableSchema, order: &[(usize, bool)]) -> Self {
        let (columns, descending): (Vec<_>, _) = order.iter().copied().unzip();
        Self { keys: Keys::of(schema, &columns).descending(descending), columns }
    }

    pub fn values(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.extract(batch, &self.columns)
    }

    /// See [`Keys::encode`].
    pub fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        self.keys.encode(&self.values(batch)?)
    }
}

/// Equal floats get equal bits, at any depth.
pub fn canonical(key: &ArrayRef) -> ArrayRef {
    fn floats<T: ArrowPrimitiveType>(key: &ArrayRef, nan: T::Native) -> ArrayRef {
        Arc::new(key.as_primitive::<T>().unary::<_, T>(|value| {
            match value.partial_cmp(&T::default_value()) {
                None => nan,
                Some(std::cmp::Ordering::Equal) => T::default_value(),
                Some(_) => value,
            }
        }))
    }
    match key.data_type() {
        DataType::Float16 => {
            floats::<Float16Type>(key, <Float16Type as ArrowPrimitiveType>::Native::NAN)
        }
        DataType::Float32 => floats::<Float32Type>(key, f32::from_bits(0x7fc0_0000)),
        DataType::Float64 => floats::<Float64Type>(key, f64::from_bits(0x7ff8 << 48)),
        nested if contains(nested, &DataType::is_floating) => {
            let data = key.to_data();
            let parts =
                data.child_data().iter().map(|part| canonical(&make_array(part.clone())).to_data());
            let parts = parts.collect();
            // Only values have changed, so it is as valid as before.
            data.into_builder().child_data(parts).build().map_or(key.clone(), make_array)
        }
        _ => key.clone(),
    }
}

/// The first bytes of an encoded key as a number, which is quicker to compare and orders alike.
pub fn prefix(bytes: &[u8]) -> u128 {
    let padded = || std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    u128::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded))
}
