//! One run of each benchmark, through the code of real jobs. Results are checked once the clock has stopped.

use std::time::{Duration, Instant};

use bytes::Bytes;
use overhand_comm::{CommInfo, Connection, Frame, Message, encode};
use overhand_job::graph::{Builder, Function};
use overhand_job::request::table_failure;
use overhand_protocol::bench::{CHECK, CHECKSUM, DUE, KEEP, MAKE, NOTHING};
use overhand_protocol::{Keep, PieceId, Role, Traffic};
use overhand_table::Engine;
use overhand_table::synthetic::{self, Digest};

use crate::remote::JobHandle;
use crate::{Client, Graph, Remote, Result, Task};

/// What one run gave.
pub struct Run {
    /// The timed part.
    pub time: Duration,
    /// Whether the result was right.
    pub verified: bool,
    /// What went between workers, in an exchange.
    pub traffic: Traffic,
}

/// What an exchange has left in the workers' memory.
#[doc(hidden)]
pub struct Parts {
    /// Of all their bytes, in order.
    pub checksum: u32,
    /// How many of them were in GPU memory.
    pub on_gpu: usize,
}

/// The shape of a shuffle or a merge.
pub struct Exchange {
    /// The parts of each input.
    pub in_parts: u32,
    /// The bytes of each.
    pub part_bytes: u64,
    /// The parts of the result.
    pub out_parts: u32,
    /// For a merge, the share of left rows that have a partner.
    pub frac_match: Option<f64>,
    /// What partitions the rows.
    pub engine: Engine,
}

/// Bytes that do not repeat, in pages of their own.
pub fn noise(len: usize) -> Bytes {
    let recipe = synthetic::Recipe {
        columns: synthetic::Columns::Floats,
        first: 0,
        rows: len.div_ceil(8) as u64,
    };
    recipe.make().slice(..len)
}

/// From parts in the workers' memory to partitions there.
pub async fn exchange(client: &Client, shape: &Exchange) -> Result<Run> {
    Ok(exchange_and_describe(client, shape).await?.0)
}

#[doc(hidden)]
pub async fn exchange_and_describe(client: &Client, shape: &Exchange) -> Result<(Run, Parts)> {
    let planned =
        synthetic::plan(shape.in_parts, shape.part_bytes, shape.out_parts, shape.frac_match);
    let (mut planned, recipes) = planned.map_err(table_failure)?;
    let mut graph = Builder::default();
    planned.plan.engine = shape.engine;
    let mut kept = |name, args, deps| {
        graph.add(&Function::new(name, args), deps, Role::Anywhere, Keep::Result)
    };
    let (mut made, mut due) = (Vec::new(), Vec::new());
    for recipe in &recipes {
        made.push(kept(MAKE, encode(&(recipe, shape.engine))?, Vec::new()));
    }
    for (recipe, made) in recipes.iter().zip(&made) {
        due.push(kept(DUE, encode(recipe)?, vec![*made]));
    }
    // The clock starts with this task, which every split waits for.
    let gate = kept(NOTHING, Bytes::new(), due.clone());
    let inputs = |piece: PieceId| vec![made[piece.index()], gate];
    let keep = Function::new(KEEP, Bytes::new());
    graph.add_splits(&planned, inputs)?;
    let parts = Vec::from_iter(
        (0..planned.plan.bins()).map(|bin| graph.add_assemble(bin, &keep, Keep::Result)),
    );
    let spec = graph.into_job("bench", &planned.plan)?;
    let job = JobHandle::submit(client.0.state.clone(), spec).await?;
    let [gate, due, parts] = [vec![gate], due, parts]
        .map(|tasks| Vec::from_iter(tasks.into_iter().map(|task| Remote::new(&job, task))));

    client.wait(&gate).await?;
    let started = Instant::now();
    client.wait(&parts).await?;
    let time = started.elapsed();

    let width = if shape.frac_match.is_some() { 3 } else { 1 };
    let checks = (0u32..)
        .zip(&parts)
        .map(|(index, part)| Task::new(CHECK, &(width, index, shape.out_parts)).input(part));
    let checks = client.submit_graph(Graph::of_kept(checks)).await?;
    let found = client.gather::<(Digest, u32, bool)>(&checks).await?;
    let due: Digest = client.gather::<Digest>(&due).await?.into_iter().sum();
    let verified = due == found.iter().map(|(digest, ..)| *digest).sum();
    let checksums =
        Vec::from_iter(found.iter().flat_map(|(_, checksum, _)| checksum.to_le_bytes()));
    let on_gpu = found.iter().filter(|(.., was_on_gpu)| *was_on_gpu).count();
    let parts = Parts { checksum: crc32fast::hash(&checksums), on_gpu };
    Ok((Run { time, verified, traffic: job.finish().await?.traffic }, parts))
}

/// From the client to every worker.
pub async fn broadcast(client: &Client, data: &Bytes) -> Result<Run> {
    let workers = client.workers_of(client.own_job().await?.id).await?;
    let started = Instant::now();
    let copy = client.broadcast(data.clone()).await?;
    let time = started.elapsed();
    let checks = workers
        .iter()
        .map(|worker| Task::new(CHECKSUM, &()).input(&copy).with_role(Role::On(worker.id)));
    let found = client.gather::<u32>(&client.submit_graph(Graph::of_kept(checks)).await?).await?;
    Ok(Run {
        time,
        verified: found == vec![crc32fast::hash(data); workers.len()],
        traffic: Traffic::default(),
    })
}

/// Empty tasks, from their submission to the last result.
pub async fn tasks(client: &Client, count: usize) -> Result<Run> {
    let started = Instant::now();
    let remotes = client.map(NOTHING, std::iter::repeat_n((), count)).await?;
    let results = client.gather_bytes(&remotes).await?;
    let (time, verified) =
        (started.elapsed(), results.len() == count && results.iter().all(Bytes::is_empty));
    // The next run must not wait for these to be freed.
    drop(remotes);
    client.status().await?;
    Ok(Run { time, verified, traffic: Traffic::default() })
}

/// A comm of its own to a worker, which echoes or drops what it is sent.
pub struct Probe(Connection);

impl Probe {
    /// Dials the cluster's first worker.
    pub async fn connect(client: &Client) -> Result<Self> {
        let worker = client.wait_for_workers(1).await?.remove(0);
        Ok(Self(client.0.registry.connect(&worker.address, crate::client::WORKER_PATIENCE).await?))
    }

    /// What carries it.
    pub fn info(&self) -> &CommInfo {
        self.0.info()
    }

    /// Says whether the frame came back as it was.
    pub async fn echo(&mut self, frame: &Bytes) -> Result<bool> {
        let frames = vec![Frame::Host(frame.clone())];
        self.0.writer.write(Message { frames, ..Message::default() }).await?;
        Ok(matches!(&self.0.reader.read().await?.frames[..], [Frame::Host(back)] if back == frame))
    }

    /// The time until the worker holds all the frames.
    pub async fn stream(&mut self, frames: impl Iterator<Item = &Bytes>) -> Result<Duration> {
        let started = Instant::now();
        for frame in frames {
            let (header, frames) =
                (Bytes::from_static(overhand_net::DISCARD), vec![Frame::Host(frame.clone())]);
            self.0.writer.write(Message { header, frames }).await?;
        }
        self.echo(&Bytes::new()).await?;
        Ok(started.elapsed())
    }
}
