//! What is kept of a job through a restart of the scheduler.

use bytes::Bytes;
use overhand_protocol::overview::JobView;
use overhand_protocol::table_job::{Ending, JobKey, Submission};
use serde::{Deserialize, Serialize};

/// One job at one moment. A state directory stores this, so a new field needs a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    /// As `status` shows it.
    pub view: JobView,
    /// A table job's. Any other job cannot go on after a restart, since its client holds its graph.
    pub key: Option<JobKey>,
    /// Set once a table job has ended.
    pub ending: Option<Ending>,
    /// Set until a table job's hidden folder has been cleared.
    pub unfinished: Option<Unfinished>,
}

/// All that it takes to go on with a table job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unfinished {
    /// As its client handed it in.
    pub submission: Submission,
    /// Stored apart, since only the release that made it can read it.
    #[serde(skip)]
    pub plan: Option<Bytes>,
    /// The workers that it waited for have come once.
    pub has_started: bool,
    /// A worker has been given leave to make its output appear.
    pub is_publishing: bool,
}

impl Record {
    /// The record of a job that is no table job.
    pub fn of_tasks(view: JobView) -> Self {
        Self { view, key: None, ending: None, unfinished: None }
    }
}
