//! Finds room for a job's shards: in the worker's own store, or else with the job's other members.
//!
//! All rows of a hot key belong to one owner, and make one file. But the owner need not *hold* them.
//! Past its share it lends what comes to the others in turn, and reads it back as it writes the part.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use dashmap::{DashMap, DashSet};
use overhand_comm::Frame;
use overhand_protocol::peer::LoanId;
use overhand_protocol::{Failure, JobId, Peer, PieceId, WorkerId};
use parking_lot::Mutex;

use super::coordinator::Coordinator;
use super::loan::{HeldShard, Loan, Refusal};
use crate::core::Quota;
use crate::errors::device_failure;
use crate::links::Links;
use crate::store::{JobStore, NoRoom, Spiller, Stored};

/// The input of a job's exchange.
#[derive(Default, Clone, Copy)]
pub struct Sides {
    pub rows: [u64; 2],
    /// The pieces of the first side. Those of the second follow.
    pub first_pieces: u32,
}

/// The shards that one worker has placed for one job, and those that it holds for other owners.
pub struct Holdings {
    job: JobId,
    store: Arc<JobStore>,
    links: Arc<Links>,
    coordinator: Arc<dyn Coordinator>,
    own_threads: usize,
    quota: Mutex<(Sides, Quota)>,
    /// The other members, as last heard. It is locked while the coordinator is asked, so that it is
    /// asked once.
    others: async_lock::Mutex<Option<Vec<Arc<Peer>>>>,
    /// Those who have refused a loan. They are asked again only when nobody else has room.
    refusers: DashSet<WorkerId>,
    loans_offered: AtomicU64,
    has_lent: AtomicBool,
    borrowed: DashMap<LoanId, Vec<Stored>>,
}

impl Holdings {
    pub fn new(
        job: JobId,
        store: Arc<JobStore>,
        links: Arc<Links>,
        coordinator: Arc<dyn Coordinator>,
        own_threads: usize,
    ) -> Self {
        Self {
            job,
            store,
            links,
            coordinator,
            own_threads,
            quota: Mutex::new((Sides::default(), Quota::new([0; 2], 1.0, 0))),
            others: async_lock::Mutex::new(None),
            refusers: DashSet::new(),
            has_lent: AtomicBool::new(false),
            loans_offered: AtomicU64::new(0),
            borrowed: DashMap::new(),
        }
    }

    pub fn store(&self) -> &Arc<JobStore> {
        &self.store
    }

    pub fn coordinator(&self) -> &dyn Coordinator {
        &*self.coordinator
    }

    /// Says what the job will exchange, among so many threads. Until then the worker has no quota.
    pub fn expect(&self, sides: Sides, all_threads: u64) {
        let floor_bytes = self.store.shared().budget().kept_bytes / 2;
        *self.quota.lock() =
            (sides, Quota::new(sides.rows, self.share_of(all_threads), floor_bytes));
    }

    fn share_of(&self, all_threads: u64) -> f64 {
        self.own_threads as f64 / all_threads.max(1) as f64
    }

    /// Places a frame of a piece's shards, which have these lengths and so many rows in all.
    pub async fn place(
        &self,
        piece: PieceId,
        rows: u64,
        frame: Frame,
        lengths: Vec<usize>,
    ) -> Result<Vec<HeldShard>, Failure> {
        {
            let (sides, quota) = &mut *self.quota.lock();
            quota.on_received(usize::from(piece.0 >= sides.first_pieces), rows, frame.len() as u64);
        }
        // A loan goes by way of the host, and spares nothing that is scarce.
        if !self.store.shared().leaves_on_device(&frame)
            && let Some(lent) = self.lend_if_over_quota(&frame, &lengths).await
        {
            return Ok(lent);
        }
        match self.store.keep(frame.clone(), lengths.clone()).await {
            Ok(kept) => {
                self.quota.lock().1.on_kept(frame.len() as u64);
                Ok(kept.into_iter().map(HeldShard::Here).collect())
            }
            Err(no_room) => {
                let bytes = frame.into_host().await.map_err(device_failure)?;
                self.place_elsewhere(no_room, bytes, &lengths).await
            }
        }
    }

    /// Places what a task sets aside while it works. It may wait for the disk, and for peers.
    pub fn place_blocking(
        &self,
        spiller: &Spiller,
        bytes: Bytes,
        lengths: &[usize],
    ) -> Result<Vec<HeldShard>, Failure> {
        let frame = Frame::Host(bytes.clone());
        if let Some(lent) = overhand_rt::block_on(self.lend_if_over_quota(&frame, lengths)) {
            return Ok(lent);
        }
        match self.store.keep_with(spiller, bytes.clone(), lengths) {
            Ok(kept) => Ok(kept.into_iter().map(HeldShard::Here).collect()),
            Err(no_room) => overhand_rt::block_on(self.place_elsewhere(no_room, bytes, lengths)),
        }
    }

    /// A worker that is only at its limit stays in the job for as long as any other has room.
    async fn place_elsewhere(
        &self,
        no_room: NoRoom,
        bytes: Bytes,
        lengths: &[usize],
    ) -> Result<Vec<HeldShard>, Failure> {
        let NoRoom::AtLimit(cause) = no_room else { return Err(no_room.into()) };
        if let Ok(lent) = self.lend(&self.willing_others().await, bytes.clone(), lengths).await {
            return Ok(lent);
        }
        let others = self.others.lock().await.insert(self.ask_for_members().await).clone();
        self.lend(&others, bytes, lengths).await.map_err(|refusal| {
            if refusal == Refusal::Full {
                let context = format!("none of the job's {} workers has room", others.len() + 1);
                self.coordinator.on_cluster_full(cause.clone().context(context));
            }
            cause
        })
    }

    /// The quota is no limit: if nobody takes the frame, the worker keeps it after all.
    async fn lend_if_over_quota(&self, frame: &Frame, lengths: &[usize]) -> Option<Vec<HeldShard>> {
        let is_exceeded = || self.quota.lock().1.is_exceeded();
        if !is_exceeded() {
            return None;
        }
        let others = self.willing_others().await;
        if !is_exceeded() {
            // The worker's share has grown with losses, which only the members show. They will be out of
            // date by the time that it is exceeded again.
            *self.others.lock().await = None;
            return None;
        }
        self.lend(&others, frame.clone().into_host().await.ok()?, lengths).await.ok()
    }

    async fn willing_others(&self) -> Vec<Arc<Peer>> {
        let mut others = self.others.lock().await;
        if others.is_none() {
            *others = Some(self.ask_for_members().await);
        }
        let willing = others.iter().flatten().filter(|other| !self.refusers.contains(&other.id));
        willing.cloned().collect()
    }

    async fn ask_for_members(&self) -> Vec<Arc<Peer>> {
        let members = self.coordinator.members().await;
        self.quota.lock().1.set_share(self.share_of(members.threads));
        members.others
    }

    /// Offers a frame to one after the other, beginning with another each time. They count as full only
    /// if each has said so.
    async fn lend(
        &self,
        others: &[Arc<Peer>],
        bytes: Bytes,
        lengths: &[usize],
    ) -> Result<Vec<HeldShard>, Refusal> {
        let number = self.loans_offered.fetch_add(1, Ordering::Relaxed);
        let id = LoanId { job: self.job, owner: self.links.own_id(), number };
        let first = number as usize % others.len().max(1);
        let mut are_all_full = !others.is_empty();
        for other in others[first..].iter().chain(&others[..first]) {
            match Loan::offer(id, other.clone(), self.links.clone(), bytes.clone(), lengths).await {
                Ok(lent) => {
                    self.refusers.remove(&other.id);
                    if !self.has_lent.swap(true, Ordering::Relaxed) {
                        self.coordinator.on_lending();
                    }
                    return Ok(lent);
                }
                Err(refusal) => {
                    are_all_full &= refusal == Refusal::Full;
                    if self.refusers.insert(other.id) && refusal == Refusal::Gone {
                        *self.others.lock().await = None;
                    }
                }
            }
        }
        Err(if are_all_full { Refusal::Full } else { Refusal::Gone })
    }

    /// Holds another owner's frame, whose lengths add up to its own. It is never lent on.
    pub async fn borrow(
        &self,
        loan: LoanId,
        frame: Frame,
        lengths: Vec<usize>,
    ) -> Result<(), Failure> {
        let bytes = frame.len() as u64;
        self.borrowed.insert(loan, self.store.keep(frame, lengths).await?);
        self.quota.lock().1.on_kept(bytes);
        Ok(())
    }

    pub fn borrowed(&self, loan: LoanId, shard: u32) -> Option<Stored> {
        self.borrowed.get(&loan)?.get(shard as usize).cloned()
    }

    pub fn end_loan(&self, loan: LoanId) {
        self.borrowed.remove(&loan);
    }

    /// Frees what was held for an owner that has left the cluster.
    pub fn end_loans_of(&self, owner: WorkerId) {
        self.borrowed.retain(|loan, _| loan.owner != owner);
    }
}
