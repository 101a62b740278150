//! Passes partitions to their next owner, as the splits that made them would have sent them.

use std::collections::BTreeMap;
use std::sync::Arc;

use overhand_buffer::{BufferMut, Frame};
use overhand_protocol::peer::Origin;
use overhand_protocol::worker::HandOver;
use overhand_protocol::{Failure, PartitionId, PieceId, Traffic, code};
use overhand_table::{Parcel, Shard};

use super::sender::{Endpoint, PieceSender};
use crate::core::NamedShard;
use crate::limits::PARTITIONS_HANDED_AT_ONCE;
use crate::store::Stored;

type Batch = Vec<(PartitionId, NamedShard<Stored>)>;

/// What one piece has sent to the partitions that are handed over.
#[derive(Default)]
struct SentPiece {
    /// The partitions that it has sealed, even with no rows.
    partitions: Vec<PartitionId>,
    batches: BTreeMap<u32, Batch>,
}

/// Carries out an order, and adds what it sends to `traffic`. If it fails, the partitions are lost.
pub async fn hand_over(
    endpoint: &Arc<Endpoint>,
    order: &HandOver,
    traffic: &mut Traffic,
) -> Result<(), Failure> {
    let HandOver { job, exchange, epoch, .. } = *order;
    let disk_thread = endpoint.receiver.store().shared().disk_thread();
    for partitions in order.partitions.chunks(PARTITIONS_HANDED_AT_ONCE) {
        let mut pieces = BTreeMap::<PieceId, SentPiece>::new();
        for &partition in partitions {
            let sealed = endpoint.receiver.give_up(exchange, partition, epoch).await?;
            for piece in sealed.pieces {
                pieces.entry(piece).or_default().partitions.push(partition);
            }
            for named in sealed.shards {
                let batches = &mut pieces.entry(named.piece).or_default().batches;
                batches.entry(named.batch).or_default().push((partition, named));
            }
        }
        for (piece, SentPiece { partitions, batches }) in pieces {
            let origin = Origin { job, exchange, piece, epoch };
            let mut sender = PieceSender::new(endpoint, origin, [(order.to.clone(), partitions)]);
            for (number, batch) in batches {
                let parcel = disk_thread.run(move || parcel_of(batch)).await?;
                sender.send(number, vec![parcel]).await?;
            }
            let delivery = sender.finish().await?;
            traffic.add(delivery.traffic);
            if !delivery.unreachable.is_empty() {
                return Err(Failure::new(code::UNREACHABLE, "it did not take them"));
            }
        }
    }
    Ok(())
}

/// Copies a batch's shards into one frame. It may wait for the disk.
fn parcel_of(batch: Batch) -> Result<Parcel<Frame>, Failure> {
    let len = batch.iter().map(|(_, named)| named.shard.len()).sum();
    let mut frame = BufferMut::new(len).map_err(|error| Failure::new(code::NO_ROOM, error))?;
    let mut shards = Vec::new();
    let mut start = 0;
    for (partition, NamedShard { rows, shard, .. }) in batch {
        frame[start..][..shard.len()].copy_from_slice(&shard.load()?);
        start += shard.len();
        shards.push(Shard { partition: partition.0, rows, bytes: shard.len() as u64 });
    }
    Ok(Parcel { group: 0, frame: frame.freeze().into(), shards })
}
