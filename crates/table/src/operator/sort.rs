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
    run_on_chosen(operands, blocks, &mut Ok, scratch, sink)
}

/// The same for those rows that `choose` leaves of each batch. It is given all rows in their order.
pub fn run_on_chosen(
    operands: &Operands<'_>,
    blocks: Vec<Block>,
    choose: &mut dyn FnMut(RecordBatch) -> Result<RecordBatch>,
    scratch: &dyn Scratch,
    sink: Sink<'_>,
) -> Result<()> {
    let schema = operands.schema(0)?;
    let mut chunks = chunks(schema, blocks, scratch.memory_bytes());
    if chunks.len() == 1 {
        return sort_batch(operands, &choose(whole(schema, chunks.remove(0))?)?, sink);
    }
    let mut runs = Runs::new(schema.clone(), scratch);
    for chunk in chunks {
        runs.add(|sink| sort_batch(operands, &choose(whole(schema, chunk)?)?, sink))?;
    }
    runs.merge(&|batch| encoded_keys(operands, batch), sink)
}

fn encoded_keys(operands: &Operands<'_>, batch: &RecordBatch) -> Result<Rows> {
    operands.keys.encode(&operands.key_values(0, batch)?)
}

fn sort_batch(operands: &Operands<'_>, batch: &RecordBatch, sink: Sink<'_>) -> Result<()> {
    let order = UInt32Array::from(stable_order(&encoded_keys(operands, batch)?));
    let step = output_rows(row_bytes(batch));
    for start in (0..order.len()).step_by(step) {
        sink(&take_record_batch(batch, &order.slice(start, step.min(order.len() - start)))?)?;
    }
    Ok(())
}

/// The rows' places, by their keys.
fn stable_order(rows: &Rows) -> Vec<u32> {
    const PLACE_BYTES: usize = size_of::<u32>();
    // A short key and its place are one number, which is half as much to move.
    if rows.iter().all(|row| row.data().len() <= size_of::<u128>() - PLACE_BYTES) {
        let mut order =
            Vec::from_iter(rows.iter().zip(0..).map(|(row, place)| prefix(row.data()) | place));
        order.sort_unstable();
        return order.into_iter().map(|both| both as u32).collect();
    }
    let mut order = Vec::from_iter(rows.iter().map(|row| prefix(row.data())).zip(0u32..));
    order.sort_unstable();
    // Most keys end within the prefix. The others are sorted again among those that share it, stably.
    for tied in order.chunk_by_mut(|a, b| a.0 == b.0) {
        if tied.len() > 1 && rows.row(tied[0].1 as usize).data().len() > size_of::<u128>() {
            tied.sort_by_key(|(_, index)| rows.row(*index as usize));
        }
    }
    order.into_iter().map(|(_, place)| place).collect()
}
