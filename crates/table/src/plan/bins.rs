//! Bins: the runs of consecutive partitions that senders cut their batches into.
//!
//! Were each batch cut into all of a job's partitions, its shards would shrink as the job grows, and
//! their number would grow with the square of the input. The number of bins depends on the cluster
//! instead. Each row takes along its partition's *place* in its bin, by which the owner divides the bin.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Int32Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::limits::{
    BATCHES_IN_THREAD_MEMORY, BATCHES_IN_WORKER_MEMORY, BATCHES_PER_PIECE, BIN_SHARD_BYTES,
    BINS_PER_THREAD, MAX_BATCH_BYTES, MIN_BATCH_BYTES, MIN_BINS, PIECES_PER_THREAD,
};
use crate::piece::batch_bytes_for;
use crate::{Result, Route, Routed};

/// What the planner needs to know of the cluster that will run a job.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct ClusterSize {
    pub workers: u32,
    /// Of each worker.
    pub threads: u32,
    /// The memory limit of the worker that has least.
    pub memory_bytes: u64,
}

impl ClusterSize {
    fn all_threads(self) -> u64 {
        u64::from(self.workers.max(1)) * u64::from(self.threads.max(1))
    }
}

/// How a stage's partitions are grouped for the exchange. Bins differ by at most one partition.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Bins {
    count: u32,
    partitions: u32,
    /// How much is cut at once.
    batch_bytes: u64,
}

impl Bins {
    pub fn one_for_each(partitions: u32) -> Self {
        Self { count: partitions, partitions, batch_bytes: batch_bytes_for(partitions) }
    }

    /// A few bins for each thread, as far as the memory allows batches with a good shard for each.
    pub fn for_cluster(partitions: u32, cluster: ClusterSize) -> Self {
        let workers = u64::from(cluster.workers.max(1));
        let thread_memory = cluster.memory_bytes / u64::from(cluster.threads.max(1));
        let affordable = thread_memory / BATCHES_IN_THREAD_MEMORY / BIN_SHARD_BYTES;
        let wanted = (BINS_PER_THREAD * cluster.all_threads()).min(affordable);
        let per_worker = (wanted / workers).max(MIN_BINS.div_ceil(workers));
        let count = (workers * per_worker).min(partitions.into());
        let most_bytes = cluster.memory_bytes / BATCHES_IN_WORKER_MEMORY;
        let batch_bytes =
            (count * BIN_SHARD_BYTES).min(most_bytes).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES);
        Self { count: count as u32, partitions, batch_bytes }
    }

    pub fn count(self) -> u32 {
        self.count.clamp(1, self.partitions.max(1))
    }

    pub fn batch_bytes(self) -> u64 {
        self.batch_bytes
    }

    /// The size up to which the pieces of an input are joined.
    pub fn piece_bytes(self, input_bytes: u64, cluster: ClusterSize) -> u64 {
        let share = input_bytes / cluster.all_threads() / PIECES_PER_THREAD;
        share.min(BATCHES_PER_PIECE * self.batch_bytes)
    }

    /// Whether some bin has several partitions. Only then do rows carry their places.
    pub fn need_dividing(self) -> bool {
        self.count() < self.partitions
    }

    pub fn partitions_of(self, bin: u32) -> Range<u32> {
        let first = |bin: u64| (bin * u64::from(self.partitions)).div_ceil(self.count().into());
        let bin = u64::from(bin.min(self.count() - 1));
        first(bin) as u32..first(bin + 1) as u32
    }

    /// Turns the partitions that rows go to into bins, with a last column for their places.
    pub fn route(self, routed: Routed) -> Result<Routed> {
        if !self.need_dividing() {
            return Ok(routed);
        }
        let Routed { batch, route } = routed;
        let mut targets = route.into_partitions(batch.num_rows(), self.partitions)?;
        let firsts = Vec::from_iter((0..self.count()).map(|bin| self.partitions_of(bin).start));
        let mut places = Vec::with_capacity(targets.len());
        for target in &mut targets {
            let bin = u64::from(*target) * firsts.len() as u64 / u64::from(self.partitions);
            places.push((*target - firsts[bin as usize]) as i32);
            *target = bin as u32;
        }
        let mut columns = batch.columns().to_vec();
        columns.push(Arc::new(Int32Array::from(places)));
        let batch = RecordBatch::try_new(with_places(batch.schema_ref()), columns)?;
        Ok(Routed { batch, route: Route::Partitions(targets) })
    }
}

/// The schema of rows that carry their places. Shards keep only the bytes of a place that it needs.
pub fn with_places(schema: &SchemaRef) -> SchemaRef {
    let place = Arc::new(Field::new("", DataType::Int32, false));
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().cloned().chain([place]))))
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;
    use arrow_array::types::Int32Type;

    use super::*;

    #[test]
    fn a_bin_and_a_place_give_the_partition_back() {
        for (partitions, workers) in [(257, 1), (1000, 7), (1500, 1000), (16_384, 2)] {
            let cluster = ClusterSize { workers, threads: 4, memory_bytes: 1 << 30 };
            let bins = Bins::for_cluster(partitions, cluster);
            assert!(bins.need_dividing() && bins.count().is_multiple_of(workers));
            let all = (0..bins.count()).flat_map(|bin| bins.partitions_of(bin));
            assert!(all.eq(0..partitions));

            let column = Arc::new(Int32Array::from_value(0, partitions as usize));
            let batch = RecordBatch::try_from_iter([("a", column as _)]).unwrap();
            let route = Route::Partitions((0..partitions).collect());
            let Routed { batch, route } = bins.route(Routed { batch, route }).unwrap();
            let Route::Partitions(targets) = route else { panic!("the bins are not known") };
            let places = batch.column(1).as_primitive::<Int32Type>().values();
            for (partition, (bin, place)) in (0..).zip(targets.into_iter().zip(places)) {
                assert_eq!(bins.partitions_of(bin).nth(*place as usize), Some(partition));
            }
        }
    }
}
