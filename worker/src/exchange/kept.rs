//! The copies that a sender keeps of its shards, so that it can send them again without the input.
//!
//! A copy only saves time. If there is no room for it, or it cannot be read back, the piece is read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use overhand_comm::{Frame, decode, encode};
use overhand_protocol::peer::Origin;
use overhand_protocol::{ExchangeId, Failure, PartitionId, PieceId};
use overhand_table::Parcel;
use parking_lot::Mutex;

use super::parcels::{BatchShard, parcel_of};
use super::sender::PieceSender;
use crate::errors::device_failure;
use crate::store::{JobStore, SpillAddress, SpillFiles, Spilled};

/// Each shard of a batch, with its partition and its rows. Tuples are encoded without names.
type Listing = Vec<(PartitionId, u32, SpillAddress)>;

/// The pieces of one job that a worker has copies of. Their lists of shards are on disk too.
pub struct KeptPieces {
    store: Arc<JobStore>,
    /// Where each piece has a listing of each of its batches.
    listings: Mutex<HashMap<(ExchangeId, PieceId), Spilled>>,
    files: Mutex<SpillFiles>,
}

impl KeptPieces {
    pub fn new(store: Arc<JobStore>) -> Arc<Self> {
        Arc::new(Self { store, listings: Mutex::default(), files: Mutex::default() })
    }

    /// Sends a piece from its copy, and says whether there was a sound one. If not, the sender may have
    /// sent some of it, and must be dropped. `destinations` has the place of each partition's owner.
    pub async fn replay(
        &self,
        origin: Origin,
        destinations: &[u32],
        sender: &mut PieceSender,
    ) -> Result<bool, Failure> {
        let key = (origin.exchange, origin.piece);
        let Some(listings) = self.listings.lock().get(&key).cloned() else { return Ok(false) };
        let disk_thread = self.store.shared().disk_thread();
        let read = move || Ok(decode::<Vec<Listing>>(&listings.read()?)?);
        let Ok(listings) = disk_thread.run(read).await else { return Ok(false) };
        for (batch, listing) in (0..).zip(listings) {
            let groups = self.by_owner(listing, destinations, sender.owners());
            let read = move || {
                groups.into_iter().map(|(group, due)| parcel_of(group, due, None)).collect()
            };
            let Ok(parcels) = disk_thread.run(read).await else { return Ok(false) };
            sender.send(batch, parcels).await?;
        }
        Ok(true)
    }

    /// The shards of a batch that are due to each of so many `owners`.
    fn by_owner(
        &self,
        listing: Listing,
        destinations: &[u32],
        owners: usize,
    ) -> BTreeMap<u32, Vec<BatchShard>> {
        let files = self.files.lock();
        let mut groups = BTreeMap::<u32, Vec<BatchShard>>::new();
        for (partition, rows, address) in listing {
            let group = destinations[partition.index()];
            if (group as usize) < owners {
                let shard = files.at(address).into();
                groups.entry(group).or_default().push(BatchShard { partition, rows, shard });
            }
        }
        groups
    }
}

/// The copy of one piece, while it is being made.
pub struct PieceCopy {
    kept: Arc<KeptPieces>,
    /// `None` if no copy is wanted, or there was no room for one.
    listings: Option<Vec<Listing>>,
}

impl PieceCopy {
    pub fn new(kept: Arc<KeptPieces>, is_wanted: bool) -> Self {
        Self { kept, listings: is_wanted.then(Vec::new) }
    }

    /// Takes the parcels of the next batch, which are those for every partition, due or not.
    pub fn add(&mut self, parcels: &[Parcel<Frame>]) -> impl Future<Output = ()> + use<'_> {
        let parcels = self.listings.is_some().then(|| parcels.to_vec());
        async move {
            let Some(parcels) = parcels else { return };
            match (write(self.kept.clone(), parcels).await, &mut self.listings) {
                (Ok(listing), Some(listings)) => listings.push(listing),
                _ => self.listings = None,
            }
        }
    }

    /// Says whether the piece is kept.
    pub async fn finish(self, origin: Origin) -> bool {
        let Some(listings) = self.listings else { return false };
        let kept = self.kept.clone();
        let write = move || {
            let encoded = encode(&listings)?;
            let written = kept.store.spill_copy(&encoded, &[encoded.len()])?.remove(0);
            kept.listings.lock().insert((origin.exchange, origin.piece), written);
            Ok(())
        };
        self.kept.store.shared().disk_thread().run(write).await.is_ok()
    }
}

async fn write(kept: Arc<KeptPieces>, parcels: Vec<Parcel<Frame>>) -> Result<Listing, Failure> {
    let mut on_host = Vec::with_capacity(parcels.len());
    for Parcel { frame, shards, .. } in parcels {
        on_host.push((frame.into_host().await.map_err(device_failure)?, shards));
    }
    let store = kept.store.clone();
    let write = move || {
        let mut listing = Listing::new();
        for (bytes, shards) in on_host {
            let lengths = Vec::from_iter(shards.iter().map(|shard| shard.bytes as usize));
            let written = kept.store.spill_copy(&bytes, &lengths)?;
            let mut files = kept.files.lock();
            listing.extend(shards.iter().zip(&written).map(|(shard, spilled)| {
                (PartitionId(shard.partition), shard.rows, files.address_of(spilled))
            }));
        }
        Ok(listing)
    };
    store.shared().disk_thread().run(write).await
}
