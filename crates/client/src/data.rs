//! Moves data between a client and the workers. None of it passes through the scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future;
use futures_util::{StreamExt, TryStreamExt, stream};
use overhand_protocol::client::TaskNews;
use overhand_protocol::peer::{Chunk, Reply, Request};
use overhand_protocol::{Graph, Keep, Kind, Peer, Role, RunId, TaskId, TaskSpec};
use serde::de::DeserializeOwned;

use crate::{Client, Error, Remote, Result, code};

/// One request fetches at most this many results, or [`FETCH_BYTES`].
const FETCH_RESULTS: usize = 4096;
const FETCH_BYTES: u64 = 32 << 20;
const REQUESTS_AT_ONCE: usize = 8;
/// How long a result may stay out of reach: longer than it takes to evict its worker.
const FETCH_PATIENCE: Duration = Duration::from_secs(60);
const FETCH_PAUSE: Duration = Duration::from_millis(100);
/// A broadcast's chunk: small enough to fill the tree quickly, and large enough to go at full speed.
const CHUNK_BYTES: usize = 1 << 20;
/// Within one machine, a buffer up to this size goes whole. A hop costs one copy there, and putting
/// chunks together costs another.
const WHOLE_BYTES: usize = 64 << 20;

/// A worker takes in a whole message before it can count it, so none is more than this part of its memory.
const WHOLE_BUFFERS_IN_MEMORY: u64 = 32;

/// Results that one worker holds, each with its place among those that were asked for.
struct Batch {
    holder: Arc<Peer>,
    results: Vec<(usize, RunId)>,
    bytes: u64,
}

impl Client {
    /// Waits for results that functions made with `Call::returning`, and decodes them. It fails
    /// with the first that has failed. Dropping the future has no effect.
    pub async fn gather<T: DeserializeOwned>(&self, remotes: &[Remote]) -> Result<Vec<T>> {
        let decode = |bytes: &Bytes| {
            overhand_comm::decode(bytes).map_err(|error| Error::new(code::TASK_FAILED, error))
        };
        self.gather_bytes(remotes).await?.iter().map(decode).collect()
    }

    /// Like [`gather`](Self::gather), and gives the bytes as they are.
    pub async fn gather_bytes(&self, remotes: &[Remote]) -> Result<Vec<Bytes>> {
        let (mut found, mut failing_since) = (vec![None; remotes.len()], None);
        loop {
            let missing =
                Vec::from_iter((0..remotes.len()).filter(|place| found[*place].is_none()));
            if missing.is_empty() {
                return Ok(found.into_iter().flatten().collect());
            }
            let waiting = Instant::now();
            let batches = future::or(locate(remotes, &missing), self.local_workers_lost()).await?;
            // Time that went into computing a lost result again is no fault of the path.
            failing_since = failing_since.map(|since: Instant| since + waiting.elapsed());
            let mut fetches = stream::iter(batches)
                .map(|batch| self.fetch(batch))
                .buffer_unordered(REQUESTS_AT_ONCE);
            let mut failure = None;
            while let Some(outcome) = fetches.next().await {
                match outcome {
                    Ok(results) => {
                        results.into_iter().for_each(|(place, bytes)| found[place] = Some(bytes))
                    }
                    Err(error) => failure = Some(error),
                }
            }
            // The worker may have died, and then the scheduler will name another.
            match failure {
                Some(error)
                    if failing_since.get_or_insert_with(Instant::now).elapsed()
                        > FETCH_PATIENCE =>
                {
                    return Err(error);
                }
                Some(_) => overhand_rt::sleep(FETCH_PAUSE).await,
                None => {}
            }
        }
    }

    /// Waits until the tasks have finished, and fetches nothing. It fails with the first that has
    /// failed. Dropping the future has no effect.
    pub async fn wait(&self, remotes: &[Remote]) -> Result<()> {
        future::or(locate(remotes, &Vec::from_iter(0..remotes.len())), self.local_workers_lost())
            .await
            .map(drop)
    }

    /// Waits until any of this client's tasks has ended, well or not, and gives the places of all that have.
    #[doc(hidden)]
    pub async fn first_ended(&self, remotes: &[Remote]) -> Result<Vec<usize>> {
        let ended = self.0.state.until(|news| {
            let ended =
                (0..remotes.len()).filter(|place| remotes[*place].outcome_in(news).is_some());
            Some(Vec::from_iter(ended))
                .filter(|ended| !ended.is_empty() || remotes.is_empty())
                .map(Ok)
        });
        future::or(ended, self.local_workers_lost()).await
    }

    /// Puts a buffer on one worker, for tasks to take as an input. It is lost if that worker is.
    /// Dropping the future frees what has arrived.
    pub async fn scatter(&self, data: impl Into<Bytes>) -> Result<Remote> {
        self.spread(data.into(), 1).await
    }

    /// Puts a buffer on every worker, along a pipelined tree in which none sends it more than twice.
    /// Dropping the future frees what has arrived.
    pub async fn broadcast(&self, data: impl Into<Bytes>) -> Result<Remote> {
        self.spread(data.into(), usize::MAX).await
    }

    async fn spread(&self, data: Bytes, copies: usize) -> Result<Remote> {
        let job = self.own_job().await?;
        let workers = self.workers_of(job.id).await?;
        let turn = self.0.scatters.fetch_add(1, Ordering::Relaxed) % workers.len();
        let chosen = workers.iter().cycle().skip(turn).take(copies.min(workers.len()));
        let least_memory = chosen.clone().map(|worker| worker.memory_limit).min().unwrap_or(0);
        let peers = Vec::from_iter(
            chosen.map(|worker| Peer { id: worker.id, address: worker.address.clone() }),
        );
        // The scheduler hears first, so that it frees the copies if anything below fails.
        let (role, holders) =
            (Role::Data { bytes: data.len() as u64 }, peers.iter().map(|peer| peer.id).collect());
        let task = |id| TaskSpec {
            id: TaskId(id),
            kind: 0,
            args: Bytes::new(),
            deps: Vec::new(),
            role,
            keep: Keep::Result,
            holders,
            input_bytes: 0,
        };
        let remote = job
            .extend(1, |id| Ok(Graph { kinds: vec![Kind::new(Kind::DATA)], tasks: vec![task(id)] }))
            .await?
            .remove(0);
        let on_one_host = peers.iter().all(|peer| peer.address.host == peers[0].address.host);
        let whole = (peers.len() == 1 || on_one_host && data.len() <= WHOLE_BYTES)
            && data.len() as u64 <= least_memory / WHOLE_BUFFERS_IN_MEMORY;
        let step = if whole { data.len().max(1) } else { CHUNK_BYTES };
        let put = |offset: usize| {
            let (total, onward) = (data.len() as u64, peers[1..].to_vec());
            let chunk = Chunk {
                job: job.id,
                task: remote.0.task,
                total,
                offset: offset as u64,
                from: None,
                onward,
            };
            self.ask_worker(
                &peers[0].address,
                Request::Put(chunk),
                vec![data.slice(offset..data.len().min(offset + step))],
            )
        };
        let puts = stream::iter((0..data.len().max(1)).step_by(step))
            .map(put)
            .buffer_unordered(2 * REQUESTS_AT_ONCE);
        puts.try_for_each(|_| future::ready(Ok(()))).await?;
        Ok(remote)
    }

    async fn fetch(&self, Batch { holder, results, .. }: Batch) -> Result<Vec<(usize, Bytes)>> {
        let (places, runs): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        let request = Request::Fetch { from: None, results: runs.clone() };
        let (reply, mut frames) = self.ask_worker(&holder.address, request, Vec::new()).await?;
        if matches!(reply, Reply::InParts) {
            for run in runs {
                frames.push(self.fetch_in_parts(&holder, run).await?);
            }
        }
        if frames.len() != places.len() {
            return Err(no_longer_held(&holder));
        }
        Ok(places.into_iter().zip(frames).collect())
    }

    async fn fetch_in_parts(&self, holder: &Peer, result: RunId) -> Result<Bytes> {
        let mut whole = Vec::new();
        loop {
            let request = Request::FetchPart { from: None, result, offset: whole.len() as u64 };
            let (reply, mut frames) = self.ask_worker(&holder.address, request, Vec::new()).await?;
            whole.extend_from_slice(&frames.pop().ok_or_else(|| no_longer_held(holder))?);
            if !matches!(reply, Reply::More) {
                return Ok(whole.into());
            }
        }
    }

    pub(crate) async fn ask_worker(
        &self,
        address: &crate::Address,
        request: Request,
        frames: Vec<Bytes>,
    ) -> Result<(Reply, Vec<Bytes>)> {
        match async { self.0.pool.get(address).await?.ask(request, frames).await }.await {
            Ok((Reply::Failed(failure), _)) => Err(failure),
            Ok(answer) => Ok(answer),
            Err(error) => Err(Error::new(
                code::UNREACHABLE,
                format!("the worker at {address} cannot be reached: {error}"),
            )),
        }
    }
}

fn no_longer_held(holder: &Peer) -> Error {
    Error::new(code::DATA_LOST, format!("the worker at {} no longer has a result", holder.address))
}

/// Waits until the results at `places` exist, and groups them by their holders.
async fn locate(remotes: &[Remote], places: &[usize]) -> Result<Vec<Batch>> {
    let (mut open, mut full) = (BTreeMap::new(), Vec::new());
    for mut places in places.chunk_by(|a, b| Arc::ptr_eq(&remotes[*a].0.job, &remotes[*b].0.job)) {
        let job = remotes[places[0]].0.job.clone();
        let all_held = job.until(|news| {
            while let Some((&place, rest)) = places.split_first() {
                let (run, bytes, holder) = match news.tasks.get(&remotes[place].0.task)? {
                    TaskNews::Held { run, bytes, holder } => (*run, *bytes, holder),
                    TaskNews::Failed(failure) => return Some(Err(Error::clone(failure))),
                    _ => return None,
                };
                let batch = open.entry(holder.id).or_insert_with(|| Batch {
                    holder: holder.clone(),
                    results: Vec::new(),
                    bytes: 0,
                });
                batch.results.push((place, run));
                batch.bytes = batch.bytes.saturating_add(bytes);
                if batch.results.len() == FETCH_RESULTS || batch.bytes >= FETCH_BYTES {
                    full.extend(open.remove(&holder.id));
                }
                places = rest;
            }
            Some(Ok(()))
        });
        all_held.await?;
    }
    Ok(full.into_iter().chain(open.into_values()).collect())
}
