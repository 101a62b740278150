//! The step of a merge whose inputs are bucketed alike, in place of an exchange.

use overhand_comm::encode;
use overhand_protocol::Failure;
use overhand_table::{BinReceipt, PartReceipt, Piece};

use super::context::{Context, Output, until_cancelled};
use super::scratch::TaskScratch;
use super::workspace::ReaderMemory;
use crate::errors::table_failure;

/// Reads each side's pieces, joins the rows that belong to a part, and writes it.
pub async fn join(context: Context, part: u32, pieces: [Vec<Piece>; 2]) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let (reader, reading) = ReaderMemory::new(&context.job, &plan, &pieces.concat());
    let workspace = reader.clone();
    let (writer, arrays) = plan.writing_shares();
    let memory = TaskScratch::reserve(&context, reading + writer + arrays, usize::MAX).await;
    let write_part = move |context: &Context, scratch: &TaskScratch| {
        let output =
            plan.output().ok_or(overhand_table::Error::internal("a join has no output"))?;
        let attempt = context.run.id.0;
        let mut writer = scratch.create_part(output, part, attempt)?;
        let mut write = |batch: &_| writer.write(batch);
        let counts = plan.join_buckets(
            workspace,
            part,
            &pieces,
            scratch,
            &mut until_cancelled(&context.cancel, &mut write),
        )?;
        let sync = writer.finish()?;
        Ok(PartReceipt { attempt, rows: sync()?, counts })
    };
    let step = move |context: &Context, scratch: &TaskScratch| {
        let receipt = write_part(context, scratch).map_err(table_failure)?;
        Ok(encode(&BinReceipt::from_iter([receipt]))?)
    };
    reader.outcome(memory.compute(context, step).await)
}
