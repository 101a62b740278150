//! A shuffle, merge or sort, which the cluster carries to its end whether or not its client stays.
//!
//! Such a job is a series of *rounds*, each a graph of tasks. Before and after each, one worker
//! *reviews* the job: it looks at what has been written, and plans the next round or commits. The
//! scheduler only keeps the job's request and plan, and looks inside neither.

use std::time::Duration;

use bytes::Bytes;
use overhand_process::ProcessIdentity;
use serde::{Deserialize, Serialize};

use crate::overview::{JobView, Note};
use crate::{Failure, JobId, JobSpec};

/// Names a submission on any scheduler. Its client chooses it at random.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobKey(pub u64);

/// What tells whether a job is one that is running already.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    /// The user's name for it.
    pub name: Option<String>,
    /// Equal for jobs that write the same files.
    pub fingerprint: String,
    /// Where it writes them.
    pub output: String,
}

impl Identity {
    /// Whether both write the same files to the same place.
    pub fn is_same_work(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint && self.output == other.output
    }
}

/// A table job, as its client hands it in. A state directory stores this, so a new field needs a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Submission {
    /// The same submission again, after a lost comm, starts no second job.
    pub key: JobKey,
    /// Its name, fingerprint and output.
    pub identity: Identity,
    /// `shuffle`, `merge` or `sort`.
    pub kind: String,
    /// Who has submitted it.
    pub user: String,
    /// Its inputs, for people.
    pub inputs: Vec<String>,
    /// The client whose exit cancels it. A detached job has none.
    pub client: Option<ProcessIdentity>,
    /// It starts once the cluster has this many workers.
    pub min_workers: u32,
    /// How long it waits for workers, at first and after losing them all.
    pub patience: Duration,
    /// How long one call to storage may take.
    pub io_timeout: Duration,
    /// It is stopped once it has written more rows.
    pub max_rows: Option<u64>,
    /// How long its client has taken to plan it.
    pub planning_seconds: f64,
    /// What the client has had to say of it.
    pub notes: Vec<Note>,
    /// What is to be done, as JSON that later releases can read.
    pub request: String,
}

/// What a client must know of a scheduler before it trusts that with a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchedulerInfo {
    /// Its process.
    pub process: ProcessIdentity,
    /// Whether its jobs survive a restart.
    pub keeps_state: bool,
}

/// What a client needs to follow a job.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ticket {
    /// Its id.
    pub job: JobId,
    /// That of the submission that started it.
    pub key: JobKey,
    /// It goes on without any client.
    pub is_detached: bool,
}

/// How a table job has ended. A state directory stores this too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ending {
    /// The committing worker's account of the output, as JSON, or why there is none.
    pub result: Result<String, Failure>,
    /// Whether finished parts are to stay, for the next run.
    pub keeps_parts: bool,
    /// Where they are, once a worker has found that there are any.
    pub kept_in: Option<String>,
    /// The most that one of its rounds has read, over the size of that round's input.
    pub input_passes: f64,
    /// The time spent planning, with any scan of text.
    pub plan_seconds: f64,
    /// The time of the last review.
    pub commit_seconds: f64,
}

/// Answers [`Question::Watch`](crate::client::Question::Watch).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sighting {
    /// The job as it is now.
    pub view: JobView,
    /// Set once it has ended.
    pub ending: Option<Ending>,
}

/// An order to review a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Review {
    /// The job.
    pub job: JobId,
    /// Rises with each review, across restarts too. A review shuts out all those with a lower one.
    pub fence: u64,
    /// Why it is due.
    pub occasion: Occasion,
    /// See [`Submission::request`].
    pub request: String,
    /// As the client or the last review has left it. `None` if another release has made it.
    pub plan: Option<Bytes>,
    /// See [`Submission::patience`].
    pub patience: Duration,
    /// See [`Submission::io_timeout`].
    pub io_timeout: Duration,
    /// See [`Submission::max_rows`].
    pub max_rows: Option<u64>,
    /// The cluster's workers.
    pub workers: u32,
    /// The threads of each, on average.
    pub threads: u32,
    /// The least of their memory limits.
    pub memory_bytes: u64,
}

/// What has happened before a review.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Occasion {
    /// The job is new, or its scheduler has been restarted.
    Start,
    /// All tasks of a round have ended well.
    RoundDone,
    /// A round has failed.
    RoundFailed(Failure),
    /// The job has ended, and its hidden folder is to be cleared.
    End {
        /// See [`Ending::keeps_parts`].
        keeps_parts: bool,
    },
}

/// What a review has found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Verdict {
    /// There is more to do.
    Round {
        /// The tasks. The round ends once all that keep a receipt have given one.
        spec: JobSpec,
        /// The job's plan from now on, if it has changed.
        plan: Option<Bytes>,
        /// The rows of the parts that are finished already.
        rows_written: u64,
    },
    /// The output has appeared. See [`Ending::result`].
    Committed(String),
    /// The job cannot go on.
    Failed {
        /// Why.
        failure: Failure,
        /// See [`Ending::keeps_parts`].
        keeps_parts: bool,
    },
    /// Answers [`Occasion::End`].
    Cleared {
        /// See [`Ending::kept_in`].
        kept_in: Option<String>,
    },
}
