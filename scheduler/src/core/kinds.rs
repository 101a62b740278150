//! A job's kinds of task, and how long each takes.

use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use overhand_protocol::{Failure, Kind, code};

use crate::limits::{MAX_KINDS, OVERHEAD_SECONDS, UNKNOWN_SECONDS};

/// Numbers a job's kinds, from 0 and in the order that they were first named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KindId(u32);

impl KindId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A function with the resources that it needs. Tasks of one kind share a queue and an estimate.
pub struct TaskKind {
    pub kind: Arc<Kind>,
    pub function: Arc<str>,
    /// A moving average of how long its runs have taken.
    mean_seconds: Option<f64>,
}

impl TaskKind {
    pub fn estimated_seconds(&self) -> f64 {
        self.mean_seconds.unwrap_or(UNKNOWN_SECONDS) + OVERHEAD_SECONDS
    }
}

#[derive(Default)]
pub struct Kinds {
    kinds: Vec<TaskKind>,
    ids: HashMap<Arc<Kind>, KindId>,
}

impl Kinds {
    /// Fails if the job would have too many kinds with these.
    pub fn check_room_for(&self, kinds: &[Kind]) -> Result<(), Failure> {
        let new = kinds.iter().filter(|kind| !self.ids.contains_key(*kind)).count();
        if self.kinds.len() + new > MAX_KINDS {
            let what = format!("a job has at most {MAX_KINDS} kinds of task");
            return Err(Failure::new(code::BAD_GRAPH, what));
        }
        Ok(())
    }

    /// The kind's id, which is new unless the job has the kind already.
    pub fn add(&mut self, kind: Kind) -> KindId {
        if let Some(id) = self.ids.get(&kind) {
            return *id;
        }
        let id = KindId(self.kinds.len() as u32);
        let function = kind.function.as_str().into();
        let kind = Arc::new(kind);
        self.ids.insert(kind.clone(), id);
        self.kinds.push(TaskKind { kind, function, mean_seconds: None });
        id
    }

    pub fn iter(&self) -> impl Iterator<Item = (KindId, &TaskKind)> {
        (0..).map(KindId).zip(&self.kinds)
    }

    pub fn record_duration(&mut self, id: KindId, seconds: f64) {
        let mean = &mut self.kinds[id.index()].mean_seconds;
        *mean = Some(mean.map_or(seconds, |before| 0.75 * before + 0.25 * seconds));
    }
}

impl Index<KindId> for Kinds {
    type Output = TaskKind;

    fn index(&self, id: KindId) -> &TaskKind {
        &self.kinds[id.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_numbered_once_and_its_estimate_follows_its_runs() {
        let mut kinds = Kinds::default();
        let [a, b, again] = ["a", "b", "a"].map(|function| kinds.add(Kind::new(function)));
        assert!(a == again && a != b);
        kinds.record_duration(a, 8.0);
        kinds.record_duration(a, 4.0);
        assert_eq!(kinds[a].estimated_seconds(), 7.0 + OVERHEAD_SECONDS);
        assert_eq!(kinds[b].estimated_seconds(), UNKNOWN_SECONDS + OVERHEAD_SECONDS);
    }

    #[test]
    fn only_new_kinds_count_against_the_limit() {
        let all = Vec::from_iter((0..MAX_KINDS).map(|number| Kind::new(&number.to_string())));
        let mut kinds = Kinds::default();
        for kind in &all {
            kinds.add(kind.clone());
        }
        assert!(kinds.check_room_for(&all).is_ok());
        assert!(kinds.check_room_for(&[Kind::new("one more")]).is_err());
    }
}
