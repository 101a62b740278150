//! The shards that an owner holds for one exchange, by name, with the counts that prove them whole.

use std::collections::{BTreeMap, HashMap};

use overhand_protocol::peer::Origin;
use overhand_protocol::{Epoch, PartitionId, PieceId};

/// A shard with its name within its partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedShard<Shard> {
    /// The piece that it is from.
    pub piece: PieceId,
    /// Its batch within the piece.
    pub batch: u32,
    /// Its rows.
    pub rows: u32,
    /// The shard.
    pub shard: Shard,
}

/// What an owner passes on of a partition.
#[derive(Debug, PartialEq, Eq)]
pub struct SealedShards<Shard> {
    /// The pieces that have sent all their rows, in order.
    pub pieces: Vec<PieceId>,
    /// Their shards, in order.
    pub shards: Vec<NamedShard<Shard>>,
}

struct Arrival<Shard> {
    rows: u32,
    epoch: Epoch,
    shard: Shard,
}

struct Partition<Shard> {
    /// By piece and batch, which is the order of the input.
    shards: BTreeMap<(PieceId, u32), Arrival<Shard>>,
    /// The rows that sealed pieces say they sent.
    promised: u64,
    /// A bit for each sealed piece, in words of 64.
    sealed: BTreeMap<u32, u64>,
    /// The latest that anything has come under.
    epoch: Epoch,
}

impl<Shard> Default for Partition<Shard> {
    fn default() -> Self {
        Self { shards: BTreeMap::new(), promised: 0, sealed: BTreeMap::new(), epoch: Epoch::NONE }
    }
}

impl<Shard> Partition<Shard> {
    /// A repeat has the same rows. One of a later epoch is the one to keep, since a loss may be why it
    /// was sent.
    fn insert(
        &mut self,
        NamedShard { piece, batch, rows, shard }: NamedShard<Shard>,
        epoch: Epoch,
    ) {
        if self.shards.get(&(piece, batch)).is_none_or(|held| held.epoch < epoch) {
            self.shards.insert((piece, batch), Arrival { rows, epoch, shard });
        }
    }

    /// The sealed pieces' shards, if they have the promised rows.
    fn checked(self) -> Result<SealedShards<Shard>, String> {
        let pieces_in = |(word, bits): (u32, u64)| {
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| PieceId(word * 64 + bit))
        };
        let pieces = Vec::from_iter(self.sealed.into_iter().flat_map(pieces_in));
        let shards = self.shards.into_iter().map(named);
        let shards =
            Vec::from_iter(shards.filter(|shard| pieces.binary_search(&shard.piece).is_ok()));
        let rows: u64 = shards.iter().map(|shard| u64::from(shard.rows)).sum();
        if rows != self.promised {
            return Err(format!("{rows} of {} rows", self.promised));
        }
        Ok(SealedShards { pieces, shards })
    }
}

fn named<Shard>(entry: ((PieceId, u32), Arrival<Shard>)) -> NamedShard<Shard> {
    let ((piece, batch), Arrival { rows, shard, .. }) = entry;
    NamedShard { piece, batch, rows, shard }
}

/// An owner's share of one exchange.
///
/// A shard is named by its piece and batch, so only one of its repeats is kept. A piece *seals* each partition with
/// the number of rows that it has sent, and a partition is given out only if those add up.
pub struct Inbox<Shard> {
    partitions: HashMap<PartitionId, Partition<Shard>>,
    /// For partitions that have been taken, the last epoch whose shards are late.
    taken: HashMap<PartitionId, Epoch>,
}

impl<Shard> Default for Inbox<Shard> {
    fn default() -> Self {
        Self { partitions: HashMap::new(), taken: HashMap::new() }
    }
}

impl<Shard> Inbox<Shard> {
    fn open(&mut self, partition: PartitionId, origin: Origin) -> Option<&mut Partition<Shard>> {
        if self.taken.get(&partition).is_some_and(|epoch| origin.epoch <= *epoch) {
            return None;
        }
        let partition = self.partitions.entry(partition).or_default();
        partition.epoch = partition.epoch.max(origin.epoch);
        Some(partition)
    }

    /// Keeps a shard, unless it is a repeat or is late.
    pub fn add(
        &mut self,
        origin: Origin,
        batch: u32,
        partition: PartitionId,
        rows: u32,
        shard: Shard,
    ) {
        if let Some(partition) = self.open(partition, origin) {
            partition.insert(NamedShard { piece: origin.piece, batch, rows, shard }, origin.epoch);
        }
    }

    /// Notes that a piece has sent all its `rows` of a partition.
    pub fn seal(&mut self, origin: Origin, partition: PartitionId, rows: u64) {
        let Some(partition) = self.open(partition, origin) else { return };
        let word = partition.sealed.entry(origin.piece.0 / 64).or_default();
        let bit = 1 << (origin.piece.0 % 64);
        if *word & bit == 0 {
            *word |= bit;
            partition.promised = partition.promised.saturating_add(rows);
        }
    }

    /// Takes a partition's shards in input order, if all `pieces` are there in full.
    pub fn take(
        &mut self,
        partition: PartitionId,
        pieces: u32,
        epoch: Epoch,
    ) -> Result<Vec<NamedShard<Shard>>, String> {
        self.taken.insert(partition, epoch);
        let has = match self.partitions.remove(&partition).unwrap_or_default().checked() {
            Ok(sealed) if sealed.pieces.len() == pieces as usize => return Ok(sealed.shards),
            Ok(sealed) => format!("{} of {pieces} pieces", sealed.pieces.len()),
            Err(rows) => rows,
        };
        Err(format!("partition {partition} is incomplete: it has {has}"))
    }

    /// Gives up a partition for its next owner. If anything has come under a later epoch, the
    /// partition has been lost and given to this worker anew, and it stays.
    pub fn give_up(&mut self, partition: PartitionId, epoch: Epoch) -> Option<SealedShards<Shard>> {
        if self.partitions.get(&partition).is_some_and(|held| held.epoch > epoch) {
            return None;
        }
        self.partitions.remove(&partition).unwrap_or_default().checked().ok()
    }

    /// How many partitions have received anything.
    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    /// Takes out each partition's shards that pass `test`, for the caller to keep until it
    /// [puts them back](Self::put_back).
    pub fn set_aside(
        &mut self,
        test: impl Fn(&Shard) -> bool,
    ) -> Vec<(PartitionId, Vec<NamedShard<Shard>>)> {
        let aside = self.partitions.iter_mut().map(|(number, partition)| {
            let (out, kept): (BTreeMap<_, _>, _) = std::mem::take(&mut partition.shards)
                .into_iter()
                .partition(|(_, held)| test(&held.shard));
            partition.shards = kept;
            (*number, Vec::from_iter(out.into_iter().map(named)))
        });
        aside.filter(|(_, shards)| !shards.is_empty()).collect()
    }

    /// Undoes [`set_aside`](Self::set_aside). Repeats that came meanwhile are dropped.
    pub fn put_back(&mut self, partition: PartitionId, shard: NamedShard<Shard>) {
        self.partitions.entry(partition).or_default().insert(shard, Epoch::NONE);
    }
}

#[cfg(test)]
mod tests {
    use overhand_protocol::{ExchangeId, JobId};

    use super::*;

    const FIRST: PartitionId = PartitionId(0);
    const SECOND: PartitionId = PartitionId(1);

    fn from(piece: u32, epoch: u32) -> Origin {
        Origin {
            job: JobId(1),
            exchange: ExchangeId(0),
            piece: PieceId(piece),
            epoch: Epoch(epoch),
        }
    }

    fn names(shards: Vec<NamedShard<&str>>) -> Vec<(u32, &str)> {
        shards.into_iter().map(|named| (named.piece.0, named.shard)).collect()
    }

    #[test]
    fn shards_come_out_in_input_order_and_once() {
        let mut inbox = Inbox::default();
        for (piece, batch, name) in [(1, 0, "c"), (0, 1, "b"), (0, 0, "a"), (0, 1, "repeat")] {
            inbox.add(from(piece, 1), batch, FIRST, 10, name);
        }
        for (piece, rows) in [(0, 20), (1, 10), (0, 20)] {
            inbox.seal(from(piece, 1), FIRST, rows);
        }
        assert_eq!(names(inbox.take(FIRST, 2, Epoch(1)).unwrap()), [(0, "a"), (0, "b"), (1, "c")]);
    }

    #[test]
    fn a_shard_that_is_sent_again_after_a_loss_replaces_the_first() {
        let mut inbox = Inbox::default();
        for (epoch, name) in [(1, "lost"), (2, "again"), (1, "late")] {
            inbox.add(from(0, epoch), 0, FIRST, 10, name);
            inbox.seal(from(0, epoch), FIRST, 10);
        }
        assert_eq!(names(inbox.take(FIRST, 1, Epoch(2)).unwrap()), [(0, "again")]);
    }

    #[test]
    fn a_missing_shard_or_piece_is_noticed() {
        let mut inbox = Inbox::default();
        inbox.add(from(0, 1), 0, FIRST, 10, ());
        inbox.seal(from(0, 1), FIRST, 11);
        assert!(inbox.take(FIRST, 1, Epoch(1)).unwrap_err().contains("10 of 11 rows"));
        inbox.seal(from(0, 1), SECOND, 0);
        assert!(inbox.take(SECOND, 2, Epoch(1)).unwrap_err().contains("1 of 2 pieces"));
    }

    #[test]
    fn late_shards_are_dropped_and_those_of_a_new_epoch_are_not() {
        let mut inbox = Inbox::default();
        inbox.take(FIRST, 0, Epoch(1)).unwrap();
        inbox.add(from(0, 1), 0, FIRST, 5, "late");
        assert!(inbox.partitions.is_empty());
        inbox.add(from(0, 2), 0, FIRST, 5, "again");
        inbox.seal(from(0, 2), FIRST, 5);
        assert_eq!(names(inbox.take(FIRST, 1, Epoch(2)).unwrap()), [(0, "again")]);
    }

    #[test]
    fn only_sealed_pieces_are_handed_over_and_never_on_a_stale_order() {
        let mut inbox = Inbox::default();
        inbox.add(from(70, 2), 0, FIRST, 5, "sealed");
        inbox.add(from(1, 2), 0, FIRST, 5, "unfinished");
        inbox.seal(from(70, 2), FIRST, 5);
        inbox.seal(from(3, 2), FIRST, 0);
        assert_eq!(inbox.give_up(FIRST, Epoch(1)), None);
        let sealed = inbox.give_up(FIRST, Epoch(2)).unwrap();
        assert_eq!(sealed.pieces, [PieceId(3), PieceId(70)]);
        assert_eq!(names(sealed.shards), [(70, "sealed")]);
    }
}
