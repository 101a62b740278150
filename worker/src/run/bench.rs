//! The functions that `overhand bench` calls, which every worker has.

use bytes::Bytes;
use overhand_buffer::Frame;
use overhand_protocol::Failure;
use overhand_protocol::bench::{CHECK, CHECKSUM, DUE, KEEP, MAKE, NOTHING};
use overhand_table::Engine;
use overhand_table::synthetic::{self, Recipe};

use super::functions::{Call, CallError, Functions};
use crate::store::{Assembly, download};

fn input<'a>(call: &'a Call<'_>) -> &'a [u8] {
    call.inputs().first().map_or(&[], |input| input)
}

pub fn add_benchmarks(functions: &mut Functions, memory_limit: u64) {
    functions.add(NOTHING, |_| Ok(Bytes::new()));
    functions.add(CHECKSUM, |call| call.returning(&crc32fast::hash(input(call))));
    functions.add(MAKE, move |call| match call.args::<(Recipe, Engine)>()? {
        (recipe, _) if recipe.rows > memory_limit / 64 => {
            Err("a part is too large for the worker's memory; lower --partition-size".into())
        }
        (recipe, Engine::Gpu) => Ok(call.ending_with(Bytes::new(), upload(call, recipe.make())?)),
        (recipe, _) => Ok(recipe.make()),
    });
    // Its input only says when the piece has been made.
    functions.add_for_device(DUE, |call| {
        let recipe: Recipe = call.args()?;
        call.returning(&recipe.due(&recipe.make()))
    });
    functions.add(KEEP, keep);
    functions.add_for_device(CHECK, |call| {
        let (width, partition, partitions) = call.args()?;
        let on_device = call.end_on_device(0).cloned().map(Frame::Device);
        let was_on_device = on_device.is_some();
        let downloaded = on_device.map(download).transpose()?;
        let part = downloaded.as_deref().unwrap_or(input(call));
        let digest = synthetic::digest(part, width, partition, partitions);
        call.returning(&(digest, crc32fast::hash(part), was_on_device))
    });
}

/// The bytes stay in host memory if the device has no room.
fn upload(call: &Call<'_>, bytes: Bytes) -> Result<Frame, Failure> {
    let mut assembly = Assembly::new(call.context.compute.accelerator.gpu(), bytes.len(), 0)?;
    assembly.place(bytes.clone().into(), [(0..bytes.len(), 0)])?;
    assembly.finish()
}

fn keep(call: &Call<'_>) -> Result<Bytes, CallError> {
    if let Some(partition) = &mut *call.partition.borrow_mut() {
        let joined = partition.join_on(call.context.compute.accelerator.gpu());
        if let Some(joined) = joined.map_err(|failure| call.fail_as(failure))? {
            return Ok(call.ending_with(Bytes::new(), joined));
        }
    }
    let mut batches = Vec::new();
    call.for_each_batch(|batch| {
        batches.push(batch);
        Ok(())
    })?;
    Ok(synthetic::pack(&batches)?)
}
