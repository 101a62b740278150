//! Runs tasks. Each kind of step has a file, gets a [`Context`], and returns an [`Output`].

mod assemble;
mod bench;
mod broadcast_merge;
mod call;
mod context;
mod cutter;
mod datasets;
mod device_datasets;
mod functions;
mod held_table;
mod interpreter;
mod python;
mod sample;
mod scan;
mod scratch;
mod split;
mod syncing;
mod unexchanged;
mod workspace;

use std::sync::Arc;
use std::time::{Duration, Instant};

use overhand_protocol::worker::{AssembleStep, ExchangeStep, OwnersSource};
use overhand_protocol::{Failure, code};
use overhand_table::Step;

use self::assemble::Partition;
pub use self::bench::add_benchmarks;
pub use self::context::{Compute, Context, Output, RowCounts};
pub use self::datasets::add_datasets;
pub use self::device_datasets::add_device_datasets;
pub use self::functions::{Call, CallError, Functions};
pub use self::python::add_python;
use crate::threads::catch_panic;

/// Starts a run, and returns at once. `on_end` is called exactly once, with the time that the run
/// took, and never from within this call. A split needs the `owners`.
pub fn start(
    mut context: Context,
    functions: Arc<Functions>,
    owners: Option<OwnersSource>,
    on_end: impl FnOnce(Result<Output, Failure>, Duration) + Send + 'static,
) {
    let needs_memory = context.loading_bytes() > 0;
    if needs_memory && functions.is_for_device(&context.run.function) {
        context.leave_inputs_on_device();
    }
    if context.run.exchange.is_none() && !context.job.writes_files() && !needs_memory {
        // A plain call goes straight to a compute thread, so a short task costs one hand-off.
        let compute = context.compute.clone();
        return compute.threads.spawn(move || {
            let began = Instant::now();
            let output = catch_panic(code::INTERNAL, || call::call(&context, &functions, None));
            drop(context);
            on_end(output, began.elapsed());
        });
    }
    let run = async move {
        let began = Instant::now();
        let lost_holder = context.lost_holder.clone();
        let output = match context.run.exchange {
            // Its shards stay in the exchange until it has a thread, so that they can still move.
            Some(ExchangeStep::Assemble(_)) if !context.wait_for_thread().await => {
                if context.cancel.is_cancelled() {
                    Err(context::cancelled())
                } else {
                    Ok(Output::Revoked)
                }
            }
            Some(ExchangeStep::Assemble(step)) if !context.job.writes_files() => {
                call_on_partition(context, functions, step).await
            }
            None if !context.job.writes_files() => call_on_spilled_inputs(context, functions).await,
            _ => table_step(context, owners).await,
        };
        let blocked = lost_holder.get().map(|&holder| Ok(Output::Blocked { holder }));
        on_end(blocked.unwrap_or(output), began.elapsed());
    };
    overhand_rt::spawn(run).detach();
}

async fn call_on_spilled_inputs(
    context: Context,
    functions: Arc<Functions>,
) -> Result<Output, Failure> {
    let store = context.job.store.shared();
    let _memory = store.reserve_inputs(context.loading_bytes(), context.bytes_on_device()).await?;
    let compute = context.compute.clone();
    compute.threads.run(move || call::call(&context, &functions, None)).await
}

async fn call_on_partition(
    context: Context,
    functions: Arc<Functions>,
    step: AssembleStep,
) -> Result<Output, Failure> {
    let partition = Partition::take(&context, step).await?;
    let compute = context.compute.clone();
    compute.threads.run(move || call::call(&context, &functions, Some(partition))).await
}

/// Does a step of a table job, which is the run's arguments.
async fn table_step(context: Context, owners: Option<OwnersSource>) -> Result<Output, Failure> {
    let misfit = || Failure::new(code::BAD_GRAPH, "a step does not fit its task's role");
    match (overhand_comm::decode(&context.run.args)?, context.run.exchange) {
        (Step::Split(piece), Some(ExchangeStep::Split(step))) => {
            let owners = owners.ok_or_else(misfit)?;
            let cancel = context.cancel.clone();
            let revoke = context.revoke.clone();
            let splitting = revoke.run_until_cancelled(split::split(context, piece, step, owners));
            let ended =
                cancel.run_until_cancelled(splitting).await.ok_or_else(context::cancelled)?;
            ended.unwrap_or(Ok(Output::Revoked))
        }
        (Step::Assemble { finished }, Some(ExchangeStep::Assemble(step))) => {
            assemble::assemble(context, step, finished).await
        }
        (Step::Split(_) | Step::Assemble { .. }, _) | (_, Some(_)) => Err(misfit()),
        (Step::Sample(piece), None) => sample::sample(context, piece).await,
        (Step::Bounds, None) => sample::bounds(context).await,
        (Step::Load(piece), None) => broadcast_merge::load(context, piece).await,
        (Step::Probe { part, pieces }, None) => broadcast_merge::probe(context, part, pieces).await,
        (Step::Tally { loads }, None) => broadcast_merge::tally(context, loads).await,
        (Step::Join { part, pieces }, None) => unexchanged::join(context, part, pieces).await,
        (Step::Copy { part, pieces }, None) => unexchanged::copy(context, part, pieces).await,
        (Step::Scan(task), None) => scan::scan(context, *task).await,
    }
}
