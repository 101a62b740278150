//! The steps of a merge whose small side goes whole to every worker, in place of an exchange.

use std::sync::Arc;

use bytes::Bytes;
use overhand_comm::{decode, encode};
use overhand_protocol::Failure;
use overhand_table::limits::STREAM_BYTES;
use overhand_table::{BinReceipt, PartReceipt, Piece, TablePlan};
use serde::{Deserialize, Serialize};

use super::context::{Context, Output, stream_inputs, until_cancelled};
use super::scratch::TaskScratch;
use super::workspace::{ReaderMemory, read_piece};
use crate::errors::{store_error, table_failure};
use crate::jobs::SmallSide;
use crate::store::Stored;

/// A probe's result.
#[derive(Serialize, Deserialize)]
struct Probed {
    receipt: PartReceipt,
    /// A bit for each row of the small side that has found a partner.
    matched: Bytes,
}

/// Reads a piece of the small side.
pub async fn load(context: Context, piece: Piece) -> Result<Output, Failure> {
    read_piece(context, piece, TablePlan::load_in).await
}

/// Joins pieces of the large side with the small one, which is the run's inputs, and writes a part.
pub async fn probe(context: Context, part: u32, pieces: Vec<Piece>) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let (reader, reading) = ReaderMemory::new(&context.job, &plan, &pieces);
    let workspace = reader.clone();
    let (writer, arrays) = plan.writing_shares();
    let memory = TaskScratch::reserve(&context, reading + writer + arrays, usize::MAX).await;
    let step = move |context: &Context, scratch: &TaskScratch| {
        let probed =
            write_part(&plan, context, part, &pieces, workspace, scratch).map_err(table_failure)?;
        Ok(encode(&probed)?)
    };
    reader.outcome(memory.compute(context, step).await)
}

fn write_part(
    plan: &TablePlan,
    context: &Context,
    part: u32,
    pieces: &[Piece],
    workspace: Arc<ReaderMemory>,
    scratch: &TaskScratch,
) -> overhand_table::Result<Probed> {
    let small = small_side(plan, context, &context.inputs, scratch)?;
    let output = plan.output().ok_or(overhand_table::Error::internal("a probe has no output"))?;
    let attempt = context.run.id.0;
    let mut writer = scratch.create_part(output, part, attempt)?;
    let mut write = |batch: &_| writer.write(batch);
    let (counts, matched) = plan.probe_in(
        workspace,
        &small.table,
        pieces,
        scratch,
        &mut until_cancelled(&context.cancel, &mut write),
    )?;
    let sync = writer.finish()?;
    Ok(Probed { receipt: PartReceipt { attempt, rows: sync()?, counts }, matched })
}

/// Gives the receipt of the probe that is the run's input.
pub async fn report(context: Context) -> Result<Output, Failure> {
    let probed = context.inputs.first().map_or(0, Stored::len);
    let memory = TaskScratch::reserve(&context, 2 * probed, 0).await;
    let step = |context: &Context, _: &TaskScratch| {
        let probed = context.load_inputs()?.pop().unwrap_or_default();
        Ok(encode(&BinReceipt::from_iter([decode::<Probed>(&probed)?.receipt]))?)
    };
    memory.compute(context, step).await
}

/// Counts the small side's rows. The run's inputs are so many `loads`, and then all the probes.
pub async fn tally(context: Context, loads: usize) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let largest = context.inputs.iter().skip(loads).map(Stored::len).max().unwrap_or(0);
    let memory = TaskScratch::reserve(&context, STREAM_BYTES + largest, 0).await;
    let step = move |context: &Context, scratch: &TaskScratch| {
        let (loaded, probes) = context.inputs.split_at(loads.min(context.inputs.len()));
        let mut bitmaps = probes.iter().map(|result| {
            let probed = decode::<Probed>(&result.load().map_err(store_error)?);
            Ok(probed.map_err(overhand_table::Error::internal)?.matched)
        });
        let small = small_side(&plan, context, loaded, scratch).map_err(table_failure)?;
        let counts = plan.tally(&small.table, &mut bitmaps).map_err(table_failure)?;
        Ok(encode(&BinReceipt { counts, ..BinReceipt::default() })?)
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
