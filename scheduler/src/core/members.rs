//! Which workers take part in a job.

use std::collections::BTreeSet;
use std::time::Duration;

use overhand_protocol::worker::WorkerInfo;
use overhand_protocol::{Failure, Traffic, WorkerId, code};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Too few workers have joined the cluster.
    Waiting,
    /// The first members prove that they see the job's files.
    Preparing,
    Started,
}

/// Why a worker stops being a member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// It has handed over all that the job needs.
    Retired,
    /// It has died, or the job goes on without it.
    Lost,
}

/// A job's *members*: the workers that have been invited to it, and have not left or been dropped.
///
/// A member first prepares, and gets tasks once it has said that it is ready. The job starts when
/// all of its first members are ready. A worker that joins the cluster later is invited at once.
pub struct Members {
    phase: Phase,
    min_workers: usize,
    patience: Option<Duration>,
    /// Since when the job has had too few workers.
    short_since: Duration,
    preparing: BTreeSet<WorkerId>,
    ready: BTreeSet<WorkerId>,
    /// The ready members that have a GPU.
    with_gpu: BTreeSet<WorkerId>,
    lost: u32,
    /// The transports of the workers that have ever been ready, with no bytes.
    transports: Traffic,
}

impl Members {
    pub fn new(min_workers: u32, patience: Option<Duration>, now: Duration) -> Self {
        Self {
            phase: Phase::Waiting,
            min_workers: min_workers.max(1) as usize,
            patience,
            short_since: now,
            preparing: BTreeSet::new(),
            ready: BTreeSet::new(),
            with_gpu: BTreeSet::new(),
            lost: 0,
            transports: Traffic::default(),
        }
    }

    /// Whether the job still waits for enough workers, and so has invited none.
    pub fn is_waiting(&self) -> bool {
        self.phase == Phase::Waiting
    }

    /// How many it waits for.
    pub fn wanted(&self) -> usize {
        self.min_workers
    }

    pub fn has_started(&self) -> bool {
        self.phase == Phase::Started
    }

    pub fn is_ready(&self, worker: WorkerId) -> bool {
        self.ready.contains(&worker)
    }

    /// Whether the worker is a member, ready or not.
    pub fn contains(&self, worker: WorkerId) -> bool {
        self.is_ready(worker) || self.preparing.contains(&worker)
    }

    pub fn ready(&self) -> impl ExactSizeIterator<Item = WorkerId> {
        self.ready.iter().copied()
    }

    pub fn all(&self) -> impl Iterator<Item = WorkerId> {
        self.ready.iter().chain(&self.preparing).copied()
    }

    pub fn gpus(&self) -> usize {
        self.with_gpu.len()
    }

    /// How many ready members have been lost.
    pub fn lost(&self) -> u32 {
        self.lost
    }

    pub fn transports(&self) -> &Traffic {
        &self.transports
    }

    /// Ends the wait if enough workers have `joined` the cluster, and says whether it has just ended.
    pub fn stop_waiting(&mut self, joined: usize) -> bool {
        let is_due = self.phase == Phase::Waiting && joined >= self.min_workers;
        if is_due {
            self.phase = Phase::Preparing;
        }
        is_due
    }

    /// Starts the job if no first member is still preparing, and says whether it has just started.
    pub fn start_if_prepared(&mut self) -> bool {
        let is_due = self.phase == Phase::Preparing && self.preparing.is_empty();
        if is_due {
            self.phase = Phase::Started;
        }
        is_due
    }

    pub fn on_invited(&mut self, worker: WorkerId) {
        self.preparing.insert(worker);
    }

    pub fn on_ready(&mut self, worker: WorkerId, info: &WorkerInfo) {
        self.preparing.remove(&worker);
        self.ready.insert(worker);
        if info.device.is_some() {
            self.with_gpu.insert(worker);
        }
        self.transports.add(Traffic {
            transports: [info.transport.clone()].into(),
            fallbacks: info.fallback.iter().map(|why| (why.clone(), 0)).collect(),
            ..Traffic::default()
        });
    }

    pub fn remove(&mut self, worker: WorkerId, departure: Departure) {
        self.preparing.remove(&worker);
        self.with_gpu.remove(&worker);
        if self.ready.remove(&worker) && departure == Departure::Lost {
            self.lost += 1;
        }
    }

    /// Fails once the job has had too few workers for all of its patience.
    pub fn check_patience(&mut self, joined: usize, now: Duration) -> Result<(), Failure> {
        if !self.is_waiting() && self.all().next().is_some() {
            self.short_since = now;
            return Ok(());
        }
        let Some(patience) = self.patience.filter(|patience| now - self.short_since >= *patience)
        else {
            return Ok(());
        };
        Err(shortage(patience, joined, self.is_waiting().then_some(self.min_workers)))
    }
}

/// The failure of a job that has had too few workers: fewer than it `awaited` at its start, or later none.
pub fn shortage(patience: Duration, joined: usize, awaited: Option<usize>) -> Failure {
    match awaited {
        Some(wanted) => {
            let what = format!(
                "after {patience:?}, only {joined} of {wanted} workers joined; start more, or raise --wait-timeout"
            );
            Failure::new(code::NO_WORKERS, what)
        }
        None => {
            let what =
                format!("after {patience:?}, the job lost all its workers, and no other joined");
            Failure::new(code::CLUSTER_LOST, what)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::testing::info;

    const SECOND: Duration = Duration::from_secs(1);

    fn started(workers: u64) -> Members {
        let mut members = Members::new(workers as u32, Some(5 * SECOND), Duration::ZERO);
        assert!(!members.stop_waiting(workers as usize - 1));
        assert!(members.stop_waiting(workers as usize));
        for id in 0..workers {
            members.on_invited(WorkerId(id));
        }
        for id in 0..workers {
            assert!(!members.start_if_prepared());
            members.on_ready(WorkerId(id), &info(1));
        }
        assert!(members.start_if_prepared() && members.has_started());
        members
    }

    #[test]
    fn only_a_ready_member_that_did_not_retire_counts_as_lost() {
        let mut members = started(2);
        members.on_invited(WorkerId(2));
        members.remove(WorkerId(0), Departure::Retired);
        members.remove(WorkerId(1), Departure::Lost);
        members.remove(WorkerId(2), Departure::Lost);
        assert_eq!((members.lost(), members.all().count()), (1, 0));
    }

    #[test]
    fn patience_runs_from_the_submission_and_again_from_the_last_loss() {
        let mut waiting = Members::new(2, Some(5 * SECOND), Duration::ZERO);
        assert!(waiting.check_patience(1, 4 * SECOND).is_ok());
        assert_eq!(waiting.check_patience(1, 5 * SECOND).unwrap_err().code, code::NO_WORKERS);

        let mut members = started(1);
        assert!(members.check_patience(1, 60 * SECOND).is_ok());
        members.remove(WorkerId(0), Departure::Lost);
        assert!(members.check_patience(0, 64 * SECOND).is_ok());
        assert_eq!(members.check_patience(0, 65 * SECOND).unwrap_err().code, code::CLUSTER_LOST);
    }
}
