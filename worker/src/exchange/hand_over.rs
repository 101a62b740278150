//! Passes partitions to their next owner, as the splits that made them would have sent them.

use std::collections::BTreeMap;
use std::sync::Arc;

use overhand_protocol::peer::Origin;
use overhand_protocol::worker::HandOver;
use overhand_protocol::{Failure, PartitionId, PieceId, Traffic, code};

use super::parcels::{BatchShard, parcel_of};
use super::sender::{Endpoint, PieceSender};
use crate::core::NamedShard;
use crate::limits::PARTITIONS_HANDED_AT_ONCE;

/// What one piece has sent to the partitions that are handed over.
#[derive(Default)]
struct SentPiece {
    /// The partitions that it has sealed, even with no rows.
    partitions: Vec<PartitionId>,
    batches: BTreeMap<u32, Vec<BatchShard>>,
}

/// Carries out an order, and adds what it sends to `traffic`. If it fails, the partitions are lost.
pub async fn hand_over(
    endpoint: &Arc<Endpoint>,
    order: &HandOver,
    traffic: &mut Traffic,
) -> Result<(), Failure> {
    let HandOver { job, exchange, epoch, .. } = *order;
    for partitions in order.partitions.chunks(PARTITIONS_HANDED_AT_ONCE) {
        let mut pieces = BTreeMap::<PieceId, SentPiece>::new();
        for &partition in partitions {
            let sealed = endpoint.receiver.give_up(exchange, partition, epoch).await?;
            for piece in sealed.pieces {
                pieces.entry(piece).or_default().partitions.push(partition);
            }
            for NamedShard { piece, batch, rows, shard } in sealed.shards {
                let batches = &mut pieces.entry(piece).or_default().batches;
                batches.entry(batch).or_default().push(BatchShard { partition, rows, shard });
            }
        }
        for (piece, SentPiece { partitions, batches }) in pieces {
            let origin = Origin { job, exchange, piece, epoch };
            let mut sender = PieceSender::new(endpoint, origin, [(order.to.clone(), partitions)]);
            for (number, batch) in batches {
                let gpu = endpoint.receiver.store().shared().gpu().cloned();
                let parcel =
                    overhand_rt::unblock(move || parcel_of(0, batch, gpu.as_ref())).await?;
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
