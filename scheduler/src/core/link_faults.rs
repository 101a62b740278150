//! Tells a dead worker from a broken link between two live ones.
//!
//! A run that cannot reach a worker says only that much. So the scheduler pings that worker, and
//! holds the task back. If the worker dies, the task simply runs again. If it answers, the link is at
//! fault, and a link that keeps failing costs one of its two ends its place in the job.

use std::collections::{BTreeMap, BTreeSet};

use overhand_protocol::{RunId, TaskId, TaskMap, WorkerId};

use crate::limits::MAX_LINK_FAILURES;

/// The way from the worker that has reported a failure to the one that it could not reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerPair {
    pub from: WorkerId,
    pub to: WorkerId,
}

/// A run's failure on a link, whose cause is not known yet.
#[derive(Clone, Copy)]
pub struct Report {
    pub task: TaskId,
    pub run: RunId,
    pub link: WorkerPair,
    /// The ping that went to the link's far end.
    pub ping: u64,
}

/// How often a link has failed while both its ends lived.
struct Failures {
    count: u8,
    /// The last run that had begun at the latest failure. The runs up to it shared that one failure.
    counted_up_to: RunId,
}

/// What a worker's answer to a ping has shown.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    /// The tasks that were held back for it.
    pub released: Vec<TaskId>,
    /// The links that have now failed too often.
    pub broken: Vec<WorkerPair>,
}

/// One job's failures of links.
#[derive(Default)]
pub struct LinkFaults {
    open: Vec<Report>,
    /// How many open reports each task has.
    held_back: TaskMap<u32>,
    failures: BTreeMap<WorkerPair, Failures>,
    /// Workers whose reports have cost another its place.
    accusers: BTreeSet<WorkerId>,
}

impl LinkFaults {
    /// Whether a task waits to hear why its last run failed.
    pub fn holds_back(&self, task: TaskId) -> bool {
        self.held_back.contains_key(&task)
    }

    pub fn on_report(&mut self, report: Report) {
        *self.held_back.entry(report.task).or_default() += 1;
        self.open.push(report);
    }

    /// A worker has answered a ping, so the links to it that failed before the ping are at fault.
    /// `last_run` is the cluster's latest.
    pub fn on_pong(&mut self, worker: WorkerId, ping: u64, last_run: RunId) -> Verdict {
        let mut verdict = Verdict::default();
        for report in self.close(|report| report.link.to == worker && report.ping <= ping) {
            verdict.released.push(report.task);
            let none = Failures { count: 0, counted_up_to: RunId(0) };
            let failures = self.failures.entry(report.link).or_insert(none);
            if report.run > failures.counted_up_to {
                failures.count = failures.count.saturating_add(1);
                failures.counted_up_to = last_run;
            }
            if failures.count >= MAX_LINK_FAILURES {
                verdict.broken.push(report.link);
            }
        }
        verdict
    }

    /// Chooses the end of a broken link that the job goes on without. That is the far end, unless the
    /// near one has failed to reach another peer before, which makes it the likelier culprit.
    pub fn choose_end_to_drop(&mut self, link: WorkerPair) -> WorkerId {
        if self.accusers.insert(link.from) { link.to } else { link.from }
    }

    /// A worker has left the job, which explains its links' failures. Gives the tasks that waited.
    pub fn on_member_left(&mut self, worker: WorkerId) -> Vec<TaskId> {
        let closed = self.close(|report| report.link.from == worker || report.link.to == worker);
        closed.iter().map(|report| report.task).collect()
    }

    fn close(&mut self, test: impl Fn(&Report) -> bool) -> Vec<Report> {
        let closed = Vec::from_iter(self.open.extract_if(.., |report| test(report)));
        for report in &closed {
            match self.held_back.get_mut(&report.task) {
                Some(reports) if *reports > 1 => *reports -= 1,
                _ => _ = self.held_back.remove(&report.task),
            }
        }
        closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINK: WorkerPair = WorkerPair { from: WorkerId(1), to: WorkerId(2) };

    fn report(task: u32, run: u64, ping: u64) -> Report {
        Report { task: TaskId(task), run: RunId(run), link: LINK, ping }
    }

    #[test]
    fn a_task_waits_for_the_answer_to_its_own_ping_or_for_a_death() {
        let mut faults = LinkFaults::default();
        faults.on_report(report(0, 1, 1));
        faults.on_report(report(1, 2, 2));
        assert_eq!(faults.on_pong(LINK.from, 2, RunId(2)), Verdict::default());
        assert_eq!(faults.on_pong(LINK.to, 1, RunId(2)).released, [TaskId(0)]);
        assert!(!faults.holds_back(TaskId(0)) && faults.holds_back(TaskId(1)));
        assert_eq!(faults.on_member_left(LINK.to), [TaskId(1)]);
        assert!(!faults.holds_back(TaskId(1)));
    }

    #[test]
    fn runs_that_shared_one_failure_count_once() {
        let mut faults = LinkFaults::default();
        for run in 1..=5 {
            faults.on_report(report(run as u32, run, run));
        }
        assert_eq!(faults.on_pong(LINK.to, 5, RunId(5)).broken, []);
        faults.on_report(report(1, 6, 6));
        assert_eq!(faults.on_pong(LINK.to, 6, RunId(6)).broken, [LINK]);
    }

    #[test]
    fn a_worker_that_cannot_reach_a_second_peer_is_dropped_itself() {
        let mut faults = LinkFaults::default();
        assert_eq!(faults.choose_end_to_drop(LINK), LINK.to);
        assert_eq!(faults.choose_end_to_drop(WorkerPair { to: WorkerId(3), ..LINK }), LINK.from);
    }
}
