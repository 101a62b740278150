//! The steps that read a part's rows themselves, in place of an exchange.

use std::sync::Arc;

use bytes::Bytes;
use overhand_protocol::Failure;
use overhand_table::{Counts, Piece, Sink, TablePlan, Workspace};

use super::context::{Context, Output};
use super::scratch::TaskScratch;
use super::workspace::ReaderMemory;
use crate::errors::table_failure;

/// Reads the pieces of each bucketed side, joins the rows that belong to a part, and writes it.
pub async fn join(context: Context, part: u32, pieces: [Vec<Piece>; 2]) -> Result<Output, Failure> {
    write_part(
        context,
        (part, pieces.concat()),
        usize::MAX,
        move |plan, workspace, scratch, sink| {
            plan.join_buckets(workspace, part, &pieces, scratch, sink)
        },
    )
    .await
}

/// Writes the rows of some pieces as they are.
pub async fn copy(context: Context, part: u32, pieces: Vec<Piece>) -> Result<Output, Failure> {
    write_part(context, (part, pieces.clone()), 0, move |plan, workspace, _, sink| {
        plan.copy(workspace, &pieces, sink)
    })
    .await
}

/// `make` reads the `pieces`, and gives the part's rows. It has up to `scratch_bytes` to work in.
async fn write_part(
    context: Context,
    (part, pieces): (u32, Vec<Piece>),
    scratch_bytes: usize,
    make: impl FnOnce(
        &TablePlan,
        Arc<dyn Workspace>,
        &TaskScratch,
        Sink<'_>,
    ) -> overhand_table::Result<Counts>
    + Send
    + 'static,
) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let (reader, reading) = ReaderMemory::new(&context.job, &plan, &pieces);
    let workspace = reader.clone();
    let (writer, arrays) = plan.writing_shares();
    let memory = TaskScratch::reserve(&context, reading + writer + arrays, scratch_bytes).await;
    let step = move |context: &Context, scratch: &TaskScratch| {
        let make = |sink: Sink<'_>| Ok((make(&plan, workspace, scratch, sink)?, Bytes::new()));
        let written = scratch.write_partition(context, &plan, (part, &pieces), make);
        written.map(|()| Bytes::new()).map_err(table_failure)
    };
    reader.outcome(memory.compute(context, step).await)
}
