//! Drops a partition's duplicates, puts its rows in an order of their own, or does both.

use arrow_array::RecordBatch;
use arrow_select::filter::filter_record_batch;
use serde::{Deserialize, Serialize};

use super::distinct::{Distinct, GROWTH};
use super::operands::{Memory, Operand, Operands};
use super::sort;
use crate::keys::KeyColumns;
use crate::scratch::{Block, Scratch, stream};
use crate::{Counts, Error, Result, Sink};

#[derive(Clone, Serialize, Deserialize)]
pub struct Arrange {
    pub distinct: Option<Distinct>,
    /// Rows that are equal in it keep their order.
    pub order: Option<KeyColumns>,
}

impl Arrange {
    pub fn description(&self) -> Option<&'static str> {
        match (&self.distinct, &self.order) {
            (Some(_), Some(_)) => Some("drop duplicates, order each partition"),
            (Some(_), None) => Some("drop duplicates"),
            (None, Some(_)) => Some("order each partition"),
            (None, None) => None,
        }
    }

    pub fn memory(&self, operands: &Operands<'_>, blocks: &[Block]) -> Result<Memory> {
        let Memory { needed, wanted } = sort::memory(operands, blocks)?;
        let copies = if self.distinct.is_some() { GROWTH } else { 1 };
        Ok(Memory { needed, wanted: copies * wanted })
    }

    pub fn run(
        &self,
        operands: &Operands<'_>,
        blocks: Vec<Block>,
        scratch: &dyn Scratch,
        sink: Sink<'_>,
    ) -> Result<Counts> {
        let schema = operands.schema(0)?;
        let firsts = self.distinct.as_ref();
        let firsts = firsts
            .map(|distinct| distinct.first_rows(schema, blocks.clone(), scratch))
            .transpose()?;
        let mut passed = 0;
        let mut choose = |batch: RecordBatch| {
            let Some((is_first, _)) = &firsts else { return Ok(batch) };
            let chosen = is_first.slice(passed, batch.num_rows());
            passed += batch.num_rows();
            Ok(filter_record_batch(&batch, &chosen.into())?)
        };
        let mut given = 0;
        let mut sink = |batch: &RecordBatch| {
            given += batch.num_rows() as u64;
            sink(batch)
        };
        match &self.order {
            Some(KeyColumns { keys, columns }) => {
                let by_order =
                    Operands { keys, sides: vec![Operand { schema, key_columns: columns }] };
                sort::run_on_chosen(&by_order, blocks, &mut choose, scratch, &mut sink)?;
            }
            None => stream(schema, blocks, &mut |batch| sink(&choose(batch.clone())?))?,
        }
        let input_rows = match firsts {
            None => given,
            Some((is_first, input_rows)) if is_first.count_set_bits() as u64 == given => input_rows,
            Some(_) => {
                return Err(Error::internal("not all distinct rows have reached their part"));
            }
        };
        Ok(Counts { rows: [input_rows, 0], ..Counts::default() })
    }
}
