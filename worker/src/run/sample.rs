//! The steps that find a sort's boundaries.

use overhand_protocol::Failure;
use overhand_table::limits::STREAM_BYTES;
use overhand_table::{Columns, Piece, TablePlan};

use super::context::{Context, Output, stream_inputs};
use super::scratch::TaskScratch;
use super::workspace::read_piece;
use crate::errors::table_failure;
use crate::store::Stored;

/// Samples a piece's keys.
pub async fn sample(context: Context, piece: Piece) -> Result<Output, Failure> {
    read_piece(context, (0, piece), Columns::Keys, TablePlan::sample_in).await
}

/// Chooses the boundaries. The run's inputs are all the samples.
pub async fn bounds(context: Context) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let sample_bytes: usize = context.inputs.iter().map(Stored::len).sum();
    let memory = TaskScratch::reserve(&context, STREAM_BYTES, 4 * (sample_bytes + 1)).await;
    let step = move |context: &Context, scratch: &TaskScratch| {
        plan.bounds_in(scratch, &mut stream_inputs(&context.inputs)).map_err(table_failure)
    };
    memory.compute(context, step).await
}
