//! Both ends of a fetch, by which a result gets to a worker or a client that needs it.

use std::time::Instant;

use bytes::Bytes;
use overhand_protocol::peer::{Reply, Request};
use overhand_protocol::{Peer, RunId, WorkerId};

use super::shared::Shared;
use crate::jobs::Job;
use crate::limits::RESULT_PART_BYTES;
use crate::links::PeerLink;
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
    let store = job.store.shared();
    let mut charge = None;
    let mut _room = None;
    if bytes <= store.budget().incoming_bytes {
        _room = Some(store.reserve_incoming(bytes).await);
    } else {
        charge = store.charge(bytes as usize);
        if charge.is_none() {
            return fetch_in_parts(job, holder.id, &link, results).await;
        }
    }
    let asked = Instant::now();
    let request = Request::Fetch { from: Some(links.own_id()), results: results.to_vec() };
    let (reply, frames) = link.ask(request, Vec::new()).await.map_err(|_| holder_failed())?;
    // The results themselves are charged from here on.
    drop(charge);
    if matches!(reply, Reply::InParts) {
        drop(_room);
        return fetch_in_parts(job, holder.id, &link, results).await;
    }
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
        kept.push(keep(job, frame).await?);
    }
    Ok(kept)
}

/// Fetches results that the holder cannot load, or this worker cannot take in, all at once.
async fn fetch_in_parts(
    job: &Job,
    holder: WorkerId,
    link: &PeerLink,
    results: &[RunId],
) -> Result<Vec<Stored>, FetchError> {
    let links = &job.endpoint.links;
    let mut kept = Vec::new();
    for &result in results {
        let mut parts = Vec::new();
        let mut offset = 0;
        let mut has_more = true;
        while has_more {
            let _room = job.store.shared().reserve_incoming(RESULT_PART_BYTES as u64).await;
            let request = Request::FetchPart { from: Some(links.own_id()), result, offset };
            let (reply, mut frames) = link
                .ask(request, Vec::new())
                .await
                .map_err(|_| FetchError { unreachable: Some(holder) })?;
            // As for a whole fetch, one of several results may have been released.
            let is_released = matches!(reply, Reply::Gone) && results.len() > 1;
            let part =
                frames.pop().ok_or(FetchError { unreachable: (!is_released).then_some(holder) })?;
            links.transfers.on_received(holder, part.len() as u64, None);
            offset += part.len() as u64;
            parts.push(keep(job, part).await?);
            has_more = matches!(reply, Reply::More);
        }
        kept.push(Stored::joined(parts));
    }
    Ok(kept)
}

async fn keep(job: &Job, bytes: Bytes) -> Result<Stored, FetchError> {
    job.store.keep_result(bytes).await.map_err(|no_room| {
        job.withdraw(no_room);
        FetchError { unreachable: None }
    })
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
    if found.iter().map(Stored::loading_bytes).sum::<u64>() > shared.store.budget().incoming_bytes {
        return (Reply::InParts, Vec::new());
    }
    match shared.store.load_to_send(found).await {
        Ok(frames) => sending(shared, asker, Reply::Done, frames),
        Err(failure) => (Reply::Failed(failure.on(&shared.name)), Vec::new()),
    }
}

/// Answers a fetch of a result's next bytes.
pub(super) async fn answer_part(
    shared: &Shared,
    asker: Option<(WorkerId, String)>,
    result: RunId,
    offset: u64,
) -> (Reply, Vec<Bytes>) {
    let Some(found) =
        shared.results.get_all([result].into_iter()).and_then(|mut found| found.pop())
    else {
        return (Reply::Gone, Vec::new());
    };
    let mut skipped = offset as usize;
    for part in found.parts() {
        if skipped >= part.len() {
            skipped -= part.len();
            continue;
        }
        let len = RESULT_PART_BYTES.min(part.len() - skipped);
        let reply = if offset as usize + len < found.len() { Reply::More } else { Reply::Done };
        return match shared.store.load_to_send(vec![part.clone()]).await {
            Ok(loaded) => {
                sending(shared, asker, reply, vec![loaded[0].slice(skipped..skipped + len)])
            }
            Err(failure) => (Reply::Failed(failure.on(&shared.name)), Vec::new()),
        };
    }
    (Reply::Done, vec![Bytes::new()])
}

fn sending(
    shared: &Shared,
    asker: Option<(WorkerId, String)>,
    reply: Reply,
    frames: Vec<Bytes>,
) -> (Reply, Vec<Bytes>) {
    if let Some((worker, path)) = asker {
        shared.links.transfers.on_sent(
            worker,
            path,
            frames.iter().map(|frame| frame.len() as u64).sum(),
        );
    }
    (reply, frames)
}
