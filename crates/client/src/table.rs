//! Plans table jobs, runs them, and makes their output appear.

use std::iter::repeat_n;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future;
use overhand_protocol::client::TaskNews;
use overhand_protocol::{JobSpec, JobStatus, Keep, KeepShards, TaskId, WorkerStatus};
use overhand_table::{
    BinReceipt, ClusterSize, Compression, Counts, Engine, Format, MergeOptions, Planned, Query,
    Staging, Step, Table,
};
use serde::Serialize;

use crate::remote::{Finished, JobHandle};
use crate::table_graph::{self, Function};
use crate::{Client, Error, HotKey, Remote, Result, Summary, code};

/// Where and how a table job writes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// The folder to make.
    pub path: PathBuf,
    /// By default the least power of two that gives a part about 128 MiB of input, or less.
    pub partitions: Option<u32>,
    /// Parquet by default.
    pub format: Format,
    /// By default Snappy for Parquet, and none for Arrow.
    pub compression: Option<Compression>,
    /// Whether an earlier result may be replaced, once the new one is complete.
    pub overwrite: bool,
}

impl Output {
    /// The defaults.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            partitions: None,
            format: Format::Parquet,
            compression: None,
            overwrite: false,
        }
    }
}

/// A column to sort by. Nulls come last in either direction.
#[derive(Debug, Clone)]
pub struct SortKey(String, bool);

impl SortKey {
    /// From the least to the greatest.
    pub fn ascending(column: &str) -> Self {
        Self(column.to_owned(), false)
    }

    /// From the greatest to the least.
    pub fn descending(column: &str) -> Self {
        Self(column.to_owned(), true)
    }
}

/// A table job whose inputs and output have been checked. Dropping it leaves nothing on disk.
///
/// An input is the path of a file, a folder or a glob, or a [`Table`]. Planning needs no cluster, and
/// its futures may be dropped.
pub struct TableJob {
    planned: Planned,
    staging: Staging,
    workers: Option<(u32, Duration)>,
    lanes: Vec<String>,
    keep_shards: KeepShards,
    started: Instant,
    planning: Duration,
}

pub(crate) fn table_error(error: overhand_table::Error) -> Error {
    Error::new(error.kind.code(), error.message).at(error.path)
}

fn names(keys: &[impl AsRef<str>]) -> Vec<String> {
    keys.iter().map(|key| key.as_ref().to_owned()).collect()
}

/// Reads files, and so runs off the async threads.
async fn plan(query: Query, partitions: Option<u32>, format: Format) -> Result<Planned> {
    overhand_rt::unblock(move || query.plan(partitions, format)).await.map_err(table_error)
}

/// The cluster that a job will start on: the workers that it has, or as many like them as are `awaited`.
fn cluster_size(workers: &[WorkerStatus], awaited: u32) -> ClusterSize {
    let present = workers.len() as u32;
    let threads: u32 = workers.iter().map(|worker| worker.nthreads).sum();
    ClusterSize {
        workers: present.max(awaited),
        threads: threads.div_ceil(present.max(1)),
        memory_bytes: workers.iter().map(|worker| worker.memory_limit).min().unwrap_or(0),
    }
}

/// If a job has run out of room, says which key has taken it.
async fn with_hot_key(mut error: Error, planned: Arc<Planned>) -> Error {
    if error.code == code::NO_ROOM
        && let Some(key) = HotKey::sample(planned).await
    {
        error.message = format!("{}; {key}", error.message);
    }
    error
}

impl TableJob {
    /// Plans a shuffle: equal keys share a part, in which rows keep their order.
    pub async fn shuffle(
        input: impl Into<Table>,
        on: &[impl AsRef<str>],
        output: Output,
    ) -> Result<Self> {
        Self::new(Query::Shuffle(input.into(), names(on)), output).await
    }

    /// Plans a stable sort. The parts, in order, are the whole result in order.
    pub async fn sort(input: impl Into<Table>, by: &[SortKey], output: Output) -> Result<Self> {
        let by = by.iter().map(|SortKey(column, descending)| (column.clone(), *descending));
        Self::new(Query::Sort(input.into(), by.collect()), output).await
    }

    /// Plans a merge. A key with a null matches nothing, as in SQL.
    pub async fn merge(
        left: impl Into<Table>,
        right: impl Into<Table>,
        options: MergeOptions,
        output: Output,
    ) -> Result<Self> {
        Self::new(Query::Merge(Box::new([left.into(), right.into()]), options), output).await
    }

    #[doc(hidden)]
    pub async fn new(query: Query, output: Output) -> Result<Self> {
        let started = Instant::now();
        let mut planned = plan(query, output.partitions, output.format).await?;
        let staging = Staging::begin(
            &output.path,
            output.format,
            output.compression,
            output.overwrite,
            planned.plan.paths(),
        );
        let staging = staging.map_err(table_error)?;
        planned.plan.write_to(&staging).map_err(table_error)?;
        Ok(Self {
            planned,
            staging,
            workers: None,
            lanes: Vec::new(),
            keep_shards: KeepShards::Auto,
            started,
            planning: started.elapsed(),
        })
    }

    /// Chooses what partitions the rows. By default the CPUs do.
    pub fn engine(mut self, engine: Engine) -> Self {
        self.planned.plan.engine = engine;
        self
    }

    /// Chooses when workers keep a copy of the shards that they send. By default they do from the job's
    /// first loss on.
    pub fn keep_shards(mut self, when: KeepShards) -> Self {
        self.keep_shards = when;
        self
    }

    /// The job for the scheduler, and the tasks whose receipts are wanted.
    fn spec(&self) -> Result<(JobSpec, Vec<TaskId>)> {
        let last = Function::step(&Step::Assemble)?;
        let (mut spec, wanted) = table_graph::job(&self.planned, &last, Keep::Receipt)?;
        spec.required_lanes.clone_from(&self.lanes);
        spec.keep_shards = self.keep_shards;
        if let Some((workers, patience)) = self.workers {
            (spec.min_workers, spec.patience) = (workers, Some(patience));
        }
        Ok((spec, wanted))
    }

    /// Holds the job until the cluster has this many workers, for up to `patience`. By default it
    /// waits 60 s for one worker.
    pub fn wait_for_workers(mut self, workers: u32, patience: Duration) -> Self {
        self.workers = Some((workers, patience));
        self
    }

    /// Fails the job before data moves if a link between workers would use any other lane, such as
    /// `sysv` or `rc_mlx5`. A link without UCX has the lane `tcp` or `tls`.
    pub fn require_lanes(mut self, lanes: &[impl AsRef<str>]) -> Self {
        self.lanes = lanes.iter().map(|lane| lane.as_ref().to_owned()).collect();
        self
    }
}

impl Client {
    /// Runs a table job. Dropping the future cancels it, and leaves no output.
    pub async fn run(&self, job: TableJob) -> Result<Summary> {
        self.run_watching(job, |_| {}).await
    }

    /// Like [`run`](Self::run), and calls `watch` as the job moves on, at most ten times a second.
    pub async fn run_watching(
        &self,
        mut job: TableJob,
        watch: impl FnMut(&JobStatus),
    ) -> Result<Summary> {
        if job.planned.wants_bins() {
            let awaited = job.workers.map_or(1, |(workers, _)| workers);
            job.planned.fit_to(cluster_size(&self.status().await?.workers, awaited));
        }
        let (spec, wanted) = job.spec()?;
        let TableJob { planned, staging, started, planning, .. } = job;
        let planned = Arc::new(planned);
        let Planned { plan, rows, bytes, .. } = &*planned;
        let bytes = bytes[0].saturating_add(bytes[1]);
        let writing = future::or(self.write_parts(spec, &wanted, watch), self.local_workers_lost());
        let (Finished { status, input_bytes_read }, receipts) = match writing.await {
            Ok(written) => written,
            Err(error) => return Err(with_hot_key(error, planned.clone()).await),
        };
        let counts: Counts = receipts.iter().map(|receipt| receipt.counts).sum();
        if counts.rows != *rows {
            return Err(Error::new(
                code::INTERNAL,
                format!("the inputs have {rows:?} rows, but {:?} reached the parts", counts.rows),
            ));
        }
        let (partitions, written) =
            (plan.partitions(), receipts.iter().map(|bin| bin.parts).sum::<u32>());
        if written != partitions {
            let what = format!("{written} of {partitions} parts were written");
            return Err(Error::new(code::INTERNAL, what));
        }
        let hot_key = HotKey::of_parts(planned.clone(), &receipts).await;
        let committing = Instant::now();
        let mut summary = Summary::new(
            staging.target().to_owned(),
            status,
            &receipts,
            counts,
            self.comm(),
            plan.engine,
        );
        summary.hot_key = hot_key;
        if bytes > 0 {
            summary.input_passes = input_bytes_read as f64 / bytes as f64;
        }
        summary.bad_rows = plan.bad_rows();
        summary.bad_rows_file = (summary.bad_rows > 0).then(|| staging.bad_rows_path());
        let attempts = receipts.iter().flat_map(|bin| repeat_n(bin.attempt, bin.parts as usize));
        // Not on another thread: once begun, a commit must end before the program can.
        staging.commit(&Vec::from_iter(attempts)).map_err(table_error)?;
        summary.phases.insert("plan".to_owned(), planning.as_secs_f64());
        summary.phases.insert("commit".to_owned(), committing.elapsed().as_secs_f64());
        (summary.bytes_read, summary.seconds) = (bytes, started.elapsed().as_secs_f64());
        Ok(summary)
    }

    /// Shuffles the inputs, and calls a function of the workers on each partition, which it reads
    /// with `Call::for_each_batch`. Gives one result for each partition, in order.
    ///
    /// The results are a job of their own: a task may take several of them as inputs, but not
    /// together with other results. Dropping the future cancels the job.
    pub async fn map_partitions(
        &self,
        input: impl Into<Table>,
        on: &[impl AsRef<str>],
        partitions: u32,
        function: &str,
        args: &impl Serialize,
    ) -> Result<Vec<Remote>> {
        let planned =
            plan(Query::Shuffle(input.into(), names(on)), Some(partitions), Format::Arrow).await?;
        let last = Function::new(function, overhand_comm::encode(args)?);
        let (spec, wanted) = table_graph::job(&planned, &last, Keep::Result)?;
        let job = JobHandle::submit(self.0.state.clone(), spec).await?;
        Ok(wanted.into_iter().map(|task| Remote::new(&job, task)).collect())
    }

    /// Gives the scheduler's last word on the job, and the receipts of the wanted tasks.
    async fn write_parts(
        &self,
        spec: JobSpec,
        wanted: &[TaskId],
        mut watch: impl FnMut(&JobStatus),
    ) -> Result<(Finished, Vec<BinReceipt>)> {
        let (job, mut receipts) =
            (JobHandle::submit(self.0.state.clone(), spec).await?, Vec::new());
        while receipts.len() < wanted.len() {
            let status = job.until(|news| {
                if let Some(failure) = news.first_failure.clone() {
                    return Some(Err(failure));
                }
                while let Some(TaskNews::Receipt(receipt)) =
                    wanted.get(receipts.len()).and_then(|task| news.tasks.get(task))
                {
                    receipts.push(receipt.clone());
                }
                (news.status.is_some() || receipts.len() == wanted.len())
                    .then(|| Ok(news.status.take()))
            });
            status.await?.inspect(&mut watch);
        }
        Ok((
            job.finish().await?,
            receipts
                .iter()
                .map(|receipt| overhand_comm::decode(receipt))
                .collect::<Result<_, _>>()?,
        ))
    }
}
