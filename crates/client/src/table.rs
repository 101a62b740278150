//! Plans table jobs as graphs, runs them, and makes their output appear.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures_lite::future;
use overhand_protocol::client::{Answer, Question, TaskNews};
use overhand_protocol::table::{ASSEMBLE, PartReceipt, SPLIT};
use overhand_protocol::{Graph, JobId, JobSpec, JobStatus, Keep, Kind, Role, TaskId, TaskSpec};
use overhand_table::{Compression, Format, Input, ShufflePlan, Staging, default_partitions};

use crate::state::{State, unexpected};
use crate::{Client, Error, Result, Summary, code};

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

/// A table job whose inputs and output have been checked. Dropping it leaves nothing on disk.
pub struct TableJob {
    spec: JobSpec,
    staging: Staging,
    rows: u64,
    bytes: u64,
    started: Instant,
    planning: Duration,
}

fn table_error(error: overhand_table::Error) -> Error {
    Error::new(error.kind.code(), error.message).at(error.path)
}

impl TableJob {
    /// Plans a shuffle of files, folders and globs, so that equal keys share a part. It needs no
    /// cluster. Dropping the future leaves nothing on disk.
    pub async fn shuffle(
        inputs: &[impl AsRef<Path>],
        on: &[impl AsRef<str>],
        output: Output,
    ) -> Result<Self> {
        let started = Instant::now();
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.as_ref().to_owned()));
        let keys = Vec::from_iter(on.iter().map(|key| key.as_ref().to_owned()));
        let input =
            overhand_rt::unblock(move || Input::plan(&inputs)).await.map_err(table_error)?;
        let (rows, bytes) = (input.rows(), input.bytes());
        let partitions = output.partitions.unwrap_or(default_partitions(bytes));
        let staging = Staging::begin(
            &output.path,
            output.format,
            output.compression,
            output.overwrite,
            input.source.paths(),
        );
        let staging = staging.map_err(table_error)?;
        let plan =
            ShufflePlan::new(input.source, &keys, partitions, &staging).map_err(table_error)?;

        // The parts are tasks 0 to N, so that a part's number is its task's.
        let assembles = (0..partitions).map(|partition| {
            Ok((1, Default::default(), Role::Assemble { exchange: 0, partition }, Keep::Receipt))
        });
        let splits = (0..).zip(&input.pieces).map(|(piece, args)| {
            Ok((0, overhand_comm::encode(args)?, Role::Split { exchange: 0, piece }, Keep::Nothing))
        });
        let tasks = (0..).zip(assembles.chain(splits)).map(|(id, task): (_, Result<_>)| {
            task.map(|(kind, args, role, keep)| TaskSpec {
                id: TaskId(id),
                kind,
                args,
                deps: Vec::new(),
                role,
                keep,
            })
        });
        let spec = JobSpec {
            name: "shuffle".to_owned(),
            plan: Some(overhand_comm::encode(&plan)?),
            exchanges: vec![partitions],
            min_workers: 1,
            patience: Some(Duration::from_secs(60)),
            required_lanes: Vec::new(),
            graph: Graph {
                kinds: vec![Kind::new(SPLIT), Kind::new(ASSEMBLE)],
                tasks: tasks.collect::<Result<_>>()?,
            },
        };
        Ok(Self { spec, staging, rows, bytes, started, planning: started.elapsed() })
    }

    /// Holds the job until the cluster has this many workers, for up to `patience`. By default it
    /// waits 60 s for one worker, or for all those of a local cluster.
    pub fn wait_for_workers(mut self, workers: u32, patience: Duration) -> Self {
        (self.spec.min_workers, self.spec.patience) = (workers, Some(patience));
        self
    }

    /// Fails the job before data moves if a link between workers would use any other lane, such as
    /// `sysv` or `rc_mlx5`. A link without UCX has the lane `tcp` or `tls`.
    pub fn require_lanes(mut self, lanes: &[impl AsRef<str>]) -> Self {
        self.spec.required_lanes = lanes.iter().map(|lane| lane.as_ref().to_owned()).collect();
        self
    }
}

/// Cancels a job that has not been finished.
struct Running<'a>(&'a State, JobId);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.drop_job(&mut self.0.news.lock(), self.1);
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
        job: TableJob,
        watch: impl FnMut(&JobStatus),
    ) -> Result<Summary> {
        let TableJob { mut spec, staging, rows, bytes, started, planning } = job;
        spec.min_workers =
            spec.min_workers.max(self.0.local.as_ref().map_or(0, |local| local.workers as u32));
        let no_workers = async {
            let Some(local) = &self.0.local else { return future::pending().await };
            local.launcher_ended.clone().await;
            Err(Error::new(
                code::NO_WORKERS,
                "the local workers have stopped, for the reason above",
            ))
        };
        let (status, attempts, parts) =
            future::or(self.write_parts(spec, watch), no_workers).await?;
        let exchanged: u64 = parts.iter().map(|part| part.rows_in).sum();
        if exchanged != rows {
            return Err(Error::new(
                code::INTERNAL,
                format!("the input has {rows} rows, but {exchanged} were exchanged"),
            ));
        }
        let (mut summary, committing) = (
            Summary::new(staging.target().to_owned(), status, &parts, self.comm()),
            Instant::now(),
        );
        // Not on another thread: once begun, a commit must end before the program can.
        staging.commit(&attempts).map_err(table_error)?;
        summary.phases.insert("plan".to_owned(), planning.as_secs_f64());
        summary.phases.insert("commit".to_owned(), committing.elapsed().as_secs_f64());
        (summary.bytes_read, summary.seconds) = (bytes, started.elapsed().as_secs_f64());
        Ok(summary)
    }

    /// Gives the job's last status, and each part's accepted attempt and receipt.
    async fn write_parts(
        &self,
        spec: JobSpec,
        mut watch: impl FnMut(&JobStatus),
    ) -> Result<(JobStatus, Vec<u64>, Vec<PartReceipt>)> {
        let (state, partitions) = (&*self.0.state, spec.exchanges[0] as usize);
        let Answer::Accepted(id) = state.ask(Question::Submit(Box::new(spec))).await? else {
            return Err(unexpected());
        };
        let _running = Running(state, id);
        let (mut attempts, mut parts) = (Vec::new(), Vec::new());
        while parts.len() < partitions {
            let status = state.until(|news| {
                let job = news.jobs.get_mut(&id)?;
                if let Some(failure) = job.first_failure.clone().or_else(|| job.ended.clone()) {
                    return Some(Err(failure));
                }
                while let Some(TaskNews::Receipt(run, receipt)) =
                    job.tasks.get(&TaskId(parts.len() as u32))
                {
                    attempts.push(run.0);
                    parts.push(receipt.clone());
                }
                (job.status.is_some() || parts.len() == partitions).then(|| Ok(job.status.take()))
            });
            status.await?.inspect(&mut watch);
        }
        let Answer::Finished(status) = state.ask(Question::Finish(id)).await? else {
            return Err(unexpected());
        };
        state.news.lock().jobs.remove(&id);
        let parts =
            parts.iter().map(|receipt| overhand_comm::decode(receipt)).collect::<Result<_, _>>()?;
        Ok((*status, attempts, parts))
    }
}
