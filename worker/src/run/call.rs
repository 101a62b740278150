//! The step that calls a user's function.

use std::cell::RefCell;

use overhand_protocol::{Failure, code};

use super::assemble::Partition;
use super::context::{Context, Output};
use super::functions::{Call, CallError, Functions};
use crate::threads::catch_panic;

/// Calls the run's function on this thread. A function that ends an exchange gets its `partition`.
pub fn call(
    context: &Context,
    functions: &Functions,
    partition: Option<Partition>,
) -> Result<Output, Failure> {
    let name = &*context.run.function;
    let Some(function) = functions.get(name) else {
        return Err(Failure::new(code::BAD_GRAPH, format!("the worker has no function {name:?}")));
    };
    let call = Call {
        context,
        inputs: context.load_inputs()?,
        partition_number: partition.as_ref().map(|partition| partition.number),
        is_partition_read: false.into(),
        failure: None.into(),
        result_end: None.into(),
        partition: RefCell::new(partition),
    };
    let result = catch_panic(code::TASK_FAILED, || function(&call).map_err(task_failure));
    if let Some(failure) = call.failure.take() {
        return Err(failure);
    }
    let task = context.run.task;
    let result =
        result.map_err(|failure| failure.context(format!("task {task} ({name}) failed")))?;
    match call.result_end.take() {
        Some(end) => context.output_with_end(result, end),
        None => context.output(result),
    }
}

/// The error's text, followed by that of each of its causes.
fn task_failure(error: CallError) -> Failure {
    let first: &dyn std::error::Error = &*error;
    let causes = std::iter::successors(Some(first), |error| error.source());
    Failure::new(code::TASK_FAILED, Vec::from_iter(causes.map(ToString::to_string)).join(": "))
}
