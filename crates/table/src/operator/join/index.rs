//! A hash index over one side's rows, and the pairing of the other side's with them.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_row::Rows;

use crate::Result;
use crate::coded::{as_coded, longest_entry};
use crate::cut::{row_bytes, span_bytes};
use crate::hash::murmur3;
use crate::keys::{Keys, canonical};

const LONG_BYTES: usize = 1024;
/// A slot is fetched this many rows before it is needed.
const AHEAD: usize = 16;

/// In place of a row, where there is none.
pub const NO_ROW: u32 = u32::MAX;

/// Rows with their keys in every form that a join needs.
pub struct Keyed {
    pub batch: RecordBatch,
    pub keys: Vec<ArrayRef>,
    /// The mean.
    pub row_bytes: usize,
    /// Each row's key itself if that fits, and otherwise its hash.
    words: Vec<u64>,
    /// The keys that do not fit.
    encoded: Option<Rows>,
    /// Which rows have no null in any key. The others match nothing.
    whole: Option<NullBuffer>,
    /// The columns that have a long value.
    long: Vec<ArrayRef>,
}

impl Keyed {
    pub fn new(batch: RecordBatch, columns: &[usize], types: &Keys) -> Result<Self> {
        let keys = types.extract(&batch, columns)?;
        let whole = keys.iter().fold(None, |whole, key| {
            NullBuffer::union(whole.as_ref(), key.logical_nulls().as_ref())
        });
        let long = batch.columns().iter().filter(|column| has_long(column)).cloned().collect();
        let (words, encoded) = match as_words(&keys) {
            Some(words) => (words, None),
            None => {
                // Not the partition hash, which is the same for all nanoseconds of a microsecond.
                let encoded = types.encode(&keys)?;
                (encoded.iter().map(|row| murmur3(row.data()).into()).collect(), Some(encoded))
            }
        };
        Ok(Self { encoded, words, whole, long, keys, row_bytes: row_bytes(&batch), batch })
    }

    pub fn has_long_values(&self) -> bool {
        !self.long.is_empty()
    }

    /// A row's bytes in the columns that have long values. It is 0 for [`NO_ROW`].
    pub fn long_bytes(&self, row: usize) -> usize {
        let present = self.long.iter().filter(|column| row < column.len());
        present.map(|column| span_bytes(column, row, row + 1)).sum()
    }

    pub fn null_keys(&self) -> u64 {
        self.whole.as_ref().map_or(0, NullBuffer::null_count) as u64
    }

    /// Each row's bucket among `count`, by other bits than an index uses. A null key's is `count`.
    pub fn buckets(&self, count: u32) -> Vec<u32> {
        let bucket = |(row, word): (usize, &u64)| match self.can_match(row) {
            true => (((spread(*word) >> 32) * u64::from(count)) >> 32) as u32,
            false => count,
        };
        self.words.iter().enumerate().map(bucket).collect()
    }

    /// The first row of each key that has at least `least` rows. Keys that share a hash count as one.
    pub fn common_rows(&self, least: usize) -> Vec<u32> {
        let mut rows = Vec::from_iter((0..self.words.len()).filter(|row| self.can_match(*row)));
        rows.sort_by_key(|row| self.words[*row]);
        let keys = rows.chunk_by(|a, b| self.words[*a] == self.words[*b]);
        keys.filter(|rows| rows.len() >= least).map(|rows| rows[0] as u32).collect()
    }

    fn can_match(&self, row: usize) -> bool {
        self.whole.as_ref().is_none_or(|whole| whole.is_valid(row))
    }
}

fn has_long(column: &ArrayRef) -> bool {
    if let Some(coded) = as_coded(column) {
        return longest_entry(coded) > LONG_BYTES;
    }
    let offsets = column.as_string_opt::<i64>().map(|column| column.offsets());
    match offsets.or_else(|| Some(column.as_binary_opt()?.offsets())) {
        Some(offsets) => offsets.lengths().any(|len| len > LONG_BYTES),
        None => {
            column.data_type().is_nested()
                && (0..column.len()).any(|row| span_bytes(column, row, row + 1) > LONG_BYTES)
        }
    }
}

fn as_words(keys: &[ArrayRef]) -> Option<Vec<u64>> {
    let [key] = keys else { return None };
    let width = key.data_type().primitive_width()?;
    let data = canonical(key).to_data();
    Some(match width {
        4 => data.buffer::<u32>(0)[..data.len()].iter().map(|value| u64::from(*value)).collect(),
        8 => data.buffer::<u64>(0)[..data.len()].to_vec(),
        _ => return None,
    })
}

fn spread(word: u64) -> u64 {
    let product = u128::from(word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    let folded = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    folded ^ folded >> 32
}

/// The rows from `first` on, each of which names the next.
#[inline]
pub fn chain(first: u32, next: &[u32]) -> impl Iterator<Item = u32> {
    let real = |row: u32| (row != NO_ROW).then_some(row);
    std::iter::successors(real(first), move |row| real(*next.get(*row as usize)?))
}

pub struct Index {
    pub rows: Keyed,
    /// The word and the first row of each distinct key, by open addressing. A repeated key takes one
    /// slot, so it slows no other.
    slots: Vec<Slot>,
    /// The next row that has the same key. It is empty if no key repeats.
    next: Vec<u32>,
}

/// The word is here so that a search touches one cache line.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Slot {
    word: u64,
    row: u32,
}

impl Index {
    pub fn new(rows: Keyed) -> Self {
        let count = rows.batch.num_rows();
        let mut index = Self {
            rows,
            slots: vec![Slot { word: 0, row: NO_ROW }; 2 * count + 1],
            next: Vec::new(),
        };
        // Backwards, so that each key's rows are chained in their own order.
        for row in (0..count).rev() {
            index.prefetch(index.rows.words.get(row.wrapping_sub(AHEAD)));
            if index.rows.can_match(row) {
                let (place, word) = (index.find(&index.rows, row), index.rows.words[row]);
                let later =
                    std::mem::replace(&mut index.slots[place], Slot { word, row: row as u32 }).row;
                if later != NO_ROW {
                    index.next.resize(count, NO_ROW);
                    index.next[row] = later;
                }
            }
        }
        index
    }

    /// The rows that match a row of the other side, in order. It is quickest for rows in their order.
    #[inline]
    pub fn matches(&self, other: &Keyed, row: usize) -> impl Iterator<Item = u32> {
        self.prefetch(other.words.get(row + AHEAD));
        let first =
            if other.can_match(row) { self.slots[self.find(other, row)].row } else { NO_ROW };
        chain(first, &self.next)
    }

    fn home(&self, word: u64) -> usize {
        ((u64::from(spread(word) as u32) * self.slots.len() as u64) >> 32) as usize
    }

    fn prefetch(&self, word: Option<&u64>) {
        word.inspect(|word| crate::hash::prefetch(&self.slots[self.home(**word)]));
    }

    /// The slot that has the row's key, or the free one where it would go.
    #[inline]
    fn find(&self, rows: &Keyed, row: usize) -> usize {
        let (word, encoded) =
            (rows.words[row], self.rows.encoded.as_ref().zip(rows.encoded.as_ref()));
        let mut place = self.home(word);
        loop {
            let slot = self.slots[place];
            let is_same = || {
                encoded.is_none_or(|(own, other)| {
                    own.row(slot.row as usize).data() == other.row(row).data()
                })
            };
            if slot.row == NO_ROW || slot.word == word && is_same() {
                return place;
            }
            place = if place + 1 == self.slots.len() { 0 } else { place + 1 };
        }
    }
}
