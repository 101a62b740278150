//! The steps that read a part's rows themselves, in place of an exchange.

use std::sync::Arc;

use bytes::Bytes;
use overhand_protocol::Failure;
use overhand_table::{Columns, Counts, Piece, Sink, TablePlan, Workspace};

use super::context::{Context, Output};
use super::scratch::TaskScratch;
use super::workspace::ReaderMemory;

/// Reads the pieces of each bucketed side, joins the rows that belong to a part, and writes it.
pub async fn join(context: Context, part: u32, pieces: [Vec<Piece>; 2]) -> Result<Output, Failure> {
    write_part(
        context,
        (part, (0..).zip(pieces.clone()).collect()),
        usize::MAX,
        move |plan, workspace, scratch, sink| {
            plan.join_buckets(workspace, part, &pieces, scratch, sink)
        },
    )
    .await
}

/// Writes the rows of some pieces as they are.
pub async fn copy(context: Context, part: u32, pieces: Vec<Piece>) -> Result<Output, Failure> {
    write_part(context, (part, vec![(0, pieces.clone())]), 0, move |plan, workspace, _, sink| {
        plan.copy(workspace, &pieces, sink)
    })
    .await
}

/// `make` reads the pieces of some `sides`, and gives the part's rows. It has up to `scratch_bytes` to work in.
async fn write_part(
    context: Context,
    (part, sides): (u32, Vec<(usize, Vec<Piece>)>),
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
    let pieces = Vec::from_iter(sides.iter().flat_map(|(_, pieces)| pieces).cloned());
    let (reader, reading) = ReaderMemory::new(&context.job, &plan, &pieces);
    let (writer, arrays) = plan.writing_shares();
    let memory = TaskScratch::reserve(&context, reading + writer + arrays, scratch_bytes).await;
    let workspace = reader.with_pieces(sides, Columns::All).await?;
    let step = move |context: &Context, scratch: &TaskScratch| {
        let make = |sink: Sink<'_>| Ok((make(&plan, workspace, scratch, sink)?, Bytes::new()));
        scratch.write_partition(context, &plan, (part, &pieces), make)
    };
    reader.outcome(memory.write(context, step).await)
}
