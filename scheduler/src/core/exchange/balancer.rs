//! Chooses owners, so that each worker has a share of the partitions in proportion to its threads.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use overhand_protocol::WorkerId;

/// What one worker owns of an exchange. The order is that in which workers get more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Load {
    /// Its partitions for each thread were it to get one more, in fixed point.
    rank: u64,
    /// Among equals the youngest comes first. Where machines are taken back after a time, a job's last
    /// partition would otherwise always go to the next that is lost.
    worker: Reverse<WorkerId>,
    partitions: u64,
    threads: u64,
}

impl Load {
    pub fn new(worker: WorkerId, partitions: u64, threads: u64) -> Self {
        Self {
            rank: ((partitions + 1) << 20) / threads,
            worker: Reverse(worker),
            partitions,
            threads,
        }
    }
}

/// The workers that can own an exchange's partitions. There is at least one.
pub struct Balancer(BinaryHeap<Reverse<Load>>);

impl Balancer {
    pub fn new(loads: impl Iterator<Item = Load>) -> Option<Self> {
        let loads = BinaryHeap::from_iter(loads.map(Reverse));
        (!loads.is_empty()).then_some(Self(loads))
    }

    /// The owner of one more partition.
    pub fn next_owner(&mut self) -> WorkerId {
        let mut least = self.0.peek_mut().expect("a balancer has a worker");
        let Reverse(Load { worker: Reverse(worker), partitions, threads, .. }) = *least;
        *least = Reverse(Load::new(worker, partitions + 1, threads));
        worker
    }

    /// How many partitions each worker has beyond its share.
    pub fn surplus(&self) -> BTreeMap<WorkerId, u64> {
        let loads = || self.0.iter().map(|Reverse(load)| load);
        let partitions: u64 = loads().map(|load| load.partitions).sum();
        let threads: u64 = loads().map(|load| load.threads).sum();
        let share = |load: &Load| (partitions * load.threads).div_ceil(threads);
        loads().map(|load| (load.worker.0, load.partitions.saturating_sub(share(load)))).collect()
    }
}
