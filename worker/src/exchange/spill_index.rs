//! Keeps the list of an exchange's spilled shards on disk too, so that it does not grow with the job.

use std::collections::HashMap;

use overhand_comm::{decode, encode};
use overhand_protocol::{Failure, PartitionId, PieceId};

use super::loan::HeldShard;
use crate::core::NamedShard;
use crate::store::{JobStore, SpillAddress, SpillFiles};

/// Some of one partition's shards, each with its piece, batch and rows, after the address of the
/// partition's page before. Tuples are encoded without names.
type Page = (Option<SpillAddress>, Vec<(PieceId, u32, u32, SpillAddress)>);

/// For each partition, a chain of pages on disk, of which memory has only the last one's address.
/// All of its methods wait for the disk.
#[derive(Default)]
pub struct SpillIndex {
    last_pages: HashMap<PartitionId, SpillAddress>,
    files: SpillFiles,
}

impl SpillIndex {
    /// Lists shards that are on disk. If it fails, the list is as it was.
    pub fn append(
        &mut self,
        partition: PartitionId,
        shards: &[NamedShard<HeldShard>],
        store: &JobStore,
    ) -> Result<(), Failure> {
        let listed = shards.iter().filter_map(|named| {
            let address = self.files.address_of(named.shard.spilled()?);
            Some((named.piece, named.batch, named.rows, address))
        });
        let page: Page = (self.last_pages.get(&partition).copied(), listed.collect());
        let written = store.spill(&encode(&page)?)?;
        self.last_pages.insert(partition, self.files.address_of(&written));
        Ok(())
    }

    /// Takes all of a partition's shards off the list, in no order.
    pub fn take(&mut self, partition: PartitionId) -> Result<Vec<NamedShard<HeldShard>>, Failure> {
        let mut shards = Vec::new();
        let mut next = self.last_pages.remove(&partition);
        while let Some(address) = next {
            let (earlier, listed): Page = decode(&self.files.at(address).read()?)?;
            for (piece, batch, rows, address) in listed {
                shards.push(NamedShard {
                    piece,
                    batch,
                    rows,
                    shard: self.files.at(address).into(),
                });
            }
            next = earlier;
        }
        Ok(shards)
    }
}
