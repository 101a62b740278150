//! Makes a parcel again of shards that have been stored.

use overhand_buffer::{BufferMut, Frame};
use overhand_protocol::{Failure, PartitionId, code};
use overhand_table::{Parcel, Shard};

use super::loan::HeldShard;

/// One shard of a batch.
pub struct BatchShard {
    pub partition: PartitionId,
    pub rows: u32,
    pub shard: HeldShard,
}

/// Copies shards into one frame, for the owner that has the place `group`. It may wait as
/// [`HeldShard::load`] does.
pub fn parcel_of(group: u32, batch: Vec<BatchShard>) -> Result<Parcel<Frame>, Failure> {
    let len = batch.iter().map(|listed| listed.shard.len()).sum();
    let mut frame = BufferMut::new(len).map_err(|error| Failure::new(code::NO_ROOM, error))?;
    let mut shards = Vec::new();
    let mut start = 0;
    for BatchShard { partition, rows, shard } in batch {
        frame[start..][..shard.len()].copy_from_slice(&shard.load()?);
        start += shard.len();
        shards.push(Shard { partition: partition.0, rows, bytes: shard.len() as u64 });
    }
    Ok(Parcel { group, frame: frame.freeze().into(), shards })
}
