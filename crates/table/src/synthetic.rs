//! Seeded tables that lie in memory, for benchmarks, and digests that show whether rows were lost.
//!
//! All columns have 8 bytes and no nulls. A piece or a result holds them one after the other.

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::limits::PIECE_BYTES;
use crate::plan::{StageInput, StageSource};
use crate::{MergeOptions, Planned, Result, TableSchema, hash, held};

/// What a piece holds.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Columns {
    /// One random float.
    Floats,
    /// A key, of which this share has a partner among so many right rows, and a payload.
    Left(f64, u64),
    /// A key that no other right row has, and a payload.
    Right,
}

/// One piece of a table.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Recipe {
    /// What it holds.
    pub columns: Columns,
    /// The table's rows before it.
    pub first: u64,
    /// Its rows.
    pub rows: u64,
}

/// How many rows there are, and a sum that depends on each and not on their order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(pub u64, u64);

impl std::iter::Sum for Digest {
    fn sum<I: Iterator<Item = Self>>(digests: I) -> Self {
        digests.fold(Self::default(), |a, b| Self(a.0.wrapping_add(b.0), a.1.wrapping_add(b.1)))
    }
}

/// Gives each number another, and no two the same.
fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

fn digest_of(row: impl Iterator<Item = u64>) -> Digest {
    Digest(1, row.fold(1, |sum, value| mix(sum ^ value)))
}

impl Recipe {
    /// The number of a left row's key. The right side has those below its rows.
    fn partner(row: u64, share: f64, right_rows: u64) -> u64 {
        let is_matched = ((mix(row + 1) >> 11) as f64) < share * (1u64 << 53) as f64;
        if is_matched { mix(!row) % right_rows.max(1) } else { right_rows + row }
    }

    /// The piece.
    pub fn make(&self) -> Bytes {
        let rows = self.first..self.first + self.rows;
        let words = match self.columns {
            Columns::Floats => Vec::from_iter(
                rows.map(|row| ((mix(row + 1) >> 11) as f64 / (1u64 << 53) as f64).to_bits()),
            ),
            Columns::Left(share, right) => {
                rows.clone().map(|row| mix(Self::partner(row, share, right))).chain(rows).collect()
            }
            Columns::Right => rows.clone().map(mix).chain(rows).collect(),
        };
        Buffer::from_vec(words).into()
    }

    /// The digest of the result's rows that come from the piece.
    pub fn due(&self, piece: &[u8]) -> Digest {
        match self.columns {
            Columns::Floats => piece
                .as_chunks()
                .0
                .iter()
                .map(|word| digest_of([u64::from_le_bytes(*word)].into_iter()))
                .sum(),
            Columns::Left(share, right) => {
                let rows = (self.first..self.first + self.rows)
                    .map(|row| (row, Self::partner(row, share, right)));
                rows.filter(|(_, partner)| *partner < right)
                    .map(|(row, partner)| digest_of([mix(partner), row, partner].into_iter()))
                    .sum()
            }
            Columns::Right => Digest::default(),
        }
    }
}

/// A shuffle of `pieces` of floats, or with a `share` of rows that match, an inner merge of two tables.
pub fn plan(
    pieces: u32,
    piece_bytes: u64,
    partitions: u32,
    share: Option<f64>,
) -> Result<(Planned, Vec<Recipe>)> {
    let rows = (piece_bytes / if share.is_some() { 16 } else { 8 }).max(1);
    let recipes = |columns| {
        (0..u64::from(pieces)).map(move |piece| Recipe { columns, first: piece * rows, rows })
    };
    let input = |names: &[&str], data_type: DataType| {
        let fields =
            Vec::from_iter(names.iter().map(|name| Field::new(*name, data_type.clone(), false)));
        let schema = Schema::new(fields);
        let pieces = held::pieces(&schema, (0..pieces).map(|_| rows))?;
        Result::<_>::Ok(StageInput { source: StageSource::Held(TableSchema::new(schema)), pieces })
    };
    let partitions = Some(partitions);
    let Some(share) = share else {
        let floats = input(&["key"], DataType::Float64)?;
        let planned = Planned::shuffle_any(floats, &["key".to_owned()], partitions)?;
        return Ok((planned, recipes(Columns::Floats).collect()));
    };
    let side = || input(&["key", "payload"], DataType::Int64);
    let planned = Planned::merge_any([side()?, side()?], &MergeOptions::on(&["key"]), partitions)?;
    let left = recipes(Columns::Left(share, u64::from(pieces) * rows));
    Ok((planned, left.chain(recipes(Columns::Right)).collect()))
}

/// A shuffle of so many `bytes`, in the pieces and the partitions that files would have by default.
#[doc(hidden)]
pub fn plan_of_size(bytes: u64) -> Result<Planned> {
    let schema = Schema::new(Vec::from_iter(
        ["key", "a", "b", "c"].map(|name| Field::new(name, DataType::Int64, false)),
    ));
    let pieces = held::pieces(&schema, (0..bytes / PIECE_BYTES).map(|_| PIECE_BYTES / 32))?;
    let input = StageInput { source: StageSource::Held(TableSchema::new(schema)), pieces };
    Planned::shuffle_any(input, &["key".to_owned()], None)
}

/// Joins batches into one buffer.
pub fn pack(batches: &[RecordBatch]) -> Result<Bytes> {
    held::pack(batches)
}

/// The digest of a result of `width` columns. A row in the wrong partition does not count.
pub fn digest(result: &[u8], width: usize, partition: u32, partitions: u32) -> Digest {
    let words = result.as_chunks::<8>().0;
    let rows = words.len() / width.max(1);
    let placed = (0..rows)
        .filter(|row| (hash::murmur3(&words[*row]) & 0x7fff_ffff) % partitions.max(1) == partition);
    placed
        .map(|row| {
            digest_of((0..width).map(|column| u64::from_le_bytes(words[column * rows + row])))
        })
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_notices_a_changed_lost_or_misplaced_row() {
        let recipe = Recipe { columns: Columns::Floats, first: 5, rows: 100 };
        let (mut piece, due) = (recipe.make().to_vec(), recipe.due(&recipe.make()));
        assert_eq!(digest(&piece, 1, 0, 1), due);
        assert!(digest(&piece, 1, 0, 2) != due && digest(&piece[8..], 1, 0, 1) != due);
        piece[17] ^= 1;
        assert_ne!(digest(&piece, 1, 0, 1), due);
    }
}
