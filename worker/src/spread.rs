//! Takes in a buffer that a client scatters or broadcasts, and passes it down a binary tree.
//!
//! Each chunk is passed on as it arrives, so all levels of the tree work at once, and no worker
//! sends the buffer more than twice.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use overhand_buffer::BufferMut;
use overhand_protocol::peer::{Chunk, Reply, Request, scattered_run, scattered_task};
use overhand_protocol::{Failure, Peer, RunId, code};

use crate::core::Event;
use crate::job::Job;
use crate::limits::{JOB_POLL, JOB_WAIT};
use crate::node::Node;

/// A buffer whose chunks are still coming.
pub struct Incoming {
    buffer: BufferMut,
    missing: usize,
}

/// Is done once this worker, and all those that the chunk lists, have it.
pub async fn receive(node: &Arc<Node>, chunk: Chunk, bytes: Bytes) -> Result<(), Failure> {
    chunk.from.inspect(|from| node.transfers.received(*from, bytes.len() as u64, None));
    let (first, second) = chunk.onward.split_at(chunk.onward.len().div_ceil(2));
    let branches = [first, second].into_iter().filter_map(<[_]>::split_first);
    let onward = try_join_all(
        branches.map(|(child, rest)| pass_on(node, &chunk, bytes.clone(), child, rest)),
    );
    try_join(onward, keep(node, &chunk, &bytes)).await.map(drop)
}

async fn pass_on(
    node: &Node,
    chunk: &Chunk,
    bytes: Bytes,
    child: &Peer,
    rest: &[Peer],
) -> Result<(), Failure> {
    let (chunk, len) =
        (Chunk { from: Some(node.id), onward: rest.to_vec(), ..*chunk }, bytes.len() as u64);
    let failed = |error| {
        Failure::new(
            code::UNREACHABLE,
            format!("a broadcast cannot reach {}: {error}", child.address),
        )
    };
    let link = node.link(child).await.map_err(failed)?;
    let (reply, _) = link.ask(Request::Put(chunk), vec![bytes]).await.map_err(failed)?;
    node.transfers.sent(child.id, link.info().path(), len);
    if let Reply::Failed(failure) = reply { Err(failure) } else { Ok(()) }
}

async fn keep(node: &Arc<Node>, chunk: &Chunk, bytes: &Bytes) -> Result<(), Failure> {
    let job = await_job(node, chunk).await?;
    let whole = if bytes.len() as u64 == chunk.total {
        Some(bytes.clone())
    } else {
        add(node, &job, chunk, bytes)?
    };
    if let Some(whole) = whole {
        let (result, len) = (scattered_run(chunk.job, chunk.task), whole.len());
        node.results.insert(result, job.keep(node, whole, vec![len]).await?.remove(0));
        node.handle([Event::Received(job.id, chunk.task, result)]);
    }
    Ok(())
}

/// Frees what has arrived of a released buffer that is not whole, and refuses the rest.
pub fn abandon(node: &Node, released: RunId) {
    if let Some((job, task)) =
        scattered_task(released).filter(|_| !node.results.contains_key(&released))
    {
        node.job(job).inspect(|job| drop(job.incoming.insert(task, None)));
    }
}

/// The client's word of a new job can overtake the scheduler's.
async fn await_job(node: &Node, chunk: &Chunk) -> Result<Arc<Job>, Failure> {
    let started = Instant::now();
    while node.job(chunk.job).is_none() && started.elapsed() < JOB_WAIT {
        overhand_rt::sleep(JOB_POLL).await;
    }
    node.job(chunk.job).ok_or(Failure::new(
        code::NOT_FOUND,
        format!("the worker has no part in job {}", chunk.job),
    ))
}

/// Copies a chunk to its place, and gives the buffer once it is whole.
fn add(node: &Node, job: &Job, chunk: &Chunk, bytes: &[u8]) -> Result<Option<Bytes>, Failure> {
    let no_room = || {
        Failure::new(
            code::NO_ROOM,
            format!("a buffer of {} bytes does not fit the worker's memory", chunk.total),
        )
    };
    let mut incoming = job.incoming.entry(chunk.task).or_try_insert_with(|| {
        let len = usize::try_from(chunk.total)
            .ok()
            .filter(|_| chunk.total <= node.site.memory_limit)
            .ok_or_else(no_room)?;
        BufferMut::new(len)
            .map(|buffer| Some(Incoming { buffer, missing: len }))
            .map_err(|_| no_room())
    })?;
    let Some(Incoming { buffer, missing }) = &mut *incoming else { return Ok(None) };
    let place =
        buffer.get_mut(chunk.offset as usize..).and_then(|rest| rest.get_mut(..bytes.len()));
    place
        .ok_or(Failure::new(code::INTERNAL, "a chunk lies outside its buffer"))?
        .copy_from_slice(bytes);
    *missing = missing.saturating_sub(bytes.len());
    drop(incoming);
    let whole = job.incoming.remove_if(&chunk.task, |_, incoming| {
        incoming.as_ref().is_some_and(|incoming| incoming.missing == 0)
    });
    Ok(whole.and_then(|(_, whole)| whole).map(|whole| whole.buffer.freeze()))
}
