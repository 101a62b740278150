//! Between a client and the scheduler.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::table_job::{Identity, JobKey, SchedulerInfo, Sighting, Submission, Ticket};
use crate::{ClusterStatus, Failure, Graph, JobId, JobSpec, JobStatus, Peer, RunId, TaskId};

/// From a client to the scheduler.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FromClient {
    /// Gets one [`ToClient::Answer`].
    Ask {
        /// Comes back in the answer.
        number: u64,
        /// What is asked.
        question: Question,
    },
    /// The client no longer wants a result.
    Release {
        /// The job.
        job: JobId,
        /// The task that makes the result.
        task: TaskId,
    },
    /// Fails a task and its dependants, and frees its result.
    CancelTask {
        /// The job.
        job: JobId,
        /// The task.
        task: TaskId,
    },
    /// Gives the comm something to deliver, so that a stalled scheduler is noticed.
    Heartbeat,
}

/// What a client asks of the scheduler.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Question {
    /// Starts a job, which ends at the latest with the client's comm.
    Submit(Box<JobSpec>),
    /// Adds all the tasks to one of the client's jobs, or none.
    Extend {
        /// The job.
        job: JobId,
        /// The tasks.
        graph: Graph,
    },
    /// Ends one of the client's jobs as done.
    Finish(JobId),
    /// Cancels any client's job.
    Cancel(JobId),
    /// Looks for a running table job that a new one would only repeat.
    FindSame(Identity),
    /// Looks for a table job by its id, or for the latest with this name.
    FindNamed(String),
    /// Starts a table job, unless it is running already.
    SubmitTable {
        /// The job.
        submission: Box<Submission>,
        /// Its first [plan](crate::table_job::Review::plan).
        plan: Bytes,
    },
    /// Is answered at the scheduler's next tick, or as soon as the table job ends.
    Watch(JobKey),
    /// Cancels the table job that a submission has started.
    Withdraw(JobKey),
    /// Describes the cluster.
    Status,
    /// Describes its workers and jobs in full, as an overview with no links and no tasks.
    Survey,
    /// Describes it as the dashboard does.
    Overview,
    /// Has a worker hand its data over and exit. The answer comes once it has left.
    Retire {
        /// The worker's name or address.
        worker: String,
    },
    /// Stops the scheduler and all workers.
    Shutdown,
}

/// What the scheduler answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Answer {
    /// It is done.
    Done,
    /// The job is accepted.
    Accepted {
        /// Its id.
        job: JobId,
        /// How many tasks it began with.
        tasks: u32,
    },
    /// The job has ended well, with this status.
    Finished(Box<JobStatus>),
    /// The table job that was looked for, or started.
    Found {
        /// The scheduler.
        scheduler: SchedulerInfo,
        /// `None` if there is no such job.
        ticket: Option<Ticket>,
    },
    /// A table job.
    Sighting(Box<Sighting>),
    /// The worker has left.
    Retired {
        /// Nothing was lost with it.
        handed_over: bool,
    },
    /// The cluster.
    Status(ClusterStatus),
    /// The cluster, with its recent past.
    Overview(Box<crate::overview::Overview>),
}

/// From the scheduler to a client.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ToClient {
    /// The first and last message: why the client cannot use the cluster.
    Refused(String),
    /// Answers [`FromClient::Ask`].
    Answer {
        /// The question's number.
        number: u64,
        /// The answer, or why there is none.
        answer: Result<Answer, Failure>,
    },
    /// News of a task that the client wants.
    Task {
        /// The job.
        job: JobId,
        /// The task.
        task: TaskId,
        /// What has become of it.
        news: TaskNews,
    },
    /// A job has failed, or was cancelled.
    Ended {
        /// The job.
        job: JobId,
        /// Why.
        failure: Failure,
    },
}

/// What has become of a task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum TaskNews {
    /// Its result can be fetched. This comes again if the result moves.
    Held {
        /// The attempt that made it.
        run: RunId,
        /// Its size.
        bytes: u64,
        /// A worker that has it.
        holder: Arc<Peer>,
    },
    /// It has no result yet, or has lost it.
    Pending,
    /// The receipt of the attempt that counts.
    Receipt(Bytes),
    /// It, or a task that it needs, has failed.
    Failed(Arc<Failure>),
}
