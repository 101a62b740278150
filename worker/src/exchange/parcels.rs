//! Makes a parcel again of shards that have been stored.

use std::sync::Arc;

use overhand_buffer::Frame;
use overhand_gpu::Gpu;
use overhand_protocol::{Failure, PartitionId};
use overhand_table::{Parcel, Shard};

use super::loan::HeldShard;
use crate::store::Assembly;

/// One shard of a batch.
pub struct BatchShard {
    pub partition: PartitionId,
    pub rows: u32,
    pub shard: HeldShard,
}

/// Copies shards into one frame, for the owner that has the place `group`. If any is on the `gpu`, so
/// is the frame. It may wait as [`HeldShard::load`] does.
pub fn parcel_of(
    group: u32,
    batch: Vec<BatchShard>,
    gpu: Option<&Arc<Gpu>>,
) -> Result<Parcel<Frame>, Failure> {
    let len = batch.iter().map(|listed| listed.shard.len()).sum();
    let gpu = gpu.filter(|_| batch.iter().any(|listed| listed.shard.on_device().is_some()));
    let mut frame = Assembly::new(gpu, len, batch.len())?;
    let mut shards = Vec::new();
    let mut start = 0;
    for BatchShard { partition, rows, shard } in batch {
        let source = match shard.on_device() {
            Some(buffer) => Frame::Device(buffer.clone()),
            None => shard.load()?.into(),
        };
        frame.place(source, [(0..shard.len(), start)])?;
        start += shard.len();
        shards.push(Shard { partition: partition.0, rows, bytes: shard.len() as u64 });
    }
    Ok(Parcel { group, frame: frame.finish()?, shards })
}
