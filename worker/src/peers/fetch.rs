//! Both ends of a fetch, by which a result gets to a worker or a client that needs it.

use std::time::Instant;

use bytes::Bytes;
use overhand_comm::{CommInfo, Frame};
use overhand_protocol::peer::{Reply, Request};
use overhand_protocol::{Peer, RunId, WorkerId};

use super::shared::Shared;
use crate::jobs::Job;
use crate::limits::{MAX_DEVICE_FETCH_BYTES, RESULT_PART_BYTES};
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
    let (reply, frames) =
        link.ask_for_frames(request, Vec::new()).await.map_err(|_| holder_failed())?;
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
    let frames_of_each = if matches!(reply, Reply::InPairs) { 2 } else { 1 };
    if frames.len() != frames_of_each * results.len() {
        return Err(holder_failed());
    }
    let mut kept = Vec::new();
    for frames in frames.chunks(frames_of_each) {
        let start = frames[0].as_host().ok_or_else(holder_failed)?.clone();
        kept.push(keep(job, start, frames.get(1).cloned().unwrap_or_default()).await?);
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
            parts.push(keep(job, part, Frame::default()).await?);
            has_more = matches!(reply, Reply::More);
        }
        kept.push(Stored::joined(parts));
    }
    Ok(kept)
}

async fn keep(job: &Job, start: Bytes, end: Frame) -> Result<Stored, FetchError> {
    job.store.keep_pair(start, end).await.map_err(|no_room| {
        job.withdraw(no_room);
        FetchError { unreachable: None }
    })
}

/// Answers a fetch. If a worker has asked, `asker` is that worker with its comm, and what is on the
/// device is sent from there.
pub(super) async fn answer(
    shared: &Shared,
    asker: Option<(WorkerId, CommInfo)>,
    results: Vec<RunId>,
) -> (Reply, Vec<Frame>) {
    let Some(found) = shared.results.get_all(results.into_iter()) else {
        return (Reply::Gone, Vec::new());
    };
    let (starts, ends): (Vec<_>, Vec<_>) = match asker {
        Some(_) => found.iter().map(Stored::split_off_device).unzip(),
        None => (found, Vec::new()),
    };
    let loading_bytes: u64 = starts.iter().map(Stored::loading_bytes).sum();
    let device_bytes: usize = ends.iter().flatten().map(|end| end.len()).sum();
    if loading_bytes > shared.store.budget().incoming_bytes || device_bytes > MAX_DEVICE_FETCH_BYTES
    {
        return (Reply::InParts, Vec::new());
    }
    let starts = match shared.store.load_to_send(starts).await {
        Ok(loaded) => loaded.into_iter().map(Frame::Host),
        Err(failure) => return (Reply::Failed(failure.on(&shared.name)), Vec::new()),
    };
    if ends.iter().all(Option::is_none) {
        return sending(shared, asker, Reply::Done, starts.collect());
    }
    let pairs = starts
        .zip(ends)
        .flat_map(|(start, end)| [start, end.map_or_else(Frame::default, Frame::Device)]);
    sending(shared, asker, Reply::InPairs, pairs.collect())
}

/// Answers a fetch of a result's next bytes.
pub(super) async fn answer_part(
    shared: &Shared,
    asker: Option<(WorkerId, CommInfo)>,
    result: RunId,
    offset: u64,
) -> (Reply, Vec<Frame>) {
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
        let (part, range) = part.around(skipped..skipped + len);
        return match shared.store.load_to_send(vec![part]).await {
            Ok(loaded) => sending(shared, asker, reply, vec![loaded[0].slice(range).into()]),
            Err(failure) => (Reply::Failed(failure.on(&shared.name)), Vec::new()),
        };
    }
    (Reply::Done, vec![Frame::default()])
}

fn sending(
    shared: &Shared,
    asker: Option<(WorkerId, CommInfo)>,
    reply: Reply,
    frames: Vec<Frame>,
) -> (Reply, Vec<Frame>) {
    if let Some((worker, comm)) = asker {
        shared.links.transfers.on_sent(
            worker,
            comm.path_of(matches!(reply, Reply::InPairs)),
            frames.iter().map(|frame| frame.len() as u64).sum(),
        );
    }
    (reply, frames)
}
