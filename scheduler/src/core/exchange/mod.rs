//! An all-to-all edge between a job's splits and its assembles.

mod balancer;
mod hand_over;
mod informed;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use overhand_protocol::worker::{AssembleStep, Owners, OwnersSource, SplitStep};
use overhand_protocol::{
    Epoch, ExchangeId, Failure, HandOverId, JobId, PartitionId, PieceId, Role, RunId, TaskId,
    TaskSpec, WorkerId, code,
};

pub use self::balancer::Balancer;
use self::balancer::Load;
use self::informed::Informed;
use super::cluster::Cluster;
use super::worker::Worker;

struct Piece {
    /// The split that sends it.
    task: TaskId,
    /// The last epoch in which all the owners took its shards.
    delivered: Epoch,
    has_started: bool,
    /// A worker that has a copy of its shards, and can send them again without reading the input.
    keeper: Option<WorkerId>,
}

struct Partition {
    /// The assemble that takes it.
    task: TaskId,
    owner: Option<WorkerId>,
    /// The epoch from which splits have sent to the owner.
    since: Epoch,
    /// Its previous owner has yet to pass on the shards that came before the change.
    is_moving: bool,
}

/// Partitions on their way from one live worker to another.
struct PendingHandOver {
    from: WorkerId,
    to: WorkerId,
    partitions: Vec<PartitionId>,
    /// The last run that may still send to the old owner. `None` once that has had its order.
    last_run_before: Option<RunId>,
}

/// Who owns each partition of an exchange, and which pieces have been delivered to them.
///
/// It keeps a few words for each piece and each partition, never for a pair of them. Giving owners
/// to partitions that have none starts an *epoch*. Each piece remembers the epoch that it was last
/// delivered in, and each partition the one since which it has had its owner. So after a loss every
/// piece is sent again, from its keeper's copy if it has one, to the partitions that have a new owner.
///
/// Methods that change what tasks can do give those tasks.
pub struct Exchange {
    job: JobId,
    id: ExchangeId,
    pieces: Vec<Piece>,
    partitions: Vec<Partition>,
    /// How many pieces were last delivered in each epoch.
    deliveries: BTreeMap<Epoch, usize>,
    /// The latest epoch whose owners have every piece.
    complete_in: Epoch,
    /// The partitions that are needed, and have no owner.
    unowned: BTreeSet<PartitionId>,
    /// The owners as splits are told them.
    published: Arc<Owners>,
    /// The workers that have been sent `published`.
    informed: Informed,
    hand_overs: BTreeMap<HandOverId, PendingHandOver>,
    hand_overs_started: u64,
}

impl Exchange {
    /// The exchanges of a validated graph, which must have these numbers of `partitions`.
    pub fn of_graph(
        job: JobId,
        tasks: &[TaskSpec],
        partitions: &[u32],
    ) -> Result<Vec<Self>, Failure> {
        let ids = (0..partitions.len() as u32).map(ExchangeId);
        let mut exchanges = Vec::from_iter(ids.map(|id| Self::new(job, id)));
        for &TaskSpec { id: task, role, .. } in tasks {
            let is_next = match role {
                Role::Split { exchange, piece } => {
                    let Self { pieces, deliveries, .. } = &mut exchanges[exchange.index()];
                    let delivered = Epoch::NONE;
                    pieces.push(Piece { task, delivered, has_started: false, keeper: None });
                    *deliveries.entry(delivered).or_default() += 1;
                    pieces.len() == piece.index() + 1
                }
                Role::Assemble { exchange, partition } => {
                    let partitions = &mut exchanges[exchange.index()].partitions;
                    let since = Epoch::NONE;
                    partitions.push(Partition { task, owner: None, since, is_moving: false });
                    partitions.len() == partition.index() + 1
                }
                _ => true,
            };
            if !is_next {
                let why = format!("task {task} is out of order in its exchange");
                return Err(Failure::new(code::BAD_GRAPH, why));
            }
        }
        let found = exchanges.iter().map(|exchange| exchange.partitions.len() as u32);
        if !found.eq(partitions.iter().copied()) {
            let why = "an exchange does not have one task for each partition";
            return Err(Failure::new(code::BAD_GRAPH, why));
        }
        Ok(exchanges)
    }

    fn new(job: JobId, id: ExchangeId) -> Self {
        Self {
            job,
            id,
            pieces: Vec::new(),
            partitions: Vec::new(),
            deliveries: BTreeMap::new(),
            complete_in: Epoch::NONE,
            unowned: BTreeSet::new(),
            published: Arc::default(),
            informed: Informed::default(),
            hand_overs: BTreeMap::new(),
            hand_overs_started: 0,
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.published.epoch
    }

    /// Whether some owner lacks the piece's shards.
    pub fn needs(&self, piece: PieceId) -> bool {
        self.pieces[piece.index()].delivered < self.epoch()
    }

    /// The last epoch whose owners have the piece.
    pub fn delivered(&self, piece: PieceId) -> Epoch {
        self.pieces[piece.index()].delivered
    }

    pub fn keeper(&self, piece: PieceId) -> Option<WorkerId> {
        self.pieces[piece.index()].keeper
    }

    pub fn set_keeper(&mut self, piece: PieceId, keeper: Option<WorkerId>) {
        self.pieces[piece.index()].keeper = keeper;
    }

    /// The pieces that a worker has a copy of, with their splits.
    pub fn kept_by(&self, worker: WorkerId) -> impl Iterator<Item = (PieceId, TaskId)> {
        let pieces = (0..).map(PieceId).zip(&self.pieces);
        pieces
            .filter(move |(_, piece)| piece.keeper == Some(worker))
            .map(|(id, piece)| (id, piece.task))
    }

    pub fn owner(&self, partition: PartitionId) -> Option<WorkerId> {
        self.partitions[partition.index()].owner
    }

    pub fn has_owner(&self, worker: WorkerId) -> bool {
        self.partitions.iter().any(|partition| partition.owner == Some(worker))
    }

    /// Whether the partition's owner has all its shards.
    pub fn is_complete(&self, partition: PartitionId) -> bool {
        let partition = &self.partitions[partition.index()];
        partition.owner.is_some() && !partition.is_moving && partition.since <= self.complete_in
    }

    /// Whether at least half of the pieces have yet to start.
    pub fn is_early(&self) -> bool {
        2 * self.pieces.iter().filter(|piece| piece.has_started).count() <= self.pieces.len()
    }

    /// One of its assembles, which are all of one kind.
    pub fn first_assemble(&self) -> Option<TaskId> {
        self.partitions.first().map(|partition| partition.task)
    }

    /// A balancer among these workers, which knows what they own already. `None` if there are none.
    pub fn balancer<'a>(&self, workers: impl Iterator<Item = &'a Worker>) -> Option<Balancer> {
        let mut owned = BTreeMap::<WorkerId, u64>::new();
        for owner in self.partitions.iter().filter_map(|partition| partition.owner) {
            *owned.entry(owner).or_default() += 1;
        }
        Balancer::new(workers.map(|worker| {
            let partitions = owned.get(&worker.id()).copied().unwrap_or(0);
            Load::new(worker.id(), partitions, worker.threads() as u64)
        }))
    }

    /// Notes that the partition's assemble is needed, so that the partition gets an owner.
    pub fn request(&mut self, partition: PartitionId) {
        if self.owner(partition).is_none() {
            self.unowned.insert(partition);
        }
    }

    pub fn lacks_owners(&self) -> bool {
        !self.unowned.is_empty()
    }

    /// Gives owners to the partitions that were requested, in a new epoch.
    pub fn assign_owners(&mut self, mut balancer: Balancer, cluster: &Cluster) -> Vec<TaskId> {
        let epoch = self.epoch().next();
        for id in std::mem::take(&mut self.unowned) {
            let owner = balancer.next_owner();
            let partition = &mut self.partitions[id.index()];
            partition.owner = Some(owner);
            partition.since = epoch;
            let worker = cluster.name(owner);
            tracing::debug!(job = %self.job, worker, partition = %id, %epoch, "a partition has an owner");
        }
        self.publish(epoch, cluster);
        let mut affected = self.complete_if_delivered();
        affected.extend(self.pieces.iter().rev().map(|piece| piece.task));
        affected
    }

    /// Makes the present owners those that splits are told.
    fn publish(&mut self, epoch: Epoch, cluster: &Cluster) {
        let owners = || self.partitions.iter().map(|partition| partition.owner);
        let ids = BTreeSet::from_iter(owners().flatten());
        let peers = Vec::from_iter(ids.into_iter().filter_map(|id| cluster.peer(id)));
        let index_of = |owner: Option<WorkerId>| {
            let found = owner.and_then(|id| peers.binary_search_by_key(&id, |peer| peer.id).ok());
            found.unwrap_or(peers.len()) as u32
        };
        let owner = owners().map(index_of).collect();
        let since = self.partitions.iter().map(|partition| partition.since).collect();
        let version = self.published.version + 1;
        self.published = Arc::new(Owners { version, epoch, peers, owner, since });
        self.informed = Informed::default();
    }

    /// Where a worker gets the present owners, unless it has been told. The caller tells it.
    pub fn owners_to_send(&mut self, worker: WorkerId, cluster: &Cluster) -> Option<OwnersSource> {
        self.informed.add(worker, &self.published, cluster)
    }

    pub fn owners(&self) -> Arc<Owners> {
        self.published.clone()
    }

    pub fn start_split(&mut self, id: PieceId, keep: bool) -> SplitStep {
        let piece = &mut self.pieces[id.index()];
        let is_repeat = std::mem::replace(&mut piece.has_started, true);
        SplitStep { exchange: self.id, piece: id, delivered: piece.delivered, is_repeat, keep }
    }

    /// A split was given back, so the next is no more of a repeat than that one was.
    pub fn on_split_revoked(&mut self, step: SplitStep) {
        self.pieces[step.piece.index()].has_started = step.is_repeat;
    }

    pub fn start_assemble(&self, partition: PartitionId) -> AssembleStep {
        let pieces = self.pieces.len() as u32;
        AssembleStep { exchange: self.id, partition, pieces, epoch: self.epoch() }
    }

    /// The owners of `epoch` have all taken a piece's shards.
    pub fn on_delivered(&mut self, piece: PieceId, epoch: Epoch) -> Vec<TaskId> {
        let before = std::mem::replace(&mut self.pieces[piece.index()].delivered, epoch);
        *self.deliveries.entry(epoch).or_default() += 1;
        self.deliveries.entry(before).and_modify(|pieces| *pieces -= 1);
        self.deliveries.retain(|_, pieces| *pieces > 0);
        self.complete_if_delivered()
    }

    /// A partition is complete once every piece has been delivered since it got its owner. So it need
    /// not wait for the pieces that later losses have made due again, which may never end.
    fn complete_if_delivered(&mut self) -> Vec<TaskId> {
        let oldest = self.deliveries.keys().next().copied().unwrap_or(self.epoch());
        if oldest == self.complete_in {
            return Vec::new();
        }
        self.complete_in = oldest;
        let owned = self.partitions.iter().filter(|partition| partition.owner.is_some());
        owned.rev().map(|partition| partition.task).collect()
    }

    /// An assemble uses its shards up, so another attempt would need them sent again.
    pub fn on_assemble_ended(&mut self, partition: PartitionId) {
        self.partitions[partition.index()].owner = None;
    }

    /// Takes their owner from those of the `others` that have had it for as long as `partition` has.
    pub fn disown_no_newer_than(
        &mut self,
        partition: PartitionId,
        others: Vec<PartitionId>,
    ) -> Vec<TaskId> {
        let since = self.partitions[partition.index()].since;
        let mut affected = Vec::new();
        for id in others {
            let other = &mut self.partitions[id.index()];
            if other.since <= since {
                other.owner = None;
                affected.push(other.task);
                tracing::debug!(job = %self.job, partition = %id, "a partition has lost its owner");
            }
        }
        affected
    }

    /// Takes a worker's partitions away, with those that were moving to it or from it.
    pub fn on_member_left(&mut self, worker: WorkerId, name: &str) -> Vec<TaskId> {
        let mut affected = self.fail_hand_overs_of(worker);
        for piece in self.pieces.iter_mut().filter(|piece| piece.keeper == Some(worker)) {
            piece.keeper = None;
        }
        for (id, partition) in self.partitions.iter_mut().enumerate() {
            if partition.owner == Some(worker) {
                partition.owner = None;
                affected.push(partition.task);
                tracing::debug!(job = %self.job, worker = name, partition = id, "a partition has lost its owner");
            }
        }
        affected
    }

    /// Panics if the state contradicts itself.
    pub fn check(&self) {
        for (epoch, count) in &self.deliveries {
            assert_eq!(
                *count,
                self.pieces.iter().filter(|piece| piece.delivered == *epoch).count()
            );
        }
        assert!(self.pieces.iter().all(|piece| piece.delivered >= self.complete_in));
    }
}
