//! Tells a task that kills its workers from one whose workers die for other reasons.

use std::collections::HashMap;

use overhand_protocol::{Kind, TaskId};

use crate::limits::{MAX_DEATHS, MIN_BUILT_IN_DEATHS, MIN_DEATHS};

/// The deaths that an unfinished task has been present at.
#[derive(Default)]
struct Record {
    /// By their numbers.
    present_at: Vec<u32>,
    /// At how many of them its run can have started.
    running_at: u32,
}

/// A task that a worker had been given when it died.
pub struct Suspect<'a> {
    pub task: TaskId,
    pub kind: &'a Kind,
    pub can_have_started: bool,
    /// The worker had nothing else.
    pub was_isolated: bool,
}

/// What one job knows of why its workers have died.
///
/// A task that was present at several deaths is run alone from then on, and only a death in that state
/// can fail it. A death whose suspects all finish later was an *accident*. The more of those a job has
/// seen, as on spot machines, the more deaths it takes.
#[derive(Default)]
pub struct Blame {
    records: HashMap<TaskId, Record>,
    /// For each death, how many of its suspects have not finished since.
    unexplained: HashMap<u32, usize>,
    deaths: u32,
}

impl Blame {
    /// The deaths that fail a task of this kind.
    pub fn limit(&self, kind: &Kind) -> u32 {
        let least = if kind.is_built_in { MIN_BUILT_IN_DEATHS } else { MIN_DEATHS };
        let accidents = self.deaths - self.unexplained.len() as u32;
        // One accident can happen anywhere. Several say that more will.
        accidents.saturating_mul(2).saturating_add(1).clamp(least, MAX_DEATHS)
    }

    /// Whether the task must run with nothing beside it, so that no other shares the blame.
    pub fn must_isolate(&self, task: TaskId, kind: &Kind) -> bool {
        let deaths = |record: &Record| record.present_at.len() as u32;
        self.records.get(&task).is_some_and(|record| deaths(record) + 1 >= self.limit(kind))
    }

    /// Gives the task that has now killed too many workers, if there is one.
    pub fn on_death(&mut self, suspects: &[Suspect<'_>]) -> Option<TaskId> {
        self.deaths += 1;
        let mut killer = None;
        for suspect in suspects {
            *self.unexplained.entry(self.deaths).or_default() += 1;
            let limit = self.limit(suspect.kind);
            let record = self.records.entry(suspect.task).or_default();
            record.present_at.push(self.deaths);
            record.running_at += u32::from(suspect.can_have_started);
            if suspect.was_isolated && record.running_at >= limit {
                killer = Some(suspect.task);
            }
        }
        killer
    }

    pub fn on_finished(&mut self, task: TaskId) {
        if self.records.is_empty() {
            return;
        }
        for death in self.records.remove(&task).unwrap_or_default().present_at {
            if let Some(suspects) = self.unexplained.get_mut(&death) {
                *suspects -= 1;
                if *suspects == 0 {
                    self.unexplained.remove(&death);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: TaskId = TaskId(1);

    /// Kills workers under the task until it fails, and gives how many that took.
    fn deaths_until_failure(blame: &mut Blame, kind: &Kind) -> usize {
        let mut die = || {
            let was_isolated = blame.must_isolate(TASK, kind);
            blame.on_death(&[Suspect { task: TASK, kind, can_have_started: true, was_isolated }])
        };
        (1..100).find(|_| die() == Some(TASK)).unwrap()
    }

    #[test]
    fn deaths_while_a_task_was_only_queued_do_not_count_against_it() {
        let kind = &Kind::new("read");
        let mut blame = Blame::default();
        for _ in 0..5 {
            let queued = Suspect { task: TASK, kind, can_have_started: false, was_isolated: false };
            assert_eq!(blame.on_death(&[queued]), None);
        }
        assert!(blame.must_isolate(TASK, kind));
        assert_eq!(deaths_until_failure(&mut blame, kind), 3);
    }

    #[test]
    fn accidents_raise_the_limit_up_to_a_bound() {
        let own = &Kind::new("read");
        let built_in = &Kind { is_built_in: true, ..Kind::new("split") };
        for (kind, accidents, deaths) in [
            (own, 0, 3),
            (own, 1, 3),
            (own, 3, 7),
            (own, 50, 12),
            (built_in, 0, 7),
            (built_in, 4, 9),
        ] {
            let mut blame = Blame::default();
            for task in (100..100 + accidents).map(TaskId) {
                blame.on_death(&[Suspect {
                    task,
                    kind,
                    can_have_started: true,
                    was_isolated: false,
                }]);
                blame.on_finished(task);
            }
            assert_eq!(deaths_until_failure(&mut blame, kind), deaths);
        }
    }
}
