//! A job's tasks that could run now.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use overhand_protocol::{TaskId, WorkerId};

use crate::core::kinds::KindId;

/// Where a queued task should run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

/// A queued task. Entries are ordered from the most urgent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub priority: u64,
    /// Counts up with each entry, so that tasks of one priority keep their order.
    pub ticket: u64,
    pub task: TaskId,
    pub queued_at: Duration,
    /// What running it elsewhere would have to move.
    pub input_bytes: u64,
}

type Heap = BinaryHeap<Reverse<Entry>>;

/// The queues of one kind of task.
#[derive(Default)]
struct Heaps {
    anywhere: Heap,
    near: BTreeMap<WorkerId, Heap>,
    only: BTreeMap<WorkerId, Heap>,
}

/// One queue for each kind of task and each place.
///
/// A task that leaves the queued state is not looked for. Its entry stays, with a ticket that the task
/// no longer has, and is dropped when it comes to the top.
#[derive(Default)]
pub struct Queues {
    by_kind: Vec<Heaps>,
    tickets_issued: u64,
}

impl Queues {
    pub fn next_ticket(&mut self) -> u64 {
        self.tickets_issued += 1;
        self.tickets_issued
    }

    pub fn push(&mut self, kind: KindId, place: Place, entry: Entry) {
        if self.by_kind.len() <= kind.index() {
            self.by_kind.resize_with(kind.index() + 1, Heaps::default);
        }
        let heaps = &mut self.by_kind[kind.index()];
        let heap = match place {
            Place::Anywhere => &mut heaps.anywhere,
            Place::Near(worker) => heaps.near.entry(worker).or_default(),
            Place::Only(worker) => heaps.only.entry(worker).or_default(),
        };
        heap.push(Reverse(entry));
    }

    /// The most urgent entry of a queue that `is_current`, and about how many the queue has.
    pub fn peek(
        &mut self,
        kind: KindId,
        place: Place,
        is_current: impl Fn(&Entry) -> bool,
    ) -> Option<(Entry, usize)> {
        let heaps = self.by_kind.get_mut(kind.index())?;
        let heap = match place {
            Place::Anywhere => &mut heaps.anywhere,
            Place::Near(worker) => heaps.near.get_mut(&worker)?,
            Place::Only(worker) => heaps.only.get_mut(&worker)?,
        };
        while let Some(&Reverse(entry)) = heap.peek() {
            if is_current(&entry) {
                return Some((entry, heap.len()));
            }
            heap.pop();
        }
        match place {
            Place::Anywhere => {}
            Place::Near(worker) => drop(heaps.near.remove(&worker)),
            Place::Only(worker) => drop(heaps.only.remove(&worker)),
        }
        None
    }

    /// The workers near which tasks of a kind are queued, which another could steal.
    pub fn victims(&self, kind: KindId) -> Vec<WorkerId> {
        let heaps = self.by_kind.get(kind.index());
        heaps.into_iter().flat_map(|heaps| heaps.near.keys().copied()).collect()
    }

    /// Drops the entries that are meant for a worker. The caller queues their tasks again.
    pub fn on_member_left(&mut self, worker: WorkerId) {
        for heaps in &mut self.by_kind {
            heaps.near.remove(&worker);
            heaps.only.remove(&worker);
        }
    }

    pub fn contains(&self, kind: KindId, place: Place, ticket: u64) -> bool {
        let heap = self.by_kind.get(kind.index()).and_then(|heaps| match place {
            Place::Anywhere => Some(&heaps.anywhere),
            Place::Near(worker) => heaps.near.get(&worker),
            Place::Only(worker) => heaps.only.get(&worker),
        });
        heap.is_some_and(|heap| heap.iter().any(|Reverse(entry)| entry.ticket == ticket))
    }
}

#[cfg(test)]
mod tests {
    use overhand_protocol::Kind;

    use super::*;
    use crate::core::kinds::Kinds;

    #[test]
    fn the_most_urgent_current_entry_comes_first_and_an_empty_queue_has_no_victim() {
        let kind = Kinds::default().add(Kind::new("f"));
        let near = Place::Near(WorkerId(1));
        let mut queues = Queues::default();
        for (task, priority) in (0..).map(TaskId).zip([3, 2, 1, 2]) {
            let ticket = queues.next_ticket();
            let entry = Entry { priority, ticket, task, queued_at: Duration::ZERO, input_bytes: 0 };
            queues.push(kind, near, entry);
        }
        assert_eq!(queues.peek(kind, Place::Anywhere, |_| true), None);
        let (first, left) = queues.peek(kind, near, |entry| entry.task != TaskId(2)).unwrap();
        assert_eq!((first.task, left, queues.victims(kind)), (TaskId(1), 3, vec![WorkerId(1)]));
        assert_eq!(queues.peek(kind, near, |_| false), None);
        assert_eq!(queues.victims(kind), []);
    }
}
