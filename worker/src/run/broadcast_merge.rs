//! The steps of a merge whose small side goes whole to every worker, in place of an exchange.

use std::sync::Arc;

use bytes::Bytes;
use overhand_protocol::Failure;
use overhand_table::limits::STREAM_BYTES;
use overhand_table::{Columns, Piece, Sink, TablePlan, Workspace};

use super::context::{Context, Output, stream_inputs};
use super::scratch::TaskScratch;
use super::syncing::Syncing;
use super::workspace::{ReaderMemory, read_piece};
use crate::errors::table_failure;
use crate::jobs::SmallSide;
use crate::store::Stored;

/// Reads a piece of the small side.
pub async fn load(context: Context, piece: Piece) -> Result<Output, Failure> {
    let side = context.job.plan()?.broadcast_side().unwrap_or(0);
    read_piece(context, (side, piece), Columns::All, TablePlan::load_in).await
}

/// Joins pieces of the large side with the small one, which is the run's inputs, and writes a part.
pub async fn probe(context: Context, part: u32, pieces: Vec<Piece>) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let (reader, reading) = ReaderMemory::new(&context.job, &plan, &pieces);
    let (writer, arrays) = plan.writing_shares();
    let memory = TaskScratch::reserve(&context, reading + writer + arrays, usize::MAX).await;
    let workspace =
        reader.with_pieces(vec![(plan.streamed_side(), pieces.clone())], Columns::All).await?;
    let step = move |context: &Context, scratch: &TaskScratch| {
        write_part(&plan, context, part, &pieces, workspace, scratch)
    };
    reader.outcome(memory.write(context, step).await)
}

fn write_part(
    plan: &TablePlan,
    context: &Context,
    part: u32,
    pieces: &[Piece],
    workspace: Arc<dyn Workspace>,
    scratch: &TaskScratch,
) -> overhand_table::Result<Syncing> {
    let small = small_side(plan, context, &context.inputs, scratch)?;
    let make = |sink: Sink<'_>| plan.probe_in(workspace, &small.table, pieces, scratch, sink);
    scratch.write_partition(context, plan, (part, pieces), make)
}

/// Counts the small side's rows, by what the receipts of all parts say they have matched. The run's
/// first inputs are so many `loads`.
pub async fn tally(context: Context, loads: usize) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let small_rows = plan.broadcast_side().map_or(0, |side| plan.sides().0[side]);
    // A bit for each row: in a receipt, decoded from it, and in the sum.
    let memory =
        TaskScratch::reserve(&context, STREAM_BYTES + 3 * small_rows.div_ceil(8) as usize, 0).await;
    let count = move |context: &Context, scratch: &TaskScratch| {
        let small = small_side(
            &plan,
            context,
            &context.inputs[..loads.min(context.inputs.len())],
            scratch,
        )?;
        let output = plan.files_output()?;
        let counts = plan.tally(&small.table, &mut output.matched_rows())?;
        context.rows.add_read((counts.rows[0] + counts.rows[1]) as usize);
        output.new_attempt().add_tally(counts)
    };
    let step = move |context: &Context, scratch: &TaskScratch| {
        count(context, scratch).map(|()| Bytes::new()).map_err(table_failure)
    };
    memory.compute(context, step).await
}

/// Each worker takes the small side in once, from the results of the loads.
fn small_side(
    plan: &TablePlan,
    context: &Context,
    loaded: &[Stored],
    scratch: &TaskScratch,
) -> overhand_table::Result<Arc<SmallSide>> {
    let mut built = context.job.small_side.lock();
    if let Some(built) = &*built {
        return Ok(built.clone());
    }
    let mut pieces = stream_inputs(loaded);
    let mut charge = None;
    let table = plan.broadcast(&mut pieces, scratch, &mut |bytes| {
        charge = context.job.store.shared().charge(bytes);
        charge.is_some()
    })?;
    Ok(built.insert(Arc::new(SmallSide { table, _index_memory: charge })).clone())
}
