//! Both ends of a fetch, by which a result gets to a worker or a client that needs it.

use std::time::Instant;

use bytes::Bytes;
use overhand_protocol::peer::{Reply, Request};
use overhand_protocol::{Peer, RunId, WorkerId};

use super::shared::Shared;
use crate::jobs::Job;
use crate::store::Stored;

/// Why a fetch gave no results.
pub struct FetchError {
    /// The worker whose link is at fault, if any.
    pub unreachable: Option<WorkerId>,
}

/// Fetches some of a job's results, which have this many `bytes` in all, and keeps them.
pub async fn fetch(
    job: &Job,
    holder: &Peer,
    results: &[RunId],
    bytes: u64,
) -> Result<Vec<Stored>, FetchError> {
    let holder_failed = || FetchError { unreachable: Some(holder.id) };
    let links = &job.endpoint.links;
    let link = links.get(holder).await.map_err(|_| holder_failed())?;
    let _room = job.store.shared().reserve_incoming(bytes).await;
    let asked = Instant::now();
    let request = Request::Fetch { from: Some(links.own_id()), results: results.to_vec() };
    let (reply, frames) = link.ask(request, Vec::new()).await.map_err(|_| holder_failed())?;
    let received = frames.iter().map(|frame| frame.len() as u64).sum();
    links.transfers.on_received(holder.id, received, Some(asked.elapsed()));
    // One result may have been released with a cancelled task, while other tasks wait for the rest.
    if matches!(reply, Reply::Gone) && results.len() > 1 {
        return Err(FetchError { unreachable: None });
    }
    if frames.len() != results.len() {
        return Err(holder_failed());
    }
    let mut kept = Vec::new();
    for frame in frames {
        match job.store.keep_whole(frame).await {
            Ok(result) => kept.push(result),
            Err(no_room) => {
                job.withdraw(no_room);
                return Err(FetchError { unreachable: None });
            }
        }
    }
    Ok(kept)
}

/// Answers a fetch. If a worker has asked, `asker` is that worker with the path of its comm.
pub(super) async fn answer(
    shared: &Shared,
    asker: Option<(WorkerId, String)>,
    results: Vec<RunId>,
) -> (Reply, Vec<Bytes>) {
    let Some(found) = shared.results.get_all(results.into_iter()) else {
        return (Reply::Gone, Vec::new());
    };
    if let Some((worker, path)) = asker {
        let bytes = found.iter().map(|result| result.len() as u64).sum();
        shared.links.transfers.on_sent(worker, path, bytes);
    }
    match shared.store.load_all(found).await {
        Ok(frames) => (Reply::Done, frames),
        Err(failure) => (Reply::Failed(failure.on(&shared.name)), Vec::new()),
    }
}
