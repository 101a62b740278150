//! The shards that an owner holds for one exchange, by name, with the counts that prove them whole.

use std::collections::{BTreeMap, HashMap};

use overhand_protocol::peer::Origin;

struct Partition<Shard> {
    /// By piece and batch, which is the order of the input.
    shards: BTreeMap<(u32, u32), Shard>,
    rows: u64,
    /// The rows that sealed pieces say they sent.
    promised: u64,
    /// A bit for each sealed piece, in words of 64.
    sealed: BTreeMap<u32, u64>,
}

impl<Shard> Default for Partition<Shard> {
    fn default() -> Self {
        Self { shards: BTreeMap::new(), rows: 0, promised: 0, sealed: BTreeMap::new() }
    }
}

/// An owner's share of one exchange.
pub struct Inbox<Shard> {
    partitions: HashMap<u32, Partition<Shard>>,
    /// For partitions that have been taken, the last epoch whose shards are late.
    taken: HashMap<u32, u32>,
}

impl<Shard> Default for Inbox<Shard> {
    fn default() -> Self {
        Self { partitions: HashMap::new(), taken: HashMap::new() }
    }
}

impl<Shard> Inbox<Shard> {
    fn open(&mut self, partition: u32, origin: Origin) -> Option<&mut Partition<Shard>> {
        let late = self.taken.get(&partition).is_some_and(|epoch| origin.epoch <= *epoch);
        (!late).then(|| self.partitions.entry(partition).or_default())
    }

    /// Keeps a shard, unless it is a repeat or is late.
    pub fn add(&mut self, origin: Origin, batch: u32, partition: u32, rows: u32, shard: Shard) {
        if let Some(partition) = self.open(partition, origin) {
            partition.shards.entry((origin.piece, batch)).or_insert_with(|| {
                partition.rows += u64::from(rows);
                shard
            });
        }
    }

    /// Notes that a piece has sent all its `rows` of a partition.
    pub fn seal(&mut self, origin: Origin, partition: u32, rows: u64) {
        let Some(partition) = self.open(partition, origin) else { return };
        let (word, bit) =
            (partition.sealed.entry(origin.piece / 64).or_default(), 1 << (origin.piece % 64));
        if *word & bit == 0 {
            *word |= bit;
            partition.promised = partition.promised.saturating_add(rows);
        }
    }

    /// Takes a partition's shards in input order, each with its piece, if all `pieces` are there in full.
    pub fn take(
        &mut self,
        partition: u32,
        pieces: u32,
        epoch: u32,
    ) -> Result<Vec<(u32, Shard)>, String> {
        self.taken.insert(partition, epoch);
        let Partition { shards, rows, promised, sealed } =
            self.partitions.remove(&partition).unwrap_or_default();
        let sealed: u32 = sealed.values().map(|word| word.count_ones()).sum();
        if (sealed, rows) != (pieces, promised) {
            return Err(format!(
                "partition {partition} is incomplete: it has {sealed} of {pieces} pieces, and {rows} of {promised} rows"
            ));
        }
        Ok(shards.into_iter().map(|((piece, _), shard)| (piece, shard)).collect())
    }
}

#[cfg(test)]
mod tests {
    use overhand_protocol::JobId;

    use super::*;

    fn from(piece: u32, epoch: u32) -> Origin {
        Origin { job: JobId(1), exchange: 0, piece, epoch }
    }

    #[test]
    fn shards_come_out_in_input_order_and_once() {
        let mut inbox = Inbox::default();
        for (piece, batch, name) in [(1, 0, "c"), (0, 1, "b"), (0, 0, "a"), (0, 1, "repeat")] {
            inbox.add(from(piece, 1), batch, 7, 10, name);
        }
        [(0, 20), (1, 10), (0, 20)]
            .into_iter()
            .for_each(|(piece, rows)| inbox.seal(from(piece, 1), 7, rows));
        assert_eq!(inbox.take(7, 2, 1), Ok(vec![(0, "a"), (0, "b"), (1, "c")]));
    }

    #[test]
    fn a_missing_shard_or_piece_is_noticed() {
        let mut inbox = Inbox::default();
        inbox.add(from(0, 1), 0, 0, 10, ());
        inbox.seal(from(0, 1), 0, 11);
        assert!(inbox.take(0, 1, 1).unwrap_err().contains("10 of 11 rows"));
        inbox.seal(from(0, 1), 1, 0);
        assert!(inbox.take(1, 2, 1).unwrap_err().contains("1 of 2 pieces"));
    }

    #[test]
    fn late_shards_are_dropped_and_those_of_a_new_epoch_are_not() {
        let mut inbox = Inbox::default();
        inbox.take(0, 0, 1).unwrap();
        inbox.add(from(0, 1), 0, 0, 5, "late");
        assert!(inbox.partitions.is_empty());
        inbox.add(from(0, 2), 0, 0, 5, "again");
        inbox.seal(from(0, 2), 0, 5);
        assert_eq!(inbox.take(0, 1, 2), Ok(vec![(0, "again")]));
    }
}
