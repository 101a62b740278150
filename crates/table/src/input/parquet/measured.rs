//! Prepares a row group that cannot simply be read in the memory at hand.
//!
//! A first pass measures the columns whose rows vary, which gives a number of rows that is safe to read
//! at once. The same pass gives [small pages](super::small_pages) to the columns whose own pages and
//! dictionaries would take too much, or that the parquet crate would misread.

use std::collections::HashMap;

use super::entries::{Chunk, Entry};
use super::headers::{Headers, PageKind, encoding};
use super::pages::{decoder_bytes, entry_bytes, has_even_rows, value_width};
use super::release::needs_own_decoder;
use super::small_pages::{PageWriter, SmallPages};
use crate::error::Decoded;
use crate::limits::{MAX_BATCH_ROWS, READER_BYTES};
use crate::workspace::Sections;

/// The rows of a read are a power of two, of which there are this many to choose from.
const READ_SIZES: usize = MAX_BATCH_ROWS.ilog2() as usize + 1;
const MIN_PAGE_BYTES: u64 = 1 << 10;
const MAX_PAGE_BYTES: u64 = 256 << 10;
/// What the parquet crate holds to read small pages, besides them.
const DECODER_BYTES: u64 = 2 << 10;

/// How a row group can be read.
pub struct Measured {
    pub read_rows: usize,
    /// For each chunk, the pages to read in place of its own, if any.
    pub small_pages: Vec<Option<SmallPages>>,
}

/// The largest read of one chunk, for each number of rows that is a power of two.
#[derive(Default)]
struct LargestReads {
    rows: u64,
    /// The bytes of the reads that have not ended, without those of the smaller such reads.
    open: [u64; READ_SIZES],
    largest: [u64; READ_SIZES],
}

impl LargestReads {
    fn add_row(&mut self, mut bytes: u64) {
        self.rows += 1;
        let ended = (self.rows.trailing_zeros() as usize + 1).min(READ_SIZES);
        for size in 0..ended {
            bytes += std::mem::take(&mut self.open[size]);
            self.largest[size] = self.largest[size].max(bytes);
        }
        if let Some(next) = self.open.get_mut(ended) {
            *next += bytes;
        }
    }

    fn finish(self) -> impl Iterator<Item = u64> {
        let mut last_read = 0;
        self.open.into_iter().zip(self.largest).map(move |(open, largest)| {
            last_read += open;
            largest.max(last_read)
        })
    }
}

/// What the parquet crate would hold of a chunk's own pages.
fn held_bytes(chunk: Chunk<'_>) -> Decoded<u64> {
    let mut headers = Headers::of(chunk.file, chunk.metadata);
    let mut dictionary = 0;
    let mut largest = 0;
    while let Some(header) = headers.next()? {
        largest = largest.max(header.bytes + header.lengths_bytes());
        if header.kind == PageKind::Dictionary {
            dictionary = header.bytes + 8 * header.values;
        }
    }
    // The next page is decompressed before the last one is dropped.
    Ok(decoder_bytes(chunk.metadata) + dictionary + 2 * largest)
}

/// Whether only the parquet crate can decode a chunk.
fn has_alp_pages(chunk: Chunk<'_>) -> Decoded<bool> {
    let mut headers = Headers::of(chunk.file, chunk.metadata);
    while let Some(header) = headers.next()? {
        if header.encoding == encoding::ALP {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Says which chunks keep their own pages: the smallest, for as long as they fit in `room`.
fn keep_own_pages(chunks: &[Chunk<'_>], writer: &str, mut room: u64) -> Decoded<Vec<bool>> {
    let held = chunks.iter().map(|chunk| held_bytes(*chunk)).collect::<Decoded<Vec<_>>>()?;
    let mut order = Vec::from_iter(0..chunks.len());
    order.sort_by_key(|place| held[*place]);
    let mut keeps = vec![false; chunks.len()];
    for place in order {
        let chunk = chunks[place];
        keeps[place] = held[place] <= room && !needs_own_decoder(writer, chunk.metadata)
            || has_alp_pages(chunk)?;
        if keeps[place] {
            room = room.saturating_sub(held[place]);
        }
    }
    Ok(keeps)
}

/// Finds the largest read of up to about `most_rows` that stays within `most_bytes`, or else one row.
pub fn measure(
    chunks: &[Chunk<'_>],
    file_writer: &str,
    most_rows: usize,
    most_bytes: u64,
) -> Decoded<Measured> {
    let Some(&Chunk { workspace, path, .. }) = chunks.first() else {
        return Ok(Measured { read_rows: most_rows, small_pages: Vec::new() });
    };
    let count = chunks.len() as u64;
    let page_bytes = (READER_BYTES / 4 / count).clamp(MIN_PAGE_BYTES, MAX_PAGE_BYTES);
    let needed = READER_BYTES.max(count * (page_bytes + DECODER_BYTES));
    workspace.require(needed, path, || format!("a schema of {count} columns"))?;

    let mut file = None;
    let mut small_pages = Vec::new();
    let mut largest_reads = [0; READ_SIZES];
    // The rows that have more than their share of a read in some columns, with the bytes of those.
    let mut long_rows = HashMap::<u64, u64>::new();
    let keeps = keep_own_pages(chunks, file_writer, READER_BYTES / 2)?;
    for (&chunk, keeps_own_pages) in chunks.iter().zip(keeps) {
        let entry_bytes = entry_bytes(chunk.metadata);
        if keeps_own_pages && has_even_rows(chunk.metadata) {
            for (size, bytes) in largest_reads.iter_mut().enumerate() {
                *bytes += entry_bytes << size;
            }
            small_pages.push(None);
            continue;
        }
        if !keeps_own_pages && file.is_none() {
            file = Some(Sections::new(workspace)?);
        }
        let file = file.as_mut().filter(|_| !keeps_own_pages);
        let mut writer = file.map(|file| PageWriter::new(file, chunk, page_bytes as usize));
        let has_strings = value_width(chunk.metadata).is_none();
        let mut reads = LargestReads::default();
        let mut end_row = |bytes: u64| {
            if bytes * count > most_bytes {
                *long_rows.entry(reads.rows).or_default() += bytes;
            }
            reads.add_row(bytes);
        };
        let mut row_bytes = 0;
        let add = |entry: Entry<'_>| {
            if entry.levels[0] == 0 && row_bytes > 0 {
                end_row(std::mem::take(&mut row_bytes));
            }
            row_bytes += entry_bytes.max(1)
                + entry.value.filter(|_| has_strings).map_or(0, |value| value.len() as u64);
            if row_bytes > most_bytes {
                workspace.require_row(row_bytes, path)?;
            }
            writer.as_mut().map_or(Ok(()), |writer| writer.add(&entry))?;
            Ok(true)
        };
        if keeps_own_pages && !has_strings {
            chunk.for_each_level(add)?;
        } else {
            chunk.for_each_entry(add)?;
        }
        end_row(row_bytes);
        for (all, own) in largest_reads.iter_mut().zip(reads.finish()) {
            *all += own;
        }
        small_pages.push(writer.map(PageWriter::finish).transpose()?);
    }
    workspace.require_row(long_rows.into_values().max().unwrap_or(0), path)?;
    let size = largest_reads.iter().rposition(|bytes| *bytes <= most_bytes).unwrap_or(0);
    Ok(Measured { read_rows: (1 << size).min(most_rows.next_power_of_two()), small_pages })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_reads_are_those_of_aligned_windows() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [1, 2, 7, 64, 1000] {
            let rows = Vec::from_iter((0..len).map(|_| 1u64 << random.u32(..20)));
            let mut reads = LargestReads::default();
            rows.iter().for_each(|bytes| reads.add_row(*bytes));
            let largest = |size: usize| {
                rows.chunks(1 << size).map(|read| read.iter().sum::<u64>()).max().unwrap()
            };
            assert!(reads.finish().eq((0..READ_SIZES).map(largest)), "{len}");
        }
    }
}
