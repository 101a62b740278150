//! The results that a worker holds, by the run that made each.

use dashmap::DashMap;
use overhand_protocol::RunId;

use super::stored::Stored;

/// Run ids are a scheduler's own, so a worker starts with new results each time that it joins one.
#[derive(Default)]
pub struct Results(DashMap<RunId, Stored>);

impl Results {
    pub fn insert(&self, run: RunId, result: Stored) {
        self.0.insert(run, result);
    }

    pub fn remove(&self, run: RunId) {
        self.0.remove(&run);
    }

    pub fn contains(&self, run: RunId) -> bool {
        self.0.contains_key(&run)
    }

    /// `None` if any of them is not here.
    pub fn get_all(&self, runs: impl Iterator<Item = RunId>) -> Option<Vec<Stored>> {
        runs.map(|run| self.0.get(&run).map(|result| result.clone())).collect()
    }
}
