//! Between a client and the scheduler.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{ClusterStatus, Failure, Graph, JobId, JobSpec, JobStatus, Peer, RunId, TaskId};

/// From a client to the scheduler.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FromClient {
    /// Gets one [`ToClient::Answer`] with the same number.
    Ask(u64, Question),
    /// The client no longer wants these results.
    Release(JobId, Vec<TaskId>),
    /// Fails these tasks and their dependants, and frees their results.
    CancelTasks(JobId, Vec<TaskId>),
    /// Gives the comm something to deliver, so that a stalled scheduler is noticed.
    Heartbeat,
}

/// What a client asks of the scheduler.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Question {
    /// Starts a job, which ends at the latest with the client's comm.
    Submit(Box<JobSpec>),
    /// Adds all the tasks to one of the client's jobs, or none.
    Extend(JobId, Graph),
    /// Ends one of the client's jobs as done. From then on its files are the client's alone.
    Finish(JobId),
    /// Cancels any client's job.
    Cancel(JobId),
    /// Describes the cluster.
    Status,
    /// Stops the scheduler and all workers.
    Shutdown,
}

/// What the scheduler answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Answer {
    /// It is done.
    Done,
    /// The job is accepted.
    Accepted(JobId),
    /// The job's last status.
    Finished(Box<JobStatus>),
    /// The cluster.
    Status(ClusterStatus),
}

/// From the scheduler to a client.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ToClient {
    /// Answers [`FromClient::Ask`].
    Answer(u64, Result<Answer, Failure>),
    /// News of a task that the client wants.
    Task(JobId, TaskId, TaskNews),
    /// A job has moved on.
    Progress(Box<JobStatus>),
    /// A job has failed, or was cancelled.
    Ended(JobId, Failure),
}

/// What has become of a task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum TaskNews {
    /// Its result can be fetched. This comes again if the result moves.
    Held(RunId, Arc<Peer>),
    /// Its result was lost, and is being computed again.
    Lost,
    /// The attempt that counts, and its receipt.
    Receipt(RunId, Bytes),
    /// It, or a task that it needs, has failed.
    Failed(Arc<Failure>),
}
