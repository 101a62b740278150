//! The owner's half of a job's exchanges: keeps the shards that come, until their partition is taken.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use overhand_comm::Frame;
use overhand_protocol::peer::{Parcel, Seal};
use overhand_protocol::worker::AssembleStep;
use overhand_protocol::{Epoch, ExchangeId, Failure, PartitionId, code};
use parking_lot::Mutex;

use super::holdings::Holdings;
use super::loan::HeldShard;
use super::spill_index::SpillIndex;
use crate::core::{Inbox, NamedShard, SealedShards};
use crate::limits::{LISTED_SHARDS, LISTED_SHARDS_PER_PARTITION};
use crate::store::JobStore;

#[derive(Default)]
struct Received {
    inbox: Inbox<HeldShard>,
    /// How many of the inbox's shards have been spilled since they were last moved to the index.
    spilled_shards: usize,
}

/// Holds the shards of the partitions that this worker owns in one job.
///
/// Once it has found no room for a shard, it has *withdrawn*: it vouches for no piece any more, and the
/// job must go on without this worker.
pub struct Receiver {
    holdings: Holdings,
    /// Async threads take this lock, so it is never held while the disk is read or written.
    received: Mutex<HashMap<ExchangeId, Received>>,
    /// The lists of spilled shards that have moved from `received` to disk. Only the store's one disk
    /// thread moves shards here and takes them out, so no take can miss a shard in mid-move.
    indexes: Mutex<HashMap<ExchangeId, SpillIndex>>,
    has_withdrawn: AtomicBool,
}

impl Receiver {
    pub fn new(holdings: Holdings) -> Arc<Self> {
        Arc::new(Self {
            holdings,
            received: Mutex::default(),
            indexes: Mutex::default(),
            has_withdrawn: AtomicBool::new(false),
        })
    }

    pub fn store(&self) -> &Arc<JobStore> {
        self.holdings.store()
    }

    pub fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    pub fn withdraw(&self, cause: Failure) {
        if !self.has_withdrawn.swap(true, Ordering::SeqCst) {
            self.holdings.coordinator().on_withdrawal(cause);
        }
    }

    /// Keeps a frame of shards, whose lengths add up to its own. The caller holds a reservation for it.
    pub async fn receive(self: &Arc<Self>, parcel: Parcel, frame: Frame) {
        if self.has_withdrawn.load(Ordering::SeqCst) {
            return;
        }
        let lengths = parcel.shards.iter().map(|header| header.bytes as usize).collect();
        let rows = parcel.shards.iter().map(|header| u64::from(header.rows)).sum();
        let shards = match self.holdings.place(parcel.origin.piece, rows, frame, lengths).await {
            Ok(shards) => shards,
            Err(failure) => return self.withdraw(failure),
        };
        let exchange = parcel.origin.exchange;
        let mut received = self.received.lock();
        let Received { inbox, spilled_shards } = received.entry(exchange).or_default();
        for (header, shard) in parcel.shards.into_iter().zip(shards) {
            *spilled_shards += usize::from(shard.spilled().is_some());
            inbox.add(parcel.origin, parcel.batch, header.partition, header.rows, shard);
        }
        if *spilled_shards > LISTED_SHARDS + LISTED_SHARDS_PER_PARTITION * inbox.partitions() {
            *spilled_shards = 0;
            let this = self.clone();
            self.store().shared().disk_thread().spawn(move || this.move_to_index(exchange));
        }
    }

    /// Shards stay listed in memory if the disk has no room for their list.
    fn move_to_index(&self, exchange: ExchangeId) {
        let is_spilled = |shard: &HeldShard| shard.spilled().is_some();
        let spilled = self.received.lock().entry(exchange).or_default().inbox.set_aside(is_spilled);
        let mut indexes = self.indexes.lock();
        let index = indexes.entry(exchange).or_default();
        for (partition, shards) in spilled {
            if index.append(partition, &shards, self.store()).is_err() {
                let mut received = self.received.lock();
                let inbox = &mut received.entry(exchange).or_default().inbox;
                shards.into_iter().for_each(|shard| inbox.put_back(partition, shard));
            }
        }
    }

    /// Notes that a piece has sent everything, and says whether all of that is kept.
    pub fn seal(&self, seal: &Seal) -> bool {
        let mut received = self.received.lock();
        let inbox = &mut received.entry(seal.origin.exchange).or_default().inbox;
        for &(partition, rows) in &seal.rows {
            inbox.seal(seal.origin, partition, rows);
        }
        !self.has_withdrawn.load(Ordering::SeqCst)
    }

    /// Takes a partition's shards in input order, if every row that was sent to it is there.
    pub async fn take(
        self: &Arc<Self>,
        step: AssembleStep,
    ) -> Result<Vec<NamedShard<HeldShard>>, Failure> {
        let AssembleStep { exchange, partition, pieces, epoch } = step;
        let taken = self
            .with_all_of(exchange, partition, move |inbox| inbox.take(partition, pieces, epoch));
        taken.await?.map_err(|what| Failure::new(code::INTERNAL, what))
    }

    /// Gives a partition up for its next owner, unless the order is of an earlier `epoch` than its shards.
    pub(super) async fn give_up(
        self: &Arc<Self>,
        exchange: ExchangeId,
        partition: PartitionId,
        epoch: Epoch,
    ) -> Result<SealedShards<HeldShard>, Failure> {
        let given =
            self.with_all_of(exchange, partition, move |inbox| inbox.give_up(partition, epoch));
        given.await?.ok_or(Failure::new(code::CANCELLED, "the order is out of date"))
    }

    /// Calls `work` on an exchange's inbox, once all of a partition's shards are back in it.
    async fn with_all_of<T: Send + 'static>(
        self: &Arc<Self>,
        exchange: ExchangeId,
        partition: PartitionId,
        work: impl FnOnce(&mut Inbox<HeldShard>) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        if !self.store().shared().has_spilled() {
            return Ok(work(&mut self.received.lock().entry(exchange).or_default().inbox));
        }
        let this = self.clone();
        let on_disk_thread = move || {
            let indexed = this.indexes.lock().entry(exchange).or_default().take(partition)?;
            let mut received = this.received.lock();
            let inbox = &mut received.entry(exchange).or_default().inbox;
            for shard in indexed {
                inbox.put_back(partition, shard);
            }
            Ok(work(inbox))
        };
        self.store().shared().disk_thread().run(on_disk_thread).await
    }

    /// How many exchanges have moved some of their list of shards to disk.
    #[cfg(test)]
    pub(super) fn indexed_exchanges(&self) -> usize {
        self.indexes.lock().len()
    }
}
