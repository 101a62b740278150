//! Encodes one chunk of a flat column, or of a nested column's leaf: by dictionary while that pays, then plain.

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use parquet::basic::Encoding;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::dictionary::Dictionary;
use super::hybrid;
use super::levels::{Levels, without_nulls};
use super::page_index::PageIndex;
use super::pages::{Compressor, Pages, parquet_codec};
use super::stash::Stash;
use super::values::Values;
use crate::Compression;
use crate::coded::expand;
use crate::cut::{most_bytes, span_bytes};

/// A larger dictionary no longer stays in cache, here or in a reader.
const MAX_DICTIONARY_BYTES: usize = 1 << 20;
/// Dictionaries stay in memory until their row group ends. Beyond this for all, none that grows goes on.
const MAX_ALL_DICTIONARIES_BYTES: usize = 8 << 20;
/// Only a very long string makes a larger page, and a dictionary would be one more copy of it.
const MAX_INDEXED_PAGE_BYTES: usize = 4 << 20;
/// A column whose first values are nearly all different is not worth a dictionary.
const MAX_DISTINCT_PERCENT: usize = 85;
/// That is judged by the first page, or by this many values of it.
const TRIAL_VALUES: usize = 1 << 16;

/// What all columns of a part share.
pub struct Buffers {
    page: Vec<u8>,
    indices: Vec<u32>,
    compressor: Compressor,
    /// What the open row group's dictionaries have grown by.
    pub dictionary_bytes: usize,
}

impl Buffers {
    pub fn new(codec: Compression, level: Option<i32>) -> Self {
        Self {
            page: Vec::new(),
            indices: Vec::new(),
            compressor: Compressor::new(codec, level),
            dictionary_bytes: 0,
        }
    }
}

pub struct LeafChunk {
    stored: ColumnDescPtr,
    values: Values,
    /// The column is declared as a dictionary, so it gets one even for few rows.
    categorical: bool,
    /// For each category, whether no row has it yet. Bounds must not count those.
    unused: Vec<bool>,
    dictionary: Dictionary,
    indexing: bool,
    indexed_pages: bool,
    pages: Pages,
    /// Only a sorted part has one.
    page_index: Option<PageIndex>,
    rows: u64,
    /// Values, nulls and empty lists.
    entries: u64,
    nulls: u64,
}

impl LeafChunk {
    /// `None` for a type that this encoder does not have. A dictionary column has `categories`.
    pub fn new(
        plain: &DataType,
        stored: ColumnDescPtr,
        categories: Option<&Vec<String>>,
        page_index: Option<PageIndex>,
    ) -> Option<Self> {
        let values = Values::new(plain, stored.physical_type())?;
        let (mut dictionary, pages) = (Dictionary::new(), Pages::default());
        categories
            .into_iter()
            .flatten()
            .for_each(|value| _ = dictionary.string(value.as_bytes(), value.len()));
        let (categorical, unused) = (categories.is_some(), vec![true; dictionary.len()]);
        Some(Self {
            stored,
            indexing: !matches!(values, Values::Booleans(_)),
            values,
            categorical,
            unused,
            dictionary,
            indexed_pages: false,
            pages,
            page_index,
            rows: 0,
            entries: 0,
            nulls: 0,
        })
    }

    /// Adds a page of a flat column, and gives the memory that the chunk would take if all of it were held.
    pub fn write_flat(
        &mut self,
        slices: &[ArrayRef],
        buffers: &mut Buffers,
        stash: &Stash,
    ) -> Result<usize> {
        let rows = slices.iter().map(|slice| slice.len()).sum();
        let present = slices.iter().map(without_nulls).collect::<Result<Vec<_>>>()?;
        buffers.page.clear();
        if self.stored.max_def_level() > 0 {
            hybrid::put_validity(&mut buffers.page, slices);
        }
        self.finish_page(rows, rows, &present, buffers, stash)
    }

    /// Does the same for a leaf of so many nested `rows`.
    pub fn write_nested(
        &mut self,
        rows: usize,
        levels: &Levels,
        present: &[ArrayRef],
        buffers: &mut Buffers,
        stash: &Stash,
    ) -> Result<usize> {
        buffers.page.clear();
        levels.put(&mut buffers.page);
        self.finish_page(rows, levels.entries(), present, buffers, stash)
    }

    /// Adds the values to a page that has its levels.
    fn finish_page(
        &mut self,
        rows: usize,
        entries: usize,
        present: &[ArrayRef],
        buffers: &mut Buffers,
        stash: &Stash,
    ) -> Result<usize> {
        let Buffers { page, indices, compressor, dictionary_bytes } = buffers;
        let present = present.iter().map(|values| self.values.as_stored(values));
        let mut present = present.collect::<Result<Vec<_>>>()?;
        let (bytes_before, dictionary_before) = (self.pages.bytes, self.dictionary.memory_bytes());
        indices.clear();
        let plain_bytes = |present: &[ArrayRef]| {
            present.iter().map(|values| span_bytes(values, 0, values.len())).sum::<usize>()
        };
        if matches!(self.values, Values::Strings(..))
            && !self.categorical
            && most_bytes(&present) > MAX_INDEXED_PAGE_BYTES
            && plain_bytes(&present) > MAX_INDEXED_PAGE_BYTES
        {
            self.indexing = false;
        }
        if self.indexing {
            self.index(&present, indices);
        }
        if !self.indexing || self.page_index.as_ref().is_some_and(PageIndex::has_bounds) {
            present = present.iter().map(expand).collect::<Result<_, _>>()?;
        }
        if self.indexing {
            for index in if self.unused.is_empty() { &[] } else { &indices[..] } {
                self.unused.get_mut(*index as usize).into_iter().for_each(|unused| *unused = false);
            }
            hybrid::put_indices(page, indices, self.dictionary.len());
            self.pages.add_data(page, entries, Encoding::RLE_DICTIONARY, compressor, stash)?;
            self.indexed_pages = true;
            self.indexing = self.dictionary.plain.len() <= MAX_DICTIONARY_BYTES;
        } else {
            let is_bits = matches!(self.values, Values::Booleans(_));
            let bytes = (!is_bits).then(|| plain_bytes(&present));
            let put = |page: &mut Vec<u8>| self.values.put_plain(&present, page);
            self.pages.add_plain(page, bytes, put, entries, compressor, stash)?;
        }
        let growth = self.dictionary.memory_bytes().saturating_sub(dictionary_before);
        stash.hold(growth);
        *dictionary_bytes += growth;
        if growth > 0 && *dictionary_bytes > MAX_ALL_DICTIONARIES_BYTES && !self.categorical {
            self.indexing = false;
            self.dictionary.plain.shrink_to_fit();
        }
        self.rows += rows as u64;
        self.entries += entries as u64;
        let nulls = (entries - present.iter().map(|values| values.len()).sum::<usize>()) as u64;
        self.nulls += nulls;
        if let Some(index) = &mut self.page_index {
            let statistics = || self.values.page_statistics(&present, nulls);
            index.add(rows, self.pages.bytes - bytes_before, statistics);
        }
        Ok(self.pages.memory_bytes() + self.dictionary.memory_bytes())
    }

    /// What the chunk would take in the file, were its dictionary not compressed.
    pub fn stored_bytes(&self) -> usize {
        self.pages.bytes + if self.indexed_pages { self.dictionary.plain.len() } else { 0 }
    }

    pub fn close(mut self, buffers: &mut Buffers) -> Result<(Pages, ColumnCloseResult)> {
        let (dictionary, pages, compressor) =
            (&self.dictionary, &mut self.pages, &mut buffers.compressor);
        let mut chunk = ColumnChunkMetaData::builder(self.stored.clone()).set_data_page_offset(0);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        if self.indexed_pages {
            let data = pages.add_dictionary(&dictionary.plain, dictionary.len(), compressor)?;
            chunk = chunk.set_dictionary_page_offset(Some(0)).set_data_page_offset(data as i64);
            encodings.push(Encoding::RLE_DICTIONARY);
        }
        self.values.add_entries(dictionary, |entry| self.unused.get(entry) != Some(&true));
        let metadata = chunk
            .set_compression(parquet_codec(compressor.codec, None))
            .set_encodings(encodings)
            .set_num_values(self.entries as i64)
            .set_unencoded_byte_array_data_bytes(self.values.text_bytes())
            .set_statistics(self.values.statistics(self.nulls))
            .set_total_compressed_size(self.pages.bytes as i64)
            .set_total_uncompressed_size(self.pages.uncompressed_bytes as i64)
            .build()?;
        let (bytes_written, rows_written) = (self.pages.bytes as u64, self.rows);
        let (column_index, offset_index) = match &self.page_index {
            Some(index) => (
                index.bounds(self.stored.physical_type())?,
                Some(index.offsets(metadata.data_page_offset())),
            ),
            None => (None, None),
        };
        Ok((
            self.pages,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index,
                offset_index,
            },
        ))
    }

    /// Finds the values' entries, unless the first of them show that a dictionary would not pay.
    fn index(&mut self, present: &[ArrayRef], indices: &mut Vec<u32>) {
        // Inside a nested column, fastparquet reads text and times rightly only from a dictionary.
        let is_annotated = self.stored.logical_type_ref().is_some();
        let needs_one = self.categorical || is_annotated && self.stored.path().parts().len() > 1;
        let is_on_trial = !self.indexed_pages && !needs_one;
        let mut untried = if is_on_trial { TRIAL_VALUES } else { 0 };
        let mut rest = Vec::new();
        for values in present {
            let tried = untried.min(values.len());
            untried -= tried;
            self.values.index(&values.slice(0, tried), &mut self.dictionary, indices);
            rest.push(values.slice(tried, values.len() - tried));
        }
        if is_on_trial && self.dictionary.len() * 100 > indices.len() * MAX_DISTINCT_PERCENT {
            (self.indexing, self.dictionary) = (false, Dictionary::new());
            return;
        }
        rest.iter().for_each(|values| self.values.index(values, &mut self.dictionary, indices));
    }
}
