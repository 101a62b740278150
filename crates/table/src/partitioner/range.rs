//! Partitions rows by ranges of their keys, with bounds from a sample.
//!
//! A row's *rank* is its keys, then its place in the input. No two rows rank alike, so a bound can
//! fall among equal keys, and partitions are balanced however often a key repeats.

use arrow_array::{ArrayRef, UInt32Array};
use arrow_row::Rows;
use arrow_select::take::take;
use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::hash::murmur3;
use crate::keys::{Keys, prefix};
use crate::limits::{MAX_RANK_BYTES, MAX_SAMPLES, SAMPLES_PER_PARTITION};

#[derive(Clone, Serialize, Deserialize)]
pub struct RangePartitioner {
    /// One row of every so many is sampled.
    stride: u64,
}

impl RangePartitioner {
    pub fn new(rows: u64, partitions: u32) -> Self {
        Self { stride: rows / MAX_SAMPLES.min(u64::from(partitions) * SAMPLES_PER_PARTITION) }
    }

    /// Adds the ranks of some of a batch's rows to a `sample`. Which rows depends on their places in the
    /// input alone, of which `position` is the first.
    pub fn sample(
        &self,
        keys: &Keys,
        key_values: &[ArrayRef],
        position: u64,
        sample: &mut Vec<u8>,
    ) -> Result<()> {
        let stride = self.stride.max(1);
        let end = position + key_values.first().map_or(0, |key| key.len() as u64);
        // Each stride has its sample at another place, so that no period in the data can hide.
        let place_in =
            |number: u64| number * stride + u64::from(murmur3(&number.to_le_bytes())) % stride;
        let places = (position / stride..=end / stride).map(place_in);
        let places = Vec::from_iter(places.filter(|place| (position..end).contains(place)));
        let rows =
            UInt32Array::from_iter_values(places.iter().map(|place| (place - position) as u32));
        let taken = key_values.iter().map(|key| take(key, &rows, None));
        let taken = taken.collect::<Result<Vec<_>, _>>()?;
        for (row, place) in keys.encode(&taken)?.iter().zip(places) {
            put_rank(sample, &[row.data(), &place.to_be_bytes()].concat());
        }
        Ok(())
    }
}

/// Appends to a list of ranks, each of which follows its length.
pub fn put_rank(list: &mut Vec<u8>, rank: &[u8]) {
    let rank = &rank[..rank.len().min(MAX_RANK_BYTES)];
    list.put_u16_le(rank.len() as u16);
    list.put_slice(rank);
}

pub fn ranks(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = list.try_get_u16_le().ok()?;
        list.split_off(..usize::from(len))
    })
}

/// The partition of each row, of which the first is at `position` in the input.
pub fn partitions_of(rows: &Rows, position: u64, bounds: &[u8], partitions: u32) -> Vec<u32> {
    let bounds = Vec::from_iter(ranks(bounds).take(partitions as usize - 1));
    let prefixes = Vec::from_iter(bounds.iter().map(|bound| prefix(bound)));
    let mut rank = Vec::new();
    let partitions = (position..).zip(rows).map(|(place, row)| {
        rank.clear();
        rank.extend_from_slice(row.data());
        rank.extend_from_slice(&place.to_be_bytes());
        let start = prefix(&rank);
        let below = prefixes.partition_point(|bound| *bound < start);
        let ties = if prefixes.get(below) == Some(&start) {
            bounds[below..].partition_point(|bound| *bound <= &rank[..])
        } else {
            0
        };
        (below + ties) as u32
    });
    partitions.collect()
}
