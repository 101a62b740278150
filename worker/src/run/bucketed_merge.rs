//! The step of a merge whose inputs are bucketed alike, in place of an exchange.

use std::sync::Arc;

use bytes::Bytes;
use overhand_protocol::Failure;
use overhand_table::Piece;

use super::context::{Context, Output};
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
        let output = plan.files_output()?;
        let receipts = Arc::new(output.new_attempt());
        let mut writer = scratch.create_part(output, part, receipts.attempt())?;
        let counts = plan.join_buckets(
            workspace,
            part,
            &pieces,
            scratch,
            &mut context.writing_to(&mut writer),
        )?;
        context.rows.add_read((counts.rows[0] + counts.rows[1]) as usize);
        writer.finish_with_receipt(receipts, counts, Bytes::new())?()
    };
    let step = move |context: &Context, scratch: &TaskScratch| {
        write_part(context, scratch).map(|()| Bytes::new()).map_err(table_failure)
    };
    reader.outcome(memory.compute(context, step).await)
}
