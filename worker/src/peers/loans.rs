//! The holder's end of a loan of shards.

use bytes::Bytes;
use overhand_comm::{Error, Frame, Result};
use overhand_protocol::peer::{LoanId, Reply};

use super::shared::Shared;

pub async fn accept(
    shared: &Shared,
    loan: LoanId,
    lengths: Vec<u64>,
    frames: Vec<Frame>,
) -> Result<Reply> {
    let bytes = lengths.iter().copied().fold(0, u64::saturating_add);
    // Empty shards would take memory that no frame accounts for.
    let is_sound = |[frame]: &[Frame; 1]| frame.len() as u64 == bytes && !lengths.contains(&0);
    let frame = <[Frame; 1]>::try_from(frames).ok().filter(is_sound);
    let [frame] =
        frame.ok_or(Error::Protocol("it lent shards that are not as it said".to_owned()))?;
    let Some(job) = shared.jobs.get(loan.job).filter(|_| !shared.retiring.is_cancelled()) else {
        return Ok(Reply::Gone);
    };
    shared.links.transfers.on_received(loan.owner, bytes, None);
    let lengths = lengths.into_iter().map(|len| len as usize).collect();
    Ok(job
        .holdings()
        .borrow(loan, frame, lengths)
        .await
        .map_or_else(Reply::Failed, |()| Reply::Done))
}

/// Gives one shard back, over a comm of this `path`.
pub async fn read(shared: &Shared, loan: LoanId, shard: u32, path: String) -> (Reply, Vec<Bytes>) {
    let gone = (Reply::Gone, Vec::new());
    let Some(job) = shared.jobs.get(loan.job) else { return gone };
    let Some(stored) = job.holdings().borrowed(loan, shard) else { return gone };
    shared.links.transfers.on_sent(loan.owner, path, stored.len() as u64);
    match shared.store.load_to_send(vec![stored]).await {
        Ok(frames) => (Reply::Done, frames),
        Err(damaged) => {
            job.withdraw(damaged);
            gone
        }
    }
}
