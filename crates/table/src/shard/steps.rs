//! Bounds what the shards of one batch take besides their rows. Each describes every column, so a wide
//! table that is cut into many partitions would otherwise grow many times over.

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use super::parcel::Parcel;
use super::scatter::scatter;
use crate::Result;
use crate::cut::array_count;
use crate::limits::SHARD_HEADERS_BYTES;

/// What each array of a column takes in each shard besides its values, and while that is made.
const ARRAY_HEADER_BYTES: usize = 48;

/// The rows that may be cut into so many `partitions` at once. There are no more shards than rows.
pub fn most_rows_to_scatter(schema: &Schema, partitions: usize) -> usize {
    let header_bytes = ARRAY_HEADER_BYTES * array_count(schema.fields());
    let most_shards = SHARD_HEADERS_BYTES / header_bytes.max(1);
    if partitions <= most_shards { usize::MAX } else { most_shards.max(1) }
}

/// Like [`scatter`], for as many rows at a time as [`most_rows_to_scatter`] allows.
pub fn scatter_in_steps(
    batch: &RecordBatch,
    partition_of: &[u32],
    group_of: &[u32],
) -> impl Iterator<Item = Result<Parcel>> {
    let most = most_rows_to_scatter(batch.schema_ref(), group_of.len());
    partition_of.chunks(most).enumerate().flat_map(move |(step, partitions)| {
        match scatter(&batch.slice(step * most, partitions.len()), partitions.to_vec(), group_of) {
            Ok(parcels) => Vec::from_iter(parcels.into_iter().map(Ok)),
            Err(error) => vec![Err(error)],
        }
    })
}
