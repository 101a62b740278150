//! Decides which partition each row goes to.

mod random;
mod range;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};

pub use self::random::{RandomPartitioner, random_rank};
pub use self::range::{RangePartitioner, put_rank, ranks};
use crate::error::malformed;
use crate::keys::Keys;
use crate::output::Recut;
use crate::shard::{Allocate, scatter_with};
use crate::{Parcel, Result, hash};

/// So many rows are hashed at a time, which then stay in cache for every key and for the division.
const HASHED_ROWS: usize = 4096;

/// How a stage brings together the rows that its operator needs in one place.
#[derive(Clone, Serialize, Deserialize)]
pub enum Partitioner {
    /// By the hash of the keys, so that equal keys meet.
    Hash,
    /// By ranges of the keys, whose bounds come from a sample, so that the partitions are in order.
    Range(RangePartitioner),
    /// There is no exchange. One side goes whole to every worker, and the other stays where it is read.
    Broadcast { small_side: usize },
    /// By the hash, with no exchange: each side's files are already bucketed by it.
    Bucketed,
    /// By the hash of a lake's folder and bucket, which are the keys.
    Folders,
    /// By a hash of all columns, so that equal rows meet.
    WholeRow,
    /// By ranges of the rows' random ranks, which are the key.
    Random(RandomPartitioner),
    /// There is no exchange. Each partition is a stretch of the input.
    InOrder(Vec<Stretch>),
}

/// Consecutive pieces of an input.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stretch {
    pub pieces: Range<usize>,
    /// Set if they are the job's own files.
    pub recut: Option<Recut>,
}

impl Partitioner {
    /// Says where a batch's rows go, given their `key_values` and the `position` of the first in its
    /// side's input. `bounds` are a range partitioner's, and the `seed` is a random one's.
    pub fn route(
        &self,
        keys: &Keys,
        key_values: Vec<ArrayRef>,
        position: u64,
        bounds: &[u8],
        seed: Option<u64>,
        partitions: u32,
    ) -> Result<Route> {
        Ok(match self {
            Self::Hash | Self::Broadcast { .. } | Self::Bucketed | Self::Folders => {
                Route::Keys(key_values)
            }
            Self::InOrder(_) => return Err(malformed()),
            Self::WholeRow => {
                let rows = keys.encode(&key_values)?;
                let mut hashes = Vec::from_iter(rows.iter().map(|row| hash::murmur3(row.data())));
                hash::bucket(&mut hashes, partitions);
                Route::Partitions(hashes)
            }
            Self::Random(random) => {
                let ranks =
                    key_values.first().and_then(|ranks| ranks.as_primitive_opt::<UInt64Type>());
                let (ranks, seed) = ranks.zip(seed).ok_or_else(malformed)?;
                Route::Partitions(random.partitions_of(ranks.values(), seed, partitions))
            }
            Self::Range(_) => {
                let rows = keys.encode(&key_values)?;
                Route::Partitions(range::partitions_of(&rows, position, bounds, partitions))
            }
        })
    }
}

/// What decides the partitions of a batch's rows.
#[derive(Clone)]
pub enum Route {
    /// The hash of these keys, which have plain types.
    Keys(Vec<ArrayRef>),
    /// Each row's partition is known.
    Partitions(Vec<u32>),
}

impl Route {
    /// The partition of each of so many `rows`.
    pub(crate) fn into_partitions(self, rows: usize, partitions: u32) -> Result<Vec<u32>> {
        match self {
            Self::Partitions(known) => Ok(known),
            Self::Keys(keys) => {
                let mut all = Vec::with_capacity(rows);
                for start in (0..rows).step_by(HASHED_ROWS) {
                    let len = HASHED_ROWS.min(rows - start);
                    let keys = Vec::from_iter(keys.iter().map(|key| key.slice(start, len)));
                    let mut hashes = hash::hash_rows(&keys, len)?;
                    hash::bucket(&mut hashes, partitions);
                    all.extend(hashes);
                }
                Ok(all)
            }
        }
    }
}

/// A batch on its way to being cut into shards.
#[derive(Clone)]
pub struct Routed {
    /// The rows, in plain types.
    pub batch: RecordBatch,
    /// Where they go.
    pub route: Route,
}

impl Routed {
    /// The shards, grouped as [`scatter`](crate::scatter) does.
    pub fn scatter(self, group_of: &[u32]) -> Result<Vec<Parcel>> {
        self.scatter_as(group_of, true)
    }

    /// Without `narrow`, integers keep all their bytes, as they do on a GPU.
    pub fn scatter_as(self, group_of: &[u32], narrow: bool) -> Result<Vec<Parcel>> {
        self.scatter_with(group_of, narrow, &mut |_, _| None)
    }

    /// With a say in where the frames lie.
    #[doc(hidden)]
    pub fn scatter_with(
        self,
        group_of: &[u32],
        narrow: bool,
        allocate: Allocate<'_>,
    ) -> Result<Vec<Parcel>> {
        let partitions =
            self.route.into_partitions(self.batch.num_rows(), group_of.len() as u32)?;
        scatter_with(&self.batch, partitions, group_of, narrow, allocate)
    }
}
