//! The functions that a worker can run, by name.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use overhand_buffer::{DeviceBuffer, Frame};
use overhand_protocol::Failure;
use overhand_table::Step;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::assemble::Partition;
use super::context::Context;

/// Why a function failed. Its text, and that of its sources, reaches the client.
pub type CallError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Function = Arc<dyn Fn(&Call<'_>) -> Result<Bytes, CallError> + Send + Sync>;

/// One call of a function, on a compute thread.
pub struct Call<'a> {
    pub(super) context: &'a Context,
    pub(super) inputs: Vec<Bytes>,
    pub(super) partition_number: Option<u32>,
    /// It holds its memory until the call has ended.
    pub(super) partition: RefCell<Option<Partition>>,
    pub(super) is_partition_read: Cell<bool>,
    /// Set by a built-in function whose failure has a code of its own.
    pub(super) failure: Cell<Option<Failure>>,
    /// Set by one whose result goes on after the bytes that it returns.
    pub(super) result_end: Cell<Option<Frame>>,
}

impl Call<'_> {
    /// The arguments that the client gave.
    pub fn args<T: DeserializeOwned>(&self) -> Result<T, CallError> {
        Ok(overhand_comm::decode(&self.context.run.args)?)
    }

    /// The results of the task's dependencies, in order, as the bytes that they returned.
    pub fn inputs(&self) -> &[Bytes] {
        &self.inputs
    }

    /// The result of a dependency that used [`returning`](Self::returning).
    pub fn input<T: DeserializeOwned>(&self, index: usize) -> Result<T, CallError> {
        let bytes =
            self.inputs.get(index).ok_or_else(|| format!("the task has no input {index}"))?;
        Ok(overhand_comm::decode(bytes)?)
    }

    /// Encodes a value as the function's result.
    pub fn returning(&self, value: &impl Serialize) -> Result<Bytes, CallError> {
        Ok(overhand_comm::encode(value)?)
    }

    /// The number of the partition, in a call that `map_partitions` made.
    pub fn partition(&self) -> Option<u32> {
        self.partition_number
    }

    /// Goes through the partition's rows in input order, with the types that the files declare. Each
    /// batch is freed as it is used, so this works once.
    pub fn for_each_batch(
        &self,
        mut each: impl FnMut(RecordBatch) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        const NO_PARTITION: &str = "the call has no partition, or has read it already";
        if self.is_partition_read.replace(true) {
            return Err(NO_PARTITION.into());
        }
        let mut partition = self.partition.borrow_mut();
        let partition = partition.as_mut().ok_or(NO_PARTITION)?;
        let plan = partition.plan.clone();
        let mut own_error = None;
        let drained = partition.drain(&self.context.cancel, &mut |batch| {
            each(plan.declared(batch)?)
                .map_err(|error| overhand_table::Error::internal(own_error.insert(error)))
        });
        drained.map(drop).map_err(|error| own_error.unwrap_or(error.into()))
    }

    /// Gives the error with which a built-in function ends as this failure.
    pub(super) fn fail_as(&self, failure: Failure) -> CallError {
        let error = failure.message.clone().into();
        self.failure.set(Some(failure));
        error
    }

    /// For a function that was [added for the device](Functions::add_for_device): the end of an input,
    /// if that is there. [`inputs`](Self::inputs) then has only what comes before.
    pub(super) fn end_on_device(&self, input: usize) -> Option<&DeviceBuffer> {
        self.context.ends_on_device.get(input)?.as_ref()
    }

    /// Gives what a built-in function returns for a result whose `end` may be on the device.
    pub(super) fn ending_with(&self, start: Bytes, end: Frame) -> Bytes {
        self.result_end.set(Some(end).filter(|end| !end.is_empty()));
        start
    }

    /// The name of the worker.
    pub fn worker(&self) -> &str {
        &self.context.compute.worker_name
    }

    /// Whether nobody wants the result any more. A long function should look now and then.
    pub fn is_cancelled(&self) -> bool {
        self.context.cancel.is_cancelled()
    }
}

/// A worker's functions. Those of the table jobs are always there.
#[derive(Clone, Default)]
pub struct Functions {
    by_name: HashMap<String, Function>,
    /// Those that take their inputs where they lie.
    for_device: BTreeSet<String>,
}

impl Functions {
    /// The built-in functions alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function, in place of any that has its name.
    ///
    /// It may be called more than once for a task, if a worker is lost. An error or a panic fails
    /// the task and its dependants, and leaves the worker running.
    pub fn add(
        &mut self,
        name: &str,
        function: impl Fn(&Call<'_>) -> Result<Bytes, CallError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.by_name.insert(name.to_owned(), Arc::new(function));
        self.for_device.remove(name);
        self
    }

    /// Adds a function whose inputs are not copied from the device.
    pub(super) fn add_for_device(
        &mut self,
        name: &str,
        function: impl Fn(&Call<'_>) -> Result<Bytes, CallError> + Send + Sync + 'static,
    ) {
        self.add(name, function).for_device.insert(name.to_owned());
    }

    pub(super) fn is_for_device(&self, name: &str) -> bool {
        self.for_device.contains(name)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Function> {
        self.by_name.get(name)
    }

    pub(crate) fn names(&self) -> BTreeSet<String> {
        self.by_name.keys().cloned().chain(Step::NAMES.map(str::to_owned)).collect()
    }
}
