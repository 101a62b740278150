//! How far a job has come, as `status` and the progress bar show it.

use std::collections::BTreeMap;
use std::time::Duration;

use overhand_protocol::{Phase, TaskId, TaskMap, Traffic};

use super::kinds::{KindId, Kinds};

/// The longest error that a job's status repeats.
const MAX_ERROR_CHARS: usize = 1000;

#[derive(Clone, Default)]
struct Counts {
    total: u64,
    done: u64,
    /// When the first run started, and when the last started or ended.
    span: Option<(Duration, Duration)>,
}

/// A job's counts of tasks, rows and bytes.
#[derive(Default)]
pub struct Progress {
    /// By kind.
    counts: Vec<Counts>,
    /// What the latest run of each task has read and written, so that no row counts twice.
    rows_by_task: TaskMap<(u64, u64)>,
    rows: (u64, u64),
    traffic: Traffic,
    first_error: Option<String>,
}

impl Progress {
    fn counts(&mut self, kind: KindId) -> &mut Counts {
        if self.counts.len() <= kind.index() {
            self.counts.resize(kind.index() + 1, Counts::default());
        }
        &mut self.counts[kind.index()]
    }

    pub fn on_task_added(&mut self, kind: KindId) {
        self.counts(kind).total += 1;
    }

    /// A task that was never needed has been forgotten, and no longer counts.
    pub fn on_task_skipped(&mut self, kind: KindId) {
        self.counts(kind).total -= 1;
    }

    pub fn on_task_done(&mut self, kind: KindId) {
        self.counts(kind).done += 1;
    }

    /// A task that was done is needed again, since its result was lost or released.
    pub fn on_task_reopened(&mut self, kind: KindId) {
        self.counts(kind).done -= 1;
    }

    /// A run has started or ended.
    pub fn on_activity(&mut self, kind: KindId, now: Duration) {
        let (_, last) = self.counts(kind).span.get_or_insert((now, now));
        *last = now;
    }

    pub fn on_rows(&mut self, task: TaskId, read: u64, written: u64) {
        let before = self.rows_by_task.insert(task, (read, written)).unwrap_or_default();
        self.rows.0 = self.rows.0.saturating_sub(before.0).saturating_add(read);
        self.rows.1 = self.rows.1.saturating_sub(before.1).saturating_add(written);
    }

    /// Those read, and those written.
    pub fn rows(&self) -> (u64, u64) {
        self.rows
    }

    pub fn on_traffic(&mut self, traffic: Traffic) {
        self.traffic.add(traffic);
    }

    pub fn on_error(&mut self, message: &str) {
        self.first_error.get_or_insert_with(|| message.chars().take(MAX_ERROR_CHARS).collect());
    }

    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    pub fn first_error(&self) -> Option<&String> {
        self.first_error.as_ref()
    }

    /// One phase for each function that has tasks, in the graph's order.
    pub fn phases(&self, kinds: &Kinds) -> Vec<Phase> {
        let mut phases = Vec::new();
        let mut places = BTreeMap::new();
        for ((_, kind), counts) in kinds.iter().zip(&self.counts) {
            if counts.total == 0 {
                continue;
            }
            let place = *places.entry(&kind.function).or_insert_with(|| {
                let name = kind.function.to_string();
                phases.push(Phase { name, done: 0, total: 0, seconds: 0.0 });
                phases.len() - 1
            });
            let phase = &mut phases[place];
            phase.done += counts.done;
            phase.total += counts.total;
            if let Some((first, last)) = counts.span {
                phase.seconds = phase.seconds.max((last - first).as_secs_f64());
            }
        }
        phases
    }
}

/// From 0 to 1. Each phase weighs the same, however many tasks it has.
pub fn share_done(phases: &[Phase]) -> f64 {
    let shares = phases.iter().map(|phase| phase.done as f64 / phase.total as f64);
    // `sum` would give -0.0 for a job with no tasks.
    shares.fold(0.0, |sum, share| sum + share) / phases.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use overhand_protocol::Kind;

    use super::*;

    #[test]
    fn kinds_of_one_function_are_one_phase_and_a_lost_result_is_undone() {
        let mut kinds = Kinds::default();
        let on_gpu = Kind { resources: [("GPU".to_owned(), 1)].into(), ..Kind::new("read") };
        let [read, unused, write, read_on_gpu] =
            [Kind::new("read"), Kind::new("unused"), Kind::new("write"), on_gpu]
                .map(|kind| kinds.add(kind));
        let mut progress = Progress::default();
        for kind in [read, unused, write, read_on_gpu] {
            progress.on_task_added(kind);
        }
        progress.on_task_skipped(unused);
        for seconds in [3, 5] {
            progress.on_activity(read, Duration::from_secs(seconds));
        }
        progress.on_task_done(read);
        progress.on_task_done(read_on_gpu);
        assert_eq!(share_done(&progress.phases(&kinds)), 0.5);
        progress.on_task_reopened(read);
        let phase =
            |name: &str, done, total, seconds| Phase { name: name.into(), done, total, seconds };
        assert_eq!(progress.phases(&kinds), [phase("read", 1, 2, 2.0), phase("write", 0, 1, 0.0)]);
    }
}
