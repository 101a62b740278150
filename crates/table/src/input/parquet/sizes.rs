//! Estimates the decoded size of column chunks, for the planner.

use parquet::basic::Encoding;
use parquet::file::metadata::ColumnChunkMetaData;

use super::entries::Chunk;
use super::headers::PageKind;
use super::pages::{Pages, dictionary_strings, value_width};
use crate::error::Decoded;

/// A sample of a chunk ends at this many entries, or at [`SAMPLED_BYTES`].
const SAMPLED_ENTRIES: u64 = 1 << 14;
const SAMPLED_BYTES: u64 = 16 << 20;
/// The mean of a dictionary is near enough if none of its strings is longer.
const SHORT_STRING_BYTES: usize = 64;
/// A larger dictionary is not read whole.
const MAX_DICTIONARY_BYTES: u64 = 4 << 20;

/// The lengths of some of a column's strings.
#[derive(Default, Clone, Copy)]
pub struct Sample {
    entries: u64,
    bytes: u64,
}

/// Whether a chunk repeats strings in a way that hides their size, which its footer does not give.
pub fn needs_sample(chunk: &ColumnChunkMetaData) -> bool {
    let repeats = |encoding| {
        matches!(
            encoding,
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY | Encoding::DELTA_BYTE_ARRAY
        )
    };
    value_width(chunk).is_none()
        && chunk.unencoded_byte_array_data_bytes().is_none()
        && chunk.encodings().any(repeats)
}

impl Sample {
    pub fn of(chunk: Chunk<'_>) -> Decoded<Self> {
        let mut sample = Self::default();
        let mut pages = Pages::of(chunk.file, chunk.metadata)?;
        if pages.peek()?.is_some_and(|page| {
            page.kind == PageKind::Dictionary && page.bytes <= MAX_DICTIONARY_BYTES
        }) {
            let page = pages.read()?;
            if dictionary_strings(page.buffer()).all(|string| string.len() <= SHORT_STRING_BYTES) {
                dictionary_strings(page.buffer()).for_each(|string| sample.add(string));
                return Ok(sample);
            }
        }
        chunk.for_each_entry(|entry| {
            sample.add(entry.value.unwrap_or_default());
            Ok(sample.entries < SAMPLED_ENTRIES && sample.bytes < SAMPLED_BYTES)
        })?;
        Ok(sample)
    }

    fn add(&mut self, string: &[u8]) {
        self.entries += 1;
        self.bytes += string.len() as u64;
    }
}

/// `sample` is of this chunk, or of an earlier one of its column.
pub fn decoded_bytes(chunk: &ColumnChunkMetaData, sample: Sample) -> u64 {
    let values = chunk.num_values().unsigned_abs();
    if let Some(width) = value_width(chunk) {
        return values.saturating_mul(width);
    }
    let sampled = if needs_sample(chunk) {
        values.saturating_mul(sample.bytes) / sample.entries.max(1)
    } else {
        0
    };
    let estimate = sampled.max(chunk.uncompressed_size().unsigned_abs());
    let text = chunk.unencoded_byte_array_data_bytes().map_or(estimate, i64::unsigned_abs);
    text.saturating_add(values.saturating_mul(4))
}
