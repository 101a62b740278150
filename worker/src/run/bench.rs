//! The functions that `overhand bench` calls, which every worker has.

use bytes::Bytes;
use overhand_protocol::bench::{CHECK, CHECKSUM, DUE, KEEP, MAKE, NOTHING};
use overhand_table::synthetic::{self, Recipe};

use super::functions::{Call, Functions};

fn input<'a>(call: &'a Call<'_>) -> &'a [u8] {
    call.inputs().first().map_or(&[], |input| input)
}

pub fn add_benchmarks(functions: &mut Functions, memory_limit: u64) {
    functions.add(NOTHING, |_| Ok(Bytes::new()));
    functions.add(CHECKSUM, |call| call.returning(&crc32fast::hash(input(call))));
    functions.add(MAKE, move |call| match call.args::<Recipe>()? {
        recipe if recipe.rows <= memory_limit / 64 => Ok(recipe.make()),
        _ => Err("a part is too large for the worker's memory; lower --partition-size".into()),
    });
    functions.add(DUE, |call| call.returning(&call.args::<Recipe>()?.due(input(call))));
    functions.add(KEEP, |call| {
        let mut batches = Vec::new();
        call.for_each_batch(|batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(synthetic::pack(&batches)?)
    });
    functions.add(CHECK, |call| {
        let (width, partition, partitions) = call.args()?;
        call.returning(&synthetic::digest(input(call), width, partition, partitions))
    });
}
