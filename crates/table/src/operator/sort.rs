//! Sorts a partition's rows by the keys. Equal keys stay in input order.

use arrow_array::{RecordBatch, UInt32Array};
use arrow_row::Rows;
use arrow_select::take::take_record_batch;

use super::operands::{Memory, Operands};
use super::runs::Runs;
use crate::cut::{output_rows, row_bytes};
use crate::keys::prefix;
use crate::scratch::{Block, Scratch, chunks, whole, working_bytes};
use crate::{Result, Sink};

pub fn memory(operands: &Operands<'_>, blocks: &[Block]) -> Result<Memory> {
    let bytes = working_bytes(operands.schema(0)?, blocks);
    Ok(Memory { needed: bytes, wanted: bytes })
}

/// Sorts the rows at once if they fit, and otherwise as runs.
pub fn run(
    operands: &Operands<'_>,
    blocks: Vec<Block>,
    scratch: &dyn Scratch,
    sink: Sink<'_>,
) -> Result<()> {
    let schema = operands.schema(0)?;
    let mut chunks = chunks(schema, blocks, scratch.memory_bytes());
    if chunks.len() == 1 {
        return sort_batch(operands, &whole(schema, chunks.remove(0))?, sink);
    }
    let mut runs = Runs::new(schema.clone(), scratch);
    for chunk in chunks {
        runs.add(|sink| sort_batch(operands, &whole(schema, chunk)?, sink))?;
    }
    runs.merge(&|batch| encoded_keys(operands, batch), sink)
}

fn encoded_keys(operands: &Operands<'_>, batch: &RecordBatch) -> Result<Rows> {
    operands.keys.encode(&operands.key_values(0, batch)?)
}

fn sort_batch(operands: &Operands<'_>, batch: &RecordBatch, sink: Sink<'_>) -> Result<()> {
    let rows = encoded_keys(operands, batch)?;
    let mut order = Vec::from_iter(rows.iter().map(|row| prefix(row.data())).zip(0u32..));
    order.sort_unstable();
    // Most keys end within the prefix. The others are sorted again among those that share it, stably.
    for tied in order.chunk_by_mut(|a, b| a.0 == b.0) {
        if tied.len() > 1 && rows.row(tied[0].1 as usize).data().len() > size_of::<u128>() {
            tied.sort_by_key(|(_, index)| rows.row(*index as usize));
        }
    }
    for chunk in order.chunks(output_rows(row_bytes(batch))) {
        let indices = UInt32Array::from_iter_values(chunk.iter().map(|(_, index)| *index));
        sink(&take_record_batch(batch, &indices)?)?;
    }
    Ok(())
}
