//! Runs table jobs, and makes their output appear.
//!
//! Two kinds of plan rest on a guess that only their run can prove: a draft, that all text is like its
//! samples, and a bucketed merge, that rows lie where their files say. If the guess is wrong, nothing of
//! that run is kept, and the job runs again without it.

use std::iter::repeat_n;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future;
use overhand_protocol::client::TaskNews;
use overhand_protocol::{JobSpec, JobStatus, Keep, TaskId, WorkerStatus};
use overhand_table::{
    BinReceipt, ClusterSize, Counts, ErrorKind, Format, Pending, Planned, Query, Staging, Step,
    Table, TablePlan,
};
use serde::Serialize;

use crate::remote::{Finished, JobHandle};
use crate::table::{Output, Settings, TableJob, names, read_files, stage, table_error};
use crate::table_graph::{self, Function};
use crate::{Client, Error, HotKey, Remote, Result, Summary, code};

/// The log's target for what a user sees of a job's course.
const PROGRESS: &str = "overhand::progress";

/// A plan whose tasks have all ended.
struct Written {
    planned: Arc<Planned>,
    finished: Finished,
    receipts: Vec<BinReceipt>,
    /// What its tasks read if none is lost.
    input_bytes: u64,
}

impl Written {
    fn counts(&self) -> Counts {
        self.receipts.iter().map(|receipt| receipt.counts).sum()
    }
}

/// Whether a draft may have failed only because its samples did not show everything.
fn may_be_a_wrong_guess(error: &Error) -> bool {
    let kinds = [ErrorKind::InputDamaged, ErrorKind::Schema, ErrorKind::Key];
    kinds.iter().any(|kind| error.code == kind.code())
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

/// One table job on one cluster. It may take several of the scheduler's jobs.
struct Run<'a, Watch> {
    client: &'a Client,
    pending: Arc<Pending>,
    output: Output,
    settings: Settings,
    watch: Watch,
    started: Instant,
    /// With the time of any scans.
    planning: Duration,
}

impl<Watch: FnMut(&JobStatus)> Run<'_, Watch> {
    async fn submit(
        &mut self,
        (mut spec, wanted): (JobSpec, Vec<TaskId>),
    ) -> Result<(Finished, Vec<BinReceipt>)> {
        spec.required_lanes.clone_from(&self.settings.lanes);
        spec.keep_shards = self.settings.keep_shards;
        if let Some((workers, patience)) = self.settings.workers {
            (spec.min_workers, spec.patience) = (workers, Some(patience));
        }
        // The workers have come, and the loss of one must not hold up a later job of the same run.
        self.settings.workers.iter_mut().for_each(|(workers, _)| *workers = 1);
        let running = self.client.receipts(spec, &wanted, &mut self.watch);
        future::or(running, self.client.local_workers_lost()).await
    }

    async fn write(&mut self, mut planned: Planned) -> Result<Written> {
        planned.plan.engine = self.settings.engine;
        if planned.wants_bins() {
            let awaited = self.settings.workers.map_or(1, |(workers, _)| workers);
            planned.fit_to(cluster_size(&self.client.status().await?.workers, awaited));
        }
        let job = table_graph::job(&planned, &Function::step(&Step::Assemble)?, Keep::Receipt)?;
        let input_bytes =
            job.0.graph.tasks.iter().map(|task| task.input_bytes).fold(0, u64::saturating_add);
        let planned = Arc::new(planned);
        match self.submit(job).await {
            Ok((finished, receipts)) => Ok(Written { planned, finished, receipts, input_bytes }),
            Err(error) => Err(with_hot_key(error, planned).await),
        }
    }

    /// Runs a plan that rests on a guess. `None` if it has failed in a way that another might not.
    async fn try_to_write(&mut self, planned: Planned) -> Result<Option<Written>> {
        let is_bucketed = planned.plan.is_bucketed();
        match self.write(planned).await {
            Ok(written) => Ok(Some(written)),
            // Only an exchange can spread a hot key.
            Err(error) if is_bucketed && error.code == code::NO_ROOM => Ok(None),
            Err(error) if !is_bucketed && may_be_a_wrong_guess(&error) => {
                tracing::info!(target: PROGRESS, "the text is not all like its samples, so the workers scan it first"
                );
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Has the workers scan the text that they have not yet reported on, and plans from all the findings.
    async fn plan_by_findings(&mut self, staging: &Staging) -> Result<Planned> {
        let began = Instant::now();
        let (inputs, folder) = (self.pending.clone(), staging.attempts());
        let scans = read_files(move || Ok(inputs.scans(&folder))).await?;
        if !scans.is_empty() {
            let plan = TablePlan::for_scans(staging).map_err(table_error)?;
            self.submit(table_graph::scan_job(&plan, scans)?).await?;
        }
        let (inputs, folder) = (self.pending.clone(), staging.attempts());
        let planned = read_files(move || inputs.plan(Some(&folder))).await;
        self.planning += began.elapsed();
        planned
    }

    /// Removes all that was written so far, and has a plan write in its place.
    fn start_over(&self, mut planned: Planned, earlier: Staging) -> Result<(Planned, Staging)> {
        drop(earlier);
        let staging = stage(&self.output, &self.pending, Some(&mut planned))?;
        Ok((planned, staging))
    }

    /// Makes the output appear, if it has every row and every part.
    async fn commit(self, written: Written, staging: Staging) -> Result<Summary> {
        let counts = written.counts();
        let Written { planned, finished, receipts, input_bytes } = written;
        let Planned { plan, rows, bytes, .. } = &*planned;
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
            finished.status,
            &receipts,
            counts,
            self.client.comm(),
            self.settings.engine,
        );
        summary.hot_key = hot_key;
        if input_bytes > 0 {
            summary.input_passes = finished.input_bytes_read as f64 / input_bytes as f64;
        }
        summary.bad_rows = plan.bad_rows();
        summary.bad_rows_file = (summary.bad_rows > 0).then(|| staging.bad_rows_path());
        let attempts = receipts.iter().flat_map(|bin| repeat_n(bin.attempt, bin.parts as usize));
        // Not on another thread: once begun, a commit must end before the program can.
        staging.commit(&Vec::from_iter(attempts)).map_err(table_error)?;
        summary.phases.insert("plan".to_owned(), self.planning.as_secs_f64());
        summary.phases.insert("commit".to_owned(), committing.elapsed().as_secs_f64());
        summary.bytes_read = bytes[0].saturating_add(bytes[1]);
        summary.seconds = self.started.elapsed().as_secs_f64();
        Ok(summary)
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
        let TableJob { pending, planned, output, staging, settings, started, planning } = job;
        let mut run = Run { client: self, pending, output, settings, watch, started, planning };
        let (planned, staging) = match planned {
            Some(planned) if !run.pending.needs_workers() => (planned, staging),
            draft => {
                let drafted = match draft {
                    Some(draft) => run.try_to_write(draft).await?,
                    None => None,
                };
                let planned = run.plan_by_findings(&staging).await?;
                match drafted {
                    Some(written) if written.planned.gives_the_parts_of(&planned) => {
                        return run
                            .commit(Written { planned: Arc::new(planned), ..written }, staging)
                            .await;
                    }
                    Some(_) => {
                        tracing::info!(target: PROGRESS, "the text is not all like its samples, so the job runs again"
                        )
                    }
                    None => {}
                }
                run.start_over(planned, staging)?
            }
        };
        let (planned, staging) = if planned.plan.is_bucketed() {
            let written = run.try_to_write(planned).await?;
            if let Some(written) =
                written.filter(|written| written.counts().rows == written.planned.rows)
            {
                return run.commit(written, staging).await;
            }
            tracing::info!(target: PROGRESS, "the inputs' buckets cannot be joined as they lie, so the job runs again with an exchange"
            );
            let mut planned = run.plan_by_findings(&staging).await?;
            planned.plan.ignore_buckets();
            run.start_over(planned, staging)?
        } else {
            (planned, staging)
        };
        let written = run.write(planned).await?;
        run.commit(written, staging).await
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
        let query = Query::Shuffle(input.into(), names(on));
        let planned = read_files(move || query.plan(Some(partitions), Format::Arrow)).await?;
        let last = Function::new(function, overhand_comm::encode(args)?);
        let (spec, wanted) = table_graph::job(&planned, &last, Keep::Result)?;
        let job = JobHandle::submit(self.0.state.clone(), spec).await?;
        Ok(wanted.into_iter().map(|task| Remote::new(&job, task)).collect())
    }

    /// Gives the scheduler's last word on the job, and the receipts of the wanted tasks.
    async fn receipts(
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
