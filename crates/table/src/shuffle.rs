//! What the workers of a shuffle are told.

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::limits::{MAX_PARTITIONS, PART_BYTES};
use crate::output::{Description, KeyDescription};
use crate::{ErrorKind, OutputPlan, Result, Source, Staging, hash};

/// A shuffle's input, keys and output.
#[derive(Serialize, Deserialize)]
pub struct ShufflePlan {
    /// The files to read.
    pub source: Source,
    /// The files to write.
    pub output: OutputPlan,
    keys: Vec<usize>,
}

impl ShufflePlan {
    /// Plans a shuffle on the named keys.
    pub fn new(
        source: Source,
        keys: &[String],
        partitions: u32,
        staging: &Staging,
    ) -> Result<Self> {
        let keys = source.schema.keys(keys)?;
        let described =
            keys.iter().map(|key| KeyDescription::new(source.schema.declared().field(*key)));
        let description =
            Description { kind: "shuffle", keys: described.collect(), hash: Some(hash::NAME) };
        let output = OutputPlan::new(staging, partitions, source.schema.clone(), &description)?;
        Ok(Self { source, output, keys })
    }

    /// Each row's partition.
    pub fn partition(&self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let keys = self
            .keys
            .iter()
            .map(|key| batch.columns().get(*key).cloned())
            .collect::<Option<Vec<_>>>();
        let keys = keys.ok_or(ErrorKind::Internal.says("a key names no column"))?;
        let mut partitions = hash::hash_rows(&keys, batch.num_rows())?;
        hash::bucket(&mut partitions, self.output.partitions().clamp(1, MAX_PARTITIONS));
        Ok(partitions)
    }
}

/// The least power of two that gives a part about 128 MiB of `bytes`, or less.
pub fn default_partitions(bytes: u64) -> u32 {
    bytes.div_ceil(PART_BYTES).min(MAX_PARTITIONS.into()).next_power_of_two() as u32
}
