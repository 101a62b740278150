//! The tasks of one kind that could run now.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use overhand_protocol::{TaskId, WorkerId};

/// Where a queued task should run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Anywhere,
    /// Most of its input is there, but another worker may steal it.
    Near(WorkerId),
    Only(WorkerId),
}

impl Place {
    pub fn worker(self) -> Option<WorkerId> {
        match self {
            Self::Anywhere => None,
            Self::Near(worker) | Self::Only(worker) => Some(worker),
        }
    }
}

/// Ordered by urgency.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub priority: u64,
    pub ticket: u64,
    pub task: TaskId,
    pub since: Duration,
    /// What running it elsewhere would have to move.
    pub input_bytes: u64,
}

type Heap = BinaryHeap<Reverse<Entry>>;

/// Entries of tasks that have moved on are dropped when they come to the top.
#[derive(Default)]
pub struct Queue {
    anywhere: Heap,
    near: BTreeMap<WorkerId, Heap>,
    only: BTreeMap<WorkerId, Heap>,
}

impl Queue {
    pub fn push(&mut self, place: Place, entry: Entry) {
        let heap = match place {
            Place::Anywhere => &mut self.anywhere,
            Place::Near(worker) => self.near.entry(worker).or_default(),
            Place::Only(worker) => self.only.entry(worker).or_default(),
        };
        heap.push(Reverse(entry));
    }

    /// The most urgent entry of a place that is `current`, and how many entries the place has.
    pub fn peek(
        &mut self,
        place: Place,
        current: impl Fn(&Entry) -> bool,
    ) -> Option<(Entry, usize)> {
        let heap = match place {
            Place::Anywhere => &mut self.anywhere,
            Place::Near(worker) => self.near.get_mut(&worker)?,
            Place::Only(worker) => self.only.get_mut(&worker)?,
        };
        while let Some(&Reverse(entry)) = heap.peek() {
            if current(&entry) {
                return Some((entry, heap.len()));
            }
            heap.pop();
        }
        match place {
            Place::Anywhere => {}
            Place::Near(worker) => drop(self.near.remove(&worker)),
            Place::Only(worker) => drop(self.only.remove(&worker)),
        }
        None
    }

    /// The workers that have tasks which another could steal.
    pub fn victims(&self) -> Vec<WorkerId> {
        self.near.keys().copied().collect()
    }

    pub fn forget(&mut self, worker: WorkerId) {
        self.near.remove(&worker);
        self.only.remove(&worker);
    }

    pub fn contains(&self, place: Place, ticket: u64) -> bool {
        let heap = match place {
            Place::Anywhere => Some(&self.anywhere),
            Place::Near(worker) => self.near.get(&worker),
            Place::Only(worker) => self.only.get(&worker),
        };
        heap.is_some_and(|heap| heap.iter().any(|entry| entry.0.ticket == ticket))
    }
}
