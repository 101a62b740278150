//! Why a task, a job or a request failed.

use std::fmt::Display;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The values of [`Failure::code`] that the cluster itself gives. Tables add their own.
pub mod code {
    /// The job or task was cancelled.
    pub const CANCELLED: &str = "cancelled";
    /// The scheduler, or every worker, was lost during the job. It is worth another try.
    pub const CLUSTER_LOST: &str = "cluster_lost";
    /// No comm could be made.
    pub const UNREACHABLE: &str = "unreachable";
    /// A peer refused the comm.
    pub const REFUSED: &str = "refused";
    /// A setting is unusable.
    pub const CONFIG: &str = "bad_config";
    /// Too few workers joined in time.
    pub const NO_WORKERS: &str = "no_workers";
    /// The graph cannot be run.
    pub const BAD_GRAPH: &str = "bad_graph";
    /// No such job or worker.
    pub const NOT_FOUND: &str = "not_found";
    /// A task's function returned an error or panicked.
    pub const TASK_FAILED: &str = "task_failed";
    /// The Python interpreter that ran the task has crashed or exited.
    pub const INTERPRETER_DIED: &str = "interpreter_died";
    /// Too many workers died while they ran the task.
    pub const TASK_KILLS_WORKERS: &str = "task_kills_workers";
    /// Data that cannot be computed again was lost with its worker.
    pub const DATA_LOST: &str = "data_lost";
    /// A link would use a lane that the job does not allow.
    pub const LANES: &str = "lanes";
    /// A worker has no room for the job's data.
    pub const NO_ROOM: &str = "no_room";
    /// Something that must be held at once is larger than a worker's memory allows.
    pub const TOO_LARGE: &str = "too_large";
    /// The job asks for GPUs, and a worker has none that works.
    pub const NO_GPU: &str = "no_gpu";
    /// A file system has not answered in time. It is worth another try.
    pub const TIMED_OUT: &str = "timed_out";
    /// The job has written more rows than it was allowed.
    pub const TOO_MANY_ROWS: &str = "too_many_rows";
    /// Another job with the same name is running.
    pub const NAME_TAKEN: &str = "name_taken";
    /// The job's output is appearing, so it can no longer be cancelled.
    pub const TOO_LATE: &str = "too_late";
    /// A fault in Overhand.
    pub const INTERNAL: &str = "internal";
}

/// What can be done about a failure. Control flow goes by this, and never by a code's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// The same work would fail again, wherever it ran.
    Permanent,
    /// The work was sound, and may succeed if it is simply done again.
    TryAgain,
    /// This worker cannot do the work, but another may.
    TryElsewhere,
    /// Nobody wants the work any more.
    Cancelled,
}

/// What went wrong, and where.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// A stable name for the kind of failure.
    pub code: String,
    /// What happened, and what to do about it.
    pub message: String,
    /// The name of the worker that it happened on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// The file or folder concerned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// What only the client understands, such as a pickled exception.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<bytes::Bytes>>,
}

impl Failure {
    /// A failure that concerns no particular worker or file.
    pub fn new(code: &str, message: impl Display) -> Self {
        Self {
            code: code.to_owned(),
            message: message.to_string(),
            worker: None,
            path: None,
            detail: None,
        }
    }

    #[doc(hidden)]
    pub fn with_detail(self, detail: bytes::Bytes) -> Self {
        Self { detail: Some(Box::new(detail)), ..self }
    }

    /// What can be done about it.
    #[doc(hidden)]
    pub fn class(&self) -> Class {
        match self.code.as_str() {
            code::CLUSTER_LOST | code::TIMED_OUT => Class::TryAgain,
            code::NO_ROOM => Class::TryElsewhere,
            code::CANCELLED => Class::Cancelled,
            _ => Class::Permanent,
        }
    }

    /// Whether a job that ends so leaves its finished parts to the next run, since neither its inputs nor
    /// its flags were at fault.
    #[doc(hidden)]
    pub fn spares_finished_parts(&self) -> bool {
        self.class() == Class::TryAgain
            || [code::NO_WORKERS, code::TASK_KILLS_WORKERS].contains(&self.code.as_str())
    }

    /// The failure of a job that may write no more than `most` rows.
    #[doc(hidden)]
    pub fn too_many_rows(most: u64) -> Self {
        let what =
            format!("the result has more than {most} rows; check the keys, or raise --max-rows");
        Self::new(code::TOO_MANY_ROWS, what)
    }

    /// The same failure, with a message that starts by saying what was being done.
    #[doc(hidden)]
    pub fn context(self, doing: impl Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }

    /// The same failure, about a file or folder.
    pub fn at(self, path: Option<PathBuf>) -> Self {
        // A path that is not UTF-8 could not be sent.
        Self { path: path.map(|path| path.to_string_lossy().into_owned().into()), ..self }
    }

    /// The same failure, on a worker.
    pub fn on(self, worker: &str) -> Self {
        Self { worker: Some(worker.to_owned()), ..self }
    }
}

impl From<overhand_comm::Error> for Failure {
    fn from(error: overhand_comm::Error) -> Self {
        use overhand_comm::Error;
        let code = match error {
            Error::Refused(_) => code::REFUSED,
            Error::Config(_) => code::CONFIG,
            Error::Protocol(_) | Error::TooLarge(_) => code::INTERNAL,
            _ => code::UNREACHABLE,
        };
        Self::new(code, error)
    }
}
