//! Encodes one chunk of a column of numbers or strings: by dictionary while that pays, then plain.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Int32Type};
use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::DataType;
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

use super::dictionary::{Dictionary, word};
use super::hybrid;
use super::page_index::PageIndex;
use super::pages::{Compressor, Pages, parquet_codec};
use super::stash::Stash;
use super::statistics::{NumberBounds, Order, StringBounds};
use crate::Compression;
use crate::cut::span_bytes;
use crate::shard::varying_parts;

/// A larger dictionary no longer stays in cache, here or in a reader.
const MAX_DICTIONARY_BYTES: usize = 1 << 20;
/// Dictionaries stay in memory until their row group ends. Beyond this for all, none that grows goes on.
const MAX_ALL_DICTIONARIES_BYTES: usize = 8 << 20;
/// Only a very long value makes a larger page, and a dictionary would be one more copy of it.
const MAX_INDEXED_PAGE_BYTES: usize = 4 << 20;
/// A column whose first page is nearly all different values is not worth a dictionary.
const MAX_DISTINCT_PERCENT: usize = 85;

/// What all columns of a part share.
pub struct Buffers {
    page: Vec<u8>,
    indices: Vec<u32>,
    compressor: Compressor,
    /// What the open row group's dictionaries have grown by.
    pub dictionary_bytes: usize,
}

impl Buffers {
    pub fn new(codec: Compression) -> Self {
        Self {
            page: Vec::new(),
            indices: Vec::new(),
            compressor: Compressor::new(codec),
            dictionary_bytes: 0,
        }
    }
}

enum Values {
    /// With their stored width, 4 or 8.
    Numbers(usize, NumberBounds),
    /// With their bytes in all.
    Strings(usize, StringBounds),
}

impl Values {
    /// The statistics of one page, from its values that are not null.
    fn page_statistics(&self, present: &[ArrayRef], nulls: u64) -> Statistics {
        match self {
            Self::Numbers(width, bounds) => {
                let mut bounds = bounds.emptied();
                for values in present {
                    add_numbers(&mut bounds, &fixed_bytes(values, *width), *width);
                }
                bounds.finish(nulls)
            }
            Self::Strings(..) => {
                let mut bounds = StringBounds::default();
                for values in present {
                    bounds.add(strings(values));
                }
                bounds.finish(nulls)
            }
        }
    }
}

pub struct FlatColumn {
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
    nulls: u64,
}

impl FlatColumn {
    /// `None` for a type that this encoder does not have. A dictionary column has `categories`.
    pub fn new(
        plain: &DataType,
        stored: ColumnDescPtr,
        categories: Option<&Vec<String>>,
        page_index: Option<PageIndex>,
    ) -> Option<Self> {
        let integer = if plain.is_unsigned_integer() { Order::Unsigned } else { Order::Signed };
        let numbers = |order, width| Values::Numbers(width, NumberBounds::new(order, width));
        let values = match (plain, plain.primitive_width(), stored.physical_type()) {
            (DataType::LargeUtf8 | DataType::LargeBinary, ..) => {
                Values::Strings(0, StringBounds::default())
            }
            (DataType::Decimal64(..), _, Physical::INT32)
            | (_, Some(1 | 2 | 4), Physical::INT32) => numbers(integer, 4),
            (_, Some(8), Physical::INT64) => numbers(integer, 8),
            (_, Some(4), Physical::FLOAT) => numbers(Order::Float, 4),
            (_, Some(8), Physical::DOUBLE) => numbers(Order::Float, 8),
            _ => return None,
        };
        let (mut dictionary, pages) = (Dictionary::new(), Pages::default());
        categories
            .into_iter()
            .flatten()
            .for_each(|value| _ = dictionary.string(value.as_bytes(), value.len()));
        let (categorical, unused) = (categories.is_some(), vec![true; dictionary.len()]);
        Some(Self {
            stored,
            values,
            categorical,
            unused,
            dictionary,
            indexing: true,
            indexed_pages: false,
            pages,
            page_index,
            rows: 0,
            nulls: 0,
        })
    }

    /// Adds a page, and gives the memory that the chunk would take if all of it were held.
    pub fn write(
        &mut self,
        slices: &[ArrayRef],
        buffers: &mut Buffers,
        stash: &Stash,
    ) -> Result<usize> {
        let Buffers { page, indices, compressor, dictionary_bytes } = buffers;
        let rows = slices.iter().map(|slice| slice.len()).sum::<usize>();
        let present = slices.iter().map(|slice| self.present(slice)).collect::<Result<Vec<_>>>()?;
        let (bytes_before, dictionary_before) = (self.pages.bytes, self.dictionary.memory_bytes());
        page.clear();
        indices.clear();
        if self.stored.max_def_level() > 0 {
            hybrid::put_levels(page, slices);
        }
        let text_bytes =
            || present.iter().map(|values| span_bytes(values, 0, values.len())).sum::<usize>();
        if !self.categorical && text_bytes() > MAX_INDEXED_PAGE_BYTES {
            self.indexing = false;
        }
        if self.indexing {
            present.iter().for_each(|values| self.index(values, indices));
            let is_varied = self.dictionary.len() * 100 > indices.len() * MAX_DISTINCT_PERCENT;
            if is_varied && !self.indexed_pages && !self.categorical {
                (self.indexing, self.dictionary) = (false, Dictionary::new());
            }
        }
        if self.indexing {
            for index in if self.unused.is_empty() { &[] } else { &indices[..] } {
                self.unused.get_mut(*index as usize).into_iter().for_each(|unused| *unused = false);
            }
            hybrid::put_indices(page, indices, self.dictionary.len());
            self.pages.add_data(page, rows, Encoding::RLE_DICTIONARY, compressor, stash)?;
            self.indexed_pages = true;
            self.indexing = self.dictionary.plain.len() <= MAX_DICTIONARY_BYTES;
        } else {
            present.iter().for_each(|values| self.put_plain(values, page));
            self.pages.add_data(page, rows, Encoding::PLAIN, compressor, stash)?;
        }
        let growth = self.dictionary.memory_bytes().saturating_sub(dictionary_before);
        stash.hold(growth);
        *dictionary_bytes += growth;
        if growth > 0 && *dictionary_bytes > MAX_ALL_DICTIONARIES_BYTES && !self.categorical {
            self.indexing = false;
            self.dictionary.plain.shrink_to_fit();
        }
        self.rows += rows as u64;
        let nulls = slices.iter().map(|slice| slice.null_count() as u64).sum::<u64>();
        self.nulls += nulls;
        if let Some(index) = &mut self.page_index {
            let statistics = || self.values.page_statistics(&present, nulls);
            index.add(rows, self.pages.bytes - bytes_before, statistics);
        }
        Ok(self.pages.bytes + self.dictionary.memory_bytes())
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
        chunk = match self.values {
            Values::Numbers(_, mut bounds) => {
                bounds.add(self.dictionary.numbers().iter().copied());
                chunk.set_statistics(bounds.finish(self.nulls))
            }
            Values::Strings(bytes, mut bounds) => {
                let entries = self.dictionary.strings().enumerate();
                bounds.add(
                    entries
                        .filter(|(index, _)| self.unused.get(*index) != Some(&true))
                        .map(|(_, entry)| entry),
                );
                chunk
                    .set_statistics(bounds.finish(self.nulls))
                    .set_unencoded_byte_array_data_bytes(Some(bytes as i64))
            }
        };
        let metadata = chunk
            .set_compression(parquet_codec(compressor.codec))
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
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

    /// The values that are not null, in their stored width.
    fn present(&mut self, slice: &ArrayRef) -> Result<ArrayRef> {
        let values = match slice.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => arrow_select::filter::filter(
                slice,
                &BooleanArray::new(nulls.inner().clone(), None),
            )?,
            None => slice.clone(),
        };
        Ok(match (&mut self.values, values.data_type().primitive_width()) {
            (Values::Numbers(4, _), Some(8)) => {
                let beyond = |_| {
                    ParquetError::General(format!(
                        "a value is too large for its type {}",
                        values.data_type()
                    ))
                };
                let decimals = values.as_primitive::<Decimal64Type>();
                Arc::new(
                    decimals.try_unary::<_, Int32Type, _>(|value| {
                        i32::try_from(value).map_err(beyond)
                    })?,
                )
            }
            (Values::Numbers(..), Some(1 | 2)) => arrow_cast::cast(&values, &DataType::Int32)?,
            (Values::Numbers(..), _) => values,
            (Values::Strings(bytes, _), _) => {
                let offsets = varying_parts(&values).0;
                *bytes += (offsets[values.len()] - offsets[0]) as usize;
                values
            }
        })
    }

    fn index(&mut self, values: &ArrayRef, indices: &mut Vec<u32>) {
        fn numbers<const N: usize>(
            bytes: &[u8],
            dictionary: &mut Dictionary,
            indices: &mut Vec<u32>,
        ) {
            indices.extend(widened::<N>(bytes).map(|number| dictionary.number::<N>(number)));
        }
        let dictionary = &mut self.dictionary;
        match self.values {
            Values::Numbers(4, _) => numbers::<4>(&fixed_bytes(values, 4), dictionary, indices),
            Values::Numbers(..) => numbers::<8>(&fixed_bytes(values, 8), dictionary, indices),
            Values::Strings(..) => {
                let (offsets, text) = varying_parts(values);
                let text = text.as_slice();
                indices.extend(offsets.windows(2).map(|ends| {
                    dictionary.string(&text[ends[0] as usize..], (ends[1] - ends[0]) as usize)
                }));
            }
        }
    }

    fn put_plain(&mut self, values: &ArrayRef, page: &mut Vec<u8>) {
        match &mut self.values {
            Values::Numbers(width, bounds) => {
                let bytes = fixed_bytes(values, *width);
                add_numbers(bounds, &bytes, *width);
                page.extend_from_slice(&bytes);
            }
            Values::Strings(_, bounds) => {
                bounds.add(strings(values).inspect(|string| {
                    page.extend_from_slice(&(string.len() as u32).to_le_bytes());
                    page.extend_from_slice(string);
                }));
            }
        }
    }
}

fn add_numbers(bounds: &mut NumberBounds, bytes: &[u8], width: usize) {
    match width {
        4 => bounds.add(widened::<4>(bytes)),
        _ => bounds.add(widened::<8>(bytes)),
    }
}

fn strings(values: &ArrayRef) -> impl Iterator<Item = &[u8]> {
    let (offsets, text) = varying_parts(values);
    let text = text.as_slice();
    offsets.windows(2).map(move |ends| &text[ends[0] as usize..ends[1] as usize])
}

fn fixed_bytes(values: &ArrayRef, width: usize) -> arrow_buffer::Buffer {
    let data = values.to_data();
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

fn widened<const N: usize>(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks::<N>().0.iter().map(|number| word(number))
}
