//! The columns that a split adds to its rows, for the partitioner and the operator to go by.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::error::malformed;
use crate::keys::KeyColumns;
use crate::partitioner::random_rank;
use crate::{Result, Route};

#[derive(Clone, Serialize, Deserialize)]
pub enum Added {
    /// A row's place in the input.
    Position,
    /// Its place in the random order.
    Rank,
    /// Its bucket among so many, by the hash of these keys.
    Bucket(KeyColumns, u32),
    /// How many of the input's rows it stands for, which is 1 until duplicates are dropped.
    Weight,
}

impl Added {
    pub fn field(&self) -> Field {
        let (name, data_type) = match self {
            Self::Position => ("position", DataType::UInt64),
            Self::Rank => ("rank", DataType::UInt64),
            Self::Bucket(..) => ("bucket", DataType::Int32),
            Self::Weight => ("weight", DataType::Int32),
        };
        Field::new(name, data_type, false)
    }

    /// For a batch whose first row is at `position` in the input.
    pub fn values(
        &self,
        batch: &RecordBatch,
        position: u64,
        seed: Option<u64>,
    ) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        let positions = position..position + rows as u64;
        Ok(match self {
            Self::Position => Arc::new(UInt64Array::from_iter_values(positions)),
            Self::Rank => {
                let seed = seed.ok_or_else(malformed)?;
                Arc::new(UInt64Array::from_iter_values(
                    positions.map(|place| random_rank(seed, place)),
                ))
            }
            Self::Bucket(keys, count) => {
                let buckets = Route::Keys(keys.values(batch)?).into_partitions(rows, *count)?;
                Arc::new(Int32Array::from_iter_values(buckets.into_iter().map(u32::cast_signed)))
            }
            Self::Weight => Arc::new(Int32Array::from_value(1, rows)),
        })
    }
}
