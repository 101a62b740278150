//! What an operator knows of the rows that it is given.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;

use crate::Result;
use crate::error::malformed;
use crate::keys::Keys;

/// The columns of one side.
pub struct Operand<'a> {
    /// In plain types.
    pub schema: &'a SchemaRef,
    /// Where its keys are among its columns.
    pub key_columns: &'a [usize],
}

/// A stage's sides, and the keys that they share.
pub struct Operands<'a> {
    pub keys: &'a Keys,
    pub sides: Vec<Operand<'a>>,
}

impl<'a> Operands<'a> {
    pub fn side(&self, side: usize) -> Result<&Operand<'a>> {
        self.sides.get(side).ok_or_else(malformed)
    }

    pub fn schema(&self, side: usize) -> Result<&'a SchemaRef> {
        Ok(self.side(side)?.schema)
    }

    /// The key columns of a side's batch, in their common types.
    pub fn key_values(&self, side: usize, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.extract(batch, self.side(side)?.key_columns)
    }
}

/// The memory that an operator asks for, with that of the writer behind it.
pub struct Memory {
    /// It cannot work with less.
    pub needed: usize,
    /// The scratch memory with which it would keep nothing in the store.
    pub wanted: usize,
}
