//! All that the dashboard shows of a cluster.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::peer::TransferLog;
use crate::{ClusterStatus, JobId};

/// The scheduler knows of a worker's links to so many others, whose ids are nearest to its own.
pub const MAX_LINKS_OF_WORKER: usize = 64;

/// The cluster at one moment, with its recent past.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overview {
    /// Since the scheduler started.
    pub seconds: f64,
    /// Its workers and jobs.
    #[serde(flatten)]
    pub status: ClusterStatus,
    /// One for each ordered pair of workers that has moved data, up to [`MAX_LINKS_OF_WORKER`].
    pub links: Vec<Link>,
    /// The latest tasks that have ended, in that order.
    pub timeline: Vec<Span>,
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
    pub fn all(status: &ClusterStatus, logs: &[Vec<&TransferLog>]) -> Vec<Self> {
        let places = std::collections::HashMap::<_, _>::from_iter(
            status.workers.iter().map(|worker| worker.id).zip(0..),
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
                fell_back: status.workers[to].address.scheme == "ucx"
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
