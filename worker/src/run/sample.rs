//! The steps that find a sort's boundaries.

use overhand_protocol::Failure;
use overhand_table::Piece;

use super::context::{Context, Output};
use super::scratch::TaskScratch;
use crate::errors::table_failure;
use crate::store::Stored;

/// Samples a piece's keys.
pub async fn sample(context: Context, piece: Piece) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let memory = TaskScratch::reserve(&context, plan.reading_bytes(&piece), 0).await;
    memory.compute(context, move |_, _| plan.sample(&piece).map_err(table_failure)).await
}

/// Chooses the boundaries. The run's inputs are all the samples.
pub async fn bounds(context: Context) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let sample_bytes: usize = context.inputs.iter().map(Stored::len).sum();
    let memory = TaskScratch::reserve(&context, 2 * sample_bytes, 0).await;
    memory.compute(context, move |context, _| Ok(plan.bounds(&context.load_inputs()?))).await
}
