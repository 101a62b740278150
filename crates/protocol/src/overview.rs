//! All that the dashboard shows of a cluster.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::peer::TransferLog;
use crate::{JobId, JobStatus, WorkerStatus};

/// The scheduler knows of a worker's links to so many others, whose ids are nearest to its own.
pub const MAX_LINKS_OF_WORKER: usize = 64;

/// The cluster at one moment, with its recent past.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overview {
    /// Since the scheduler started.
    pub seconds: f64,
    /// In the order that they joined.
    pub workers: Vec<WorkerView>,
    /// The latest jobs that have ended, then those that have not.
    pub jobs: Vec<JobView>,
    /// One for each ordered pair of workers that has moved data, up to [`MAX_LINKS_OF_WORKER`].
    pub links: Vec<Link>,
    /// The latest tasks that have ended, in that order.
    pub timeline: Vec<Span>,
    /// The tasks that are running. Each ends at the present moment.
    pub running: Vec<Span>,
}

/// A worker, with what its public status has no field for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkerView {
    /// The public status.
    #[serde(flatten)]
    pub status: WorkerStatus,
    /// Its release.
    pub version: String,
    /// The calls to storage that it has long been waiting for.
    pub waiting_for: Vec<Wait>,
}

/// A job, with what its public status has no field for. A state directory stores this, so a new field
/// needs a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobView {
    /// The public status. Its name is the user's, or else the kind.
    #[serde(flatten)]
    pub status: JobStatus,
    /// Such as `shuffle`.
    pub kind: String,
    /// Who has submitted it.
    pub user: String,
    /// A table job's, as absolute paths or globs.
    pub inputs: Vec<String>,
    /// The same.
    pub output: Option<String>,
    /// It goes on without any client.
    pub detached: bool,
    /// In seconds since 1970.
    pub submitted: f64,
    /// Its age, or once it has ended, how long it took.
    pub seconds: f64,
    /// From the input.
    pub rows_read: u64,
    /// To parts, finished or not.
    pub rows_written: u64,
    /// The tasks that have a thread.
    pub running_tasks: u64,
    /// What holds it up.
    pub waiting_for: Vec<Wait>,
    /// What its user has been told, in order.
    pub notes: Vec<Note>,
}

impl JobView {
    /// A job of which nothing more is known yet.
    pub fn new(status: JobStatus, user: String, submitted: f64) -> Self {
        Self {
            kind: status.name.clone(),
            status,
            user,
            inputs: Vec::new(),
            output: None,
            detached: false,
            submitted,
            seconds: 0.0,
            rows_read: 0,
            rows_written: 0,
            running_tasks: 0,
            waiting_for: Vec::new(),
            notes: Vec::new(),
        }
    }
}

/// Something that a job's user should know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// Otherwise it only informs.
    pub is_warning: bool,
    /// In words.
    pub text: String,
}

/// What a job can be short of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Awaited {
    /// Workers, or their threads.
    Workers,
    /// An owner's room for shards.
    Credit,
    /// A worker's memory for tasks.
    Memory,
    /// A file system.
    Disk,
    /// A comm between two workers.
    Link,
    /// Its client, after a restart of the scheduler.
    Client,
}

/// One thing that holds a job up.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// What is waited for.
    pub what: Awaited,
    /// The cause, in words.
    pub message: String,
    /// The worker that waits.
    pub worker: Option<String>,
    /// The file or folder that it waits for.
    pub path: Option<String>,
    /// How long it has waited, where that is known.
    pub seconds: Option<f64>,
}

impl Wait {
    /// A wait of no particular worker.
    pub fn new(what: Awaited, message: String) -> Self {
        Self { what, message, worker: None, path: None, seconds: None }
    }
}

/// Such as `disk: a call to read /data/a.parquet, on worker w1, for 12 s`.
impl std::fmt::Display for Wait {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", format!("{:?}", self.what).to_lowercase(), self.message)?;
        if let Some(worker) = &self.worker {
            write!(f, ", on worker {worker}")?;
        }
        match self.seconds {
            Some(seconds) => write!(f, ", for {}", overhand_process::format_seconds(seconds)),
            None => Ok(()),
        }
    }
}

/// What one worker has sent another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Link {
    /// The sender's place among the workers.
    pub from: usize,
    /// The receiver's.
    pub to: usize,
    /// Since both joined.
    pub bytes: u64,
    /// The median of the recent transfers, in bytes a second.
    pub bandwidth: Option<f64>,
    /// With its lanes, such as `ucx/sysv`.
    pub transport: String,
    /// The receiver listens for UCX, and the link does not use it.
    pub fell_back: bool,
}

impl Link {
    /// From each worker's logs of its peers, in the order of the workers.
    pub fn all(workers: &[WorkerView], logs: &[Vec<&TransferLog>]) -> Vec<Self> {
        let places = std::collections::HashMap::<_, _>::from_iter(
            workers.iter().map(|worker| worker.status.id).zip(0..),
        );
        let entries = || {
            logs.iter()
                .enumerate()
                .flat_map(|(own, log)| log.iter().map(move |entry| (own, *entry)))
        };
        let known =
            || entries().filter_map(|(own, entry)| Some((own, *places.get(&entry.peer)?, entry)));
        let speeds = std::collections::HashMap::<_, _>::from_iter(
            known().map(|(to, from, entry)| ((from, to), entry.quartiles)),
        );
        let links = known().filter(|(_, _, entry)| entry.sent_bytes > 0).map(
            |(from, to, entry): (_, usize, _)| Self {
                from,
                to,
                bytes: entry.sent_bytes,
                bandwidth: speeds
                    .get(&(from, to))
                    .copied()
                    .flatten()
                    .map(|[_, median, _]| median.round()),
                transport: entry.sent_over.clone(),
                fell_back: workers[to].status.address.scheme == "ucx"
                    && !entry.sent_over.starts_with("ucx"),
            },
        );
        links.collect()
    }
}

/// One run of a task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Span {
    /// The worker's name.
    pub worker: Arc<str>,
    /// The task's job.
    pub job: JobId,
    /// Its function.
    pub function: Arc<str>,
    /// In the seconds of [`Overview::seconds`].
    pub start: f64,
    /// The same.
    pub end: f64,
}

/// What a worker tells of itself when it has changed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// The size of its spill files.
    pub bytes_on_disk: u64,
    /// Whether they take so much of its `--spill-limit` that it should not take over others' shards.
    pub is_short_of_room: bool,
    /// Its buffers on its GPU.
    pub bytes_on_device: u64,
    /// Only the logs that have changed.
    pub links: Vec<TransferLog>,
}
