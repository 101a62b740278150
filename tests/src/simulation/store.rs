//! A simulated worker's memory and disk, around its real credits and inboxes.

use std::collections::{BTreeSet, HashMap};

use overhand_protocol::peer::Origin;
use overhand_protocol::{JobId, PartitionId, RunId, WorkerId};
use overhand_worker::core::{CreditPool, Inbox, NamedShard, Window};

/// An owner lists this many spilled shards in its inbox, and then moves them to its index.
const LISTED_SHARDS: usize = 3;

/// How much a worker can hold.
#[derive(Clone, Copy)]
pub struct Room {
    /// Shards on their way in.
    pub incoming_bytes: u64,
    /// Shards in memory.
    pub kept_bytes: u64,
    /// Shards on disk. A worker that has no room left withdraws from the job.
    pub spill_bytes: u64,
}

impl Room {
    /// A few of the simulation's shards fill the pool and the memory, and the disk has no limit.
    pub const SMALL: Self = Self { incoming_bytes: 400, kept_bytes: 300, spill_bytes: u64::MAX };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    pub value: u64,
    is_spilled: bool,
}

/// The size of the shard that has this value.
pub fn shard_bytes(value: u64) -> u64 {
    1 + value % 100
}

/// What a worker holds of one job.
#[derive(Default)]
pub struct Holdings {
    inbox: Inbox<Shard>,
    index: HashMap<PartitionId, Vec<NamedShard<Shard>>>,
    listed_shards: usize,
    kept_bytes: u64,
    spilled_bytes: u64,
    pub has_withdrawn: bool,
}

impl Holdings {
    /// The inbox, with all of a partition's shards back in it.
    pub fn with_all_of(&mut self, partition: PartitionId) -> &mut Inbox<Shard> {
        for shard in self.index.remove(&partition).unwrap_or_default() {
            self.inbox.put_back(partition, shard);
        }
        &mut self.inbox
    }

    pub fn seal(&mut self, origin: Origin, partition: PartitionId, rows: u64) {
        self.inbox.seal(origin, partition, rows);
    }
}

/// Where a shard has gone.
#[derive(PartialEq, Eq)]
pub enum Placed {
    Memory,
    Disk,
    /// There was no room, and the worker has withdrawn just now.
    Withdrawal,
    Nowhere,
}

/// A split's run, which names its credit at each owner.
pub type Sender = (WorkerId, RunId);

#[derive(Default)]
struct Credit {
    first: u64,
    window: u64,
}

pub struct Store {
    room: Room,
    pool: CreditPool<Sender>,
    waiting: BTreeSet<Sender>,
    credits: HashMap<Sender, Credit>,
    pub jobs: HashMap<JobId, Holdings>,
}

impl Store {
    pub fn new(room: Room) -> Self {
        Self {
            room,
            pool: CreditPool::new(room.incoming_bytes),
            waiting: BTreeSet::new(),
            credits: HashMap::new(),
            jobs: HashMap::new(),
        }
    }

    pub fn has_credit_out(&self) -> bool {
        !self.pool.is_idle()
    }

    pub fn request(&mut self, sender: Sender, bytes: u64) {
        self.take_back(sender);
        self.waiting.insert(sender);
        self.pool.request(bytes, sender);
        self.grant();
    }

    /// The window that has come with the sender's credit, once that is granted.
    pub fn granted(&self, sender: Sender) -> Option<Window> {
        self.credits.get(&sender).map(|credit| Window { bytes: credit.window })
    }

    /// A frame has been stored. It panics if that had no credit.
    pub fn spend(&mut self, sender: Sender, bytes: u64) {
        let credit = self.credits.get_mut(&sender).expect("a frame came with no credit");
        if credit.first > 0 {
            assert_eq!(std::mem::take(&mut credit.first), bytes);
            self.pool.release(bytes);
        } else {
            credit.window = credit.window.checked_sub(bytes).expect("a frame is past its window");
            self.pool.release_window(bytes);
        }
        if credit.window == 0 {
            self.credits.remove(&sender);
        }
        self.grant();
    }

    pub fn take_back(&mut self, sender: Sender) {
        self.waiting.remove(&sender);
        if let Some(Credit { first, window }) = self.credits.remove(&sender) {
            self.pool.release(first);
            self.pool.release_window(window);
            self.grant();
        }
    }

    /// The comm with a worker has ended.
    pub fn take_back_all_of(&mut self, worker: WorkerId) {
        let senders = self.waiting.iter().chain(self.credits.keys()).copied();
        for sender in BTreeSet::from_iter(senders.filter(|(from, _)| *from == worker)) {
            self.take_back(sender);
        }
    }

    fn grant(&mut self) {
        while let Some((bytes, sender)) = self.pool.grant() {
            if self.waiting.remove(&sender) {
                self.credits
                    .insert(sender, Credit { first: bytes, window: self.pool.grant_window(bytes) });
            } else {
                self.pool.release(bytes);
            }
        }
    }

    /// Takes room for so many bytes of a job, until that ends.
    pub fn place(&mut self, job: JobId, bytes: u64) -> Placed {
        let kept: u64 = self.jobs.values().map(|job| job.kept_bytes).sum();
        let spilled: u64 = self.jobs.values().map(|job| job.spilled_bytes).sum();
        let Some(job) = self.jobs.get_mut(&job).filter(|job| !job.has_withdrawn) else {
            return Placed::Nowhere;
        };
        if kept + bytes <= self.room.kept_bytes {
            job.kept_bytes += bytes;
            Placed::Memory
        } else if spilled + bytes <= self.room.spill_bytes {
            job.spilled_bytes += bytes;
            Placed::Disk
        } else {
            job.has_withdrawn = true;
            Placed::Withdrawal
        }
    }

    /// Keeps a shard of one row.
    pub fn keep(
        &mut self,
        origin: Origin,
        batch: u32,
        partition: PartitionId,
        value: u64,
    ) -> Placed {
        let placed = self.place(origin.job, shard_bytes(value));
        if let (Placed::Memory | Placed::Disk, Some(job)) =
            (&placed, self.jobs.get_mut(&origin.job))
        {
            let is_spilled = placed == Placed::Disk;
            job.inbox.add(origin, batch, partition, 1, Shard { value, is_spilled });
            job.listed_shards += usize::from(is_spilled);
            if job.listed_shards > LISTED_SHARDS {
                job.listed_shards = 0;
                for (partition, shards) in job.inbox.set_aside(|shard| shard.is_spilled) {
                    job.index.entry(partition).or_default().extend(shards);
                }
            }
        }
        placed
    }
}
