//! Shards that another worker holds for their owner.

use std::sync::Arc;

use bytes::Bytes;
use overhand_buffer::DeviceBuffer;
use overhand_protocol::peer::{LoanId, Reply, Request};
use overhand_protocol::{Failure, Peer, WorkerId, code};

use crate::links::Links;
use crate::store::{Spilled, Stored};

/// One frame of shards, which its holder frees when this is dropped.
pub struct Loan {
    id: LoanId,
    holder: Arc<Peer>,
    links: Arc<Links>,
}

/// Why a worker has not taken a loan.
#[derive(PartialEq, Eq)]
pub enum Refusal {
    Full,
    /// It cannot be reached, is retiring, or has left the job.
    Gone,
}

impl Loan {
    /// Asks a worker to hold a frame, and gives its shards.
    pub async fn offer(
        id: LoanId,
        holder: Arc<Peer>,
        links: Arc<Links>,
        frame: Bytes,
        lengths: &[usize],
    ) -> Result<Vec<HeldShard>, Refusal> {
        let link = links.get(&holder).await.map_err(|_| Refusal::Gone)?;
        let bytes = frame.len() as u64;
        let request =
            Request::Lend { loan: id, lengths: lengths.iter().map(|len| *len as u64).collect() };
        match link.ask(request, vec![frame]).await {
            Ok((Reply::Done, _)) => {}
            Ok((Reply::Failed(_), _)) => return Err(Refusal::Full),
            _ => return Err(Refusal::Gone),
        }
        links.transfers.on_sent(holder.id, link.info().path(), bytes);
        let loan = Arc::new(Self { id, holder, links });
        let shards = (0..).zip(lengths);
        Ok(shards.map(|(place, &len)| HeldShard::Lent { loan: loan.clone(), place, len }).collect())
    }

    async fn read(&self, shard: u32) -> Option<Bytes> {
        let link = self.links.get(&self.holder).await.ok()?;
        let request = Request::ReadLoan { loan: self.id, shard };
        let bytes = link.ask(request, Vec::new()).await.ok()?.1.pop()?;
        self.links.transfers.on_received(self.holder.id, bytes.len() as u64, None);
        Some(bytes)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let (id, holder, links) = (self.id, self.holder.clone(), self.links.clone());
        // If this fails, the holder frees the frame with the job.
        let end =
            async move { links.get(&holder).await?.tell(Request::EndLoan(id), Vec::new()).await };
        overhand_rt::spawn(end).detach();
    }
}

/// A shard that its owner has accepted, wherever that is.
#[derive(Clone)]
pub enum HeldShard {
    Here(Stored),
    Lent { loan: Arc<Loan>, place: u32, len: usize },
}

/// Why a shard could not be had back.
pub enum LoadError {
    /// This worker's disk or device has failed.
    Here(Failure),
    /// The worker that it was lent to does not give it.
    Holder(WorkerId),
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Here(failure) => failure,
            LoadError::Holder(_) => {
                Failure::new(code::UNREACHABLE, "a shard was lost with its holder")
            }
        }
    }
}

impl HeldShard {
    pub fn len(&self) -> usize {
        match self {
            Self::Here(stored) => stored.len(),
            Self::Lent { len, .. } => *len,
        }
    }

    /// Where it is on this worker's disk, if it has been spilled.
    pub fn spilled(&self) -> Option<&Spilled> {
        match self {
            Self::Here(stored) => stored.spilled(),
            Self::Lent { .. } => None,
        }
    }

    /// Its buffer, if it is on this worker's device.
    pub fn on_device(&self) -> Option<&DeviceBuffer> {
        match self {
            Self::Here(stored) => stored.on_device(),
            Self::Lent { .. } => None,
        }
    }

    /// It may wait for the disk or for a peer, which may need its own disk thread to answer. So this
    /// must not be called on one.
    pub fn load(&self) -> Result<Bytes, LoadError> {
        match self {
            Self::Here(stored) => stored.load().map_err(LoadError::Here),
            Self::Lent { loan, place, len } => overhand_rt::block_on(loan.read(*place))
                .filter(|bytes| bytes.len() == *len)
                .ok_or(LoadError::Holder(loan.holder.id)),
        }
    }
}

impl From<Spilled> for HeldShard {
    fn from(spilled: Spilled) -> Self {
        Self::Here(spilled.into())
    }
}
