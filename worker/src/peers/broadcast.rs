//! Takes in a buffer that a client scatters or broadcasts, and passes it down a binary tree.
//!
//! Each chunk is passed on as it arrives, so all levels of the tree work at once, and no worker
//! sends the buffer more than twice.

use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use overhand_comm::Frame;
use overhand_protocol::peer::{Chunk, Reply, Request, scattered_run};
use overhand_protocol::{Failure, Peer, code};

use super::shared::Shared;
use crate::errors::device_failure;
use crate::links::Links;

/// Answers once this worker, and all those that the chunk lists, have it.
pub async fn answer(shared: &Shared, chunk: Chunk, frame: Frame) -> Reply {
    match receive(shared, chunk, frame).await {
        Ok(()) => Reply::Done,
        // It happened further down the tree.
        Err(failure) if failure.worker.is_some() => Reply::Failed(failure),
        Err(failure) => Reply::Failed(failure.on(&shared.name)),
    }
}

async fn receive(shared: &Shared, chunk: Chunk, frame: Frame) -> Result<(), Failure> {
    let bytes = frame.into_host().await.map_err(device_failure)?;
    if let Some(from) = chunk.from {
        shared.links.transfers.on_received(from, bytes.len() as u64, None);
    }
    let (first, second) = chunk.onward.split_at(chunk.onward.len().div_ceil(2));
    let branches = [first, second].into_iter().filter_map(<[_]>::split_first);
    let onward =
        branches.map(|(child, rest)| pass_on(&shared.links, &chunk, bytes.clone(), child, rest));
    try_join(try_join_all(onward), keep(shared, &chunk, &bytes)).await.map(drop)
}

async fn pass_on(
    links: &Links,
    chunk: &Chunk,
    bytes: Bytes,
    child: &Peer,
    rest: &[Peer],
) -> Result<(), Failure> {
    let unreachable = |error| {
        let what = format!("a broadcast cannot reach {}: {error}", child.address);
        Failure::new(code::UNREACHABLE, what)
    };
    let chunk = Chunk { from: Some(links.own_id()), onward: rest.to_vec(), ..*chunk };
    let len = bytes.len() as u64;
    let link = links.get(child).await.map_err(unreachable)?;
    let (reply, _) = link.ask(Request::Put(chunk), vec![bytes]).await.map_err(unreachable)?;
    links.transfers.on_sent(child.id, link.info().path(), len);
    if let Reply::Failed(failure) = reply { Err(failure) } else { Ok(()) }
}

async fn keep(shared: &Shared, chunk: &Chunk, bytes: &Bytes) -> Result<(), Failure> {
    let job = shared.jobs.wait_for(chunk.job).await?;
    if let Some(whole) = job.store.keep_chunk(chunk, bytes).await? {
        shared.results.insert(scattered_run(chunk.job, chunk.task), whole);
        (shared.on_scattered)(chunk.job, chunk.task);
    }
    Ok(())
}
