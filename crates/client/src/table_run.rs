//! Hands table jobs to a cluster, and follows them to their end.

use std::time::{Duration, Instant};

use futures_lite::future;
use overhand_comm::encode;
use overhand_job::deadline::{DEFAULT_IO_TIMEOUT, with_deadline};
use overhand_job::graph::{Builder, Function};
use overhand_job::request::{Request, from_json, table_failure, to_json};
use overhand_process::ProcessIdentity;
use overhand_protocol::client::{Answer, Question};
use overhand_protocol::overview::{JobView, Note};
use overhand_protocol::table_job::{Identity, JobKey, SchedulerInfo, Sighting, Submission, Ticket};
use overhand_protocol::{JobId, JobSpec, JobStatus, Keep};
use overhand_table::{Format, OutputPlace, Owner, Query, Table};
use serde::Serialize;

use crate::client::WORKER_PATIENCE;
use crate::remote::JobHandle;
use crate::state::unexpected;
use crate::table::{TableJob, check_job_name, names};
use crate::{Client, Error, Remote, Result, Summary, code};

/// The log's target for what a user sees of a job's course.
const PROGRESS: &str = "overhand::progress";

/// A table job that a client has started, or has found.
#[doc(hidden)]
pub struct Following {
    client: Client,
    ticket: Ticket,
    scheduler: SchedulerInfo,
    /// How long a scheduler that is lost may take to come back.
    patience: Duration,
    /// How many of the job's notes have been logged.
    notes_shown: usize,
    own: Option<OwnJob>,
}

/// A job that ends with its client. Dropping this cancels it, and leaves no file.
struct OwnJob {
    client: Client,
    key: JobKey,
    /// It is asked again over each new comm, which the job then belongs to.
    submit: Question,
    /// `None` once the files are no longer this one's to remove.
    place: Option<OutputPlace>,
    io_timeout: Duration,
    started: Instant,
}

impl OwnJob {
    /// Does what a worker has done already, unless the cluster had none left. Gives the folder in which
    /// finished parts are kept, if there are any.
    async fn clear(mut self, keeps_parts: bool) -> Option<String> {
        let place = self.place.take()?;
        let clear = move || {
            if !keeps_parts {
                place.discard();
            }
            Ok((keeps_parts && place.release()).then(|| place.folder.display().to_string()))
        };
        with_deadline(self.io_timeout, clear).await.ok()?
    }
}

impl Drop for OwnJob {
    fn drop(&mut self) {
        if let Some(place) = &self.place {
            self.client.latest().0.state.tell(Question::Withdraw(self.key));
            place.discard();
        }
    }
}

fn with_kept_parts(mut error: Error, folder: Option<String>) -> Error {
    if let Some(folder) = folder {
        error.message += &format!(
            "; the finished parts are kept in {folder}, and the same command goes on from them"
        );
    }
    error
}

fn found(answer: Answer) -> Result<(SchedulerInfo, Option<Ticket>)> {
    match answer {
        Answer::Found { scheduler, ticket } => Ok((scheduler, ticket)),
        _ => Err(unexpected()),
    }
}

impl Following {
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Whether dropping this cancels the job.
    pub fn is_own(&self) -> bool {
        self.own.is_some()
    }

    /// The job at the scheduler's next tick, or at its end.
    pub async fn look(&self) -> Result<Sighting> {
        let again = self.own.as_ref().map(|own| &own.submit);
        let watch = Question::Watch(self.ticket.key);
        match self.client.ask_across_restarts(&watch, again, &self.scheduler, self.patience).await?
        {
            Answer::Sighting(sighting) => Ok(*sighting),
            _ => Err(unexpected()),
        }
    }

    /// Waits for the job's end, and shows `watch` how it moves on.
    pub async fn finish(mut self, mut watch: impl FnMut(&JobView)) -> Result<Summary> {
        let (view, ending) = loop {
            let Sighting { view, ending } =
                match future::or(self.look(), self.client.local_workers_lost()).await {
                    Ok(sighting) => sighting,
                    Err(error) => return Err(with_kept_parts(error, self.give_up().await)),
                };
            for Note { is_warning, text } in view.notes.iter().skip(self.notes_shown) {
                if *is_warning {
                    tracing::warn!("{text}");
                } else {
                    tracing::info!(target: PROGRESS, "{text}");
                }
            }
            self.notes_shown = self.notes_shown.max(view.notes.len());
            watch(&view);
            if let Some(ending) = ending {
                break (view, ending);
            }
        };
        let started = self.own.as_ref().map(|own| own.started);
        let kept_in = match self.own.take() {
            Some(own) => own.clear(ending.keeps_parts).await,
            None => ending.kept_in.clone(),
        };
        let committed =
            ending.result.as_ref().map_err(|error| with_kept_parts(error.clone(), kept_in))?;
        let mut summary = Summary::new(view, &ending, from_json(committed)?, self.client.comm());
        summary.seconds =
            started.map_or(summary.seconds, |started| started.elapsed().as_secs_f64());
        Ok(summary)
    }

    /// The cluster is lost, and the job with it, if that is the client's own.
    async fn give_up(&mut self) -> Option<String> {
        self.own.take()?.clear(true).await
    }
}

impl Client {
    /// Runs a table job. Dropping the future cancels it, and leaves no output.
    ///
    /// If an earlier run of the same job has crashed, this one goes on from its finished parts.
    pub async fn run(&self, job: TableJob) -> Result<Summary> {
        self.run_watching(job, |_| {}).await
    }

    /// Like [`run`](Self::run), and calls `watch` as the job moves on, at most ten times a second.
    pub async fn run_watching(
        &self,
        job: TableJob,
        mut watch: impl FnMut(&JobStatus),
    ) -> Result<Summary> {
        let mut last = None;
        let on_change = |view: &JobView| {
            if last.as_ref() != Some(&view.status) {
                watch(last.insert(view.status.clone()));
            }
        };
        self.start_table_job(job, false).await?.finish(on_change).await
    }

    /// Starts a table job that goes on without this client, and gives its id. Dropping the future
    /// cancels the job.
    pub async fn detach(&self, job: TableJob) -> Result<JobId> {
        Ok(self.start_table_job(job, true).await?.ticket.job)
    }

    /// Waits for any client's table job, given its id or its name, and ends as [`run`](Self::run) would
    /// have. Dropping the future has no effect on the job.
    pub async fn wait_for_job(&self, job: &str) -> Result<Summary> {
        self.find_table_job(job, WORKER_PATIENCE).await?.finish(|_| {}).await
    }

    #[doc(hidden)]
    pub async fn find_table_job(&self, job: &str, patience: Duration) -> Result<Following> {
        let (scheduler, ticket) =
            found(self.latest().0.state.ask(Question::FindNamed(job.to_owned())).await?)?;
        let what = format!(
            "the scheduler knows no shuffle, merge or sort {job:?}; `overhand status` lists the jobs"
        );
        let ticket = ticket.ok_or(Error::new(code::NOT_FOUND, what))?;
        Ok(Following {
            client: self.clone(),
            ticket,
            scheduler,
            patience,
            notes_shown: 0,
            own: None,
        })
    }

    /// Starts a job, or follows the same one if that is running already.
    #[doc(hidden)]
    pub async fn start_table_job(&self, job: TableJob, detach: bool) -> Result<Following> {
        let TableJob { work, course, staging, fingerprint, warning, settings, started, planning } =
            job;
        let place = staging.place().clone();
        let name = settings.name.as_deref().map(check_job_name).transpose();
        let name = name.map_err(|why| Error::new(code::CONFIG, why))?;
        let identity = Identity { name, fingerprint, output: place.target.display().to_string() };
        let (scheduler, running) =
            found(self.latest().0.state.ask(Question::FindSame(identity.clone())).await?)?;
        let notes = Vec::from_iter(warning.map(|text| Note { is_warning: true, text }));
        let (patience, notes_shown) = (settings.patience, notes.len());
        let follow = |ticket, own| Following {
            client: self.clone(),
            ticket,
            scheduler: scheduler.clone(),
            patience,
            notes_shown,
            own,
        };
        let attach = |ticket: Ticket| {
            tracing::info!(target: PROGRESS, "the same job is running already, as job {}", ticket.job);
            follow(ticket, None)
        };
        if let Some(ticket) = running {
            return Ok(attach(ticket));
        }

        let key = JobKey(fastrand::u64(..));
        let submission = Submission {
            key,
            identity,
            kind: work.query.kind().to_owned(),
            user: overhand_process::user_name(),
            inputs: work.query.paths().iter().map(|path| path.display().to_string()).collect(),
            client: (!detach).then(ProcessIdentity::own),
            min_workers: settings.min_workers,
            patience,
            io_timeout: settings.io_timeout,
            max_rows: settings.max_rows,
            planning_seconds: planning.as_secs_f64(),
            notes,
            request: to_json(&Request {
                work,
                place: place.clone(),
                engine: settings.engine,
                required_lanes: settings.lanes,
                keep_shards: settings.keep_shards,
            })?,
        };
        let submit =
            Question::SubmitTable { submission: Box::new(submission), plan: encode(&course)? };
        let io_timeout = settings.io_timeout;
        let mut own =
            OwnJob { client: self.clone(), key, submit, place: Some(place), io_timeout, started };
        let owner = detach.then(|| match scheduler.keeps_state {
            true => Owner::LastingScheduler { host: scheduler.process.host.clone() },
            false => Owner::Process(scheduler.process.clone()),
        });
        let hand_over = move || {
            staging.inherit();
            staging.hand_over(owner).map_err(table_failure)
        };
        let submitted = async {
            with_deadline(io_timeout, hand_over).await?;
            let answer = self.ask_across_restarts(&own.submit, None, &scheduler, patience).await?;
            found(answer)?.1.ok_or_else(unexpected)
        };
        match submitted.await {
            Ok(ticket) if ticket.key != key => {
                own.clear(true).await;
                Ok(attach(ticket))
            }
            Ok(ticket) if detach => {
                own.place = None;
                Ok(follow(ticket, None))
            }
            Ok(ticket) => Ok(follow(ticket, Some(own))),
            Err(error) => Err(with_kept_parts(error, own.clear(true).await)),
        }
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
        let plan = move || query.plan(Some(partitions), Format::Arrow).map_err(table_failure);
        let planned = with_deadline(DEFAULT_IO_TIMEOUT, plan).await?;
        let last = Function::new(function, encode(args)?);
        let mut graph = Builder::default();
        graph.add_splits(&planned, |_| Vec::new())?;
        let wanted = Vec::from_iter(
            (0..planned.plan.bins()).map(|bin| graph.add_assemble(bin, &last, Keep::Result)),
        );
        let spec = JobSpec {
            patience: Some(WORKER_PATIENCE),
            io_timeout: Some(DEFAULT_IO_TIMEOUT),
            ..graph.into_job(planned.plan.kind(), &planned.plan)?
        };
        let job = JobHandle::submit(self.0.state.clone(), spec).await?;
        Ok(wanted.into_iter().map(|task| Remote::new(&job, task)).collect())
    }
}
