//! Goes through a column chunk's pages, and learns each one's size before it is read.

use std::sync::Arc;

use parquet::basic::{Compression, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::codecs::{decompress_page, from_snappy};
use super::headers::{Header, Headers, PageKind};
use super::levels::{check_length_counts, max_levels};
use crate::error::Decoded;
use crate::storage::FileReader;

/// A chunk's pages, each of which is read or skipped once its header is known.
pub struct Pages {
    headers: Headers,
    peeked: Option<Header>,
    max_levels: [u8; 2],
    reader: SerializedPageReader<FileReader>,
    /// For two codecs, the parquet crate is told that the chunk is not compressed. It refuses most pages
    /// that Hadoop's LZ4 has cut into several blocks. And it would clear a new buffer for each page of
    /// Snappy, which can take as long as to decompress it.
    codec: Compression,
}

impl Pages {
    pub fn of(file: &FileReader, chunk: &ColumnChunkMetaData) -> Result<Self> {
        let codec = chunk.compression();
        let open = |chunk: &_| SerializedPageReader::new(Arc::new(file.clone()), chunk, 0, None);
        let reader = if matches!(codec, Compression::LZ4 | Compression::SNAPPY) {
            open(&chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?)?
        } else {
            open(chunk)?
        };
        Ok(Self {
            headers: Headers::of(file, chunk),
            peeked: None,
            max_levels: max_levels(chunk),
            reader,
            codec,
        })
    }

    pub fn peek(&mut self) -> Result<Option<Header>> {
        if self.peeked.is_none() {
            self.peeked = self.headers.next()?;
        }
        Ok(self.peeked)
    }

    /// Reads the page that was peeked at.
    pub fn read(&mut self) -> Result<Page> {
        let page = self.reader.get_next_page()?;
        let Some((mut page, header)) = page.zip(self.peeked.take()) else {
            return Err(ParquetError::EOF("a page is missing".to_owned()));
        };
        self.prepare(&mut page, &header)
            .map_err(|error| ParquetError::General(error.to_string()))?;
        Ok(page)
    }

    /// Makes a page fit for the parquet crate's decoders.
    fn prepare(&self, page: &mut Page, header: &Header) -> Decoded<()> {
        let (Page::DataPage { buf, .. }
        | Page::DataPageV2 { buf, .. }
        | Page::DictionaryPage { buf, .. }) = page;
        if self.codec == Compression::SNAPPY {
            *buf = from_snappy(header, buf)?;
        } else if self.codec == Compression::LZ4 {
            let mut plain = Vec::with_capacity(header.bytes as usize);
            let stored = FileReader::in_memory(buf.clone());
            decompress_page(Compression::LZ4, header, &stored, &mut |bytes| {
                plain.extend_from_slice(bytes);
                Ok(())
            })?;
            *buf = plain.into();
        }
        if header.has_delta_lengths() {
            check_length_counts(FileReader::in_memory(buf.clone()), header, self.max_levels)?;
        }
        Ok(())
    }

    /// Passes over the page that was peeked at.
    pub fn skip(&mut self) -> Result<()> {
        self.peeked = None;
        // The parquet crate would skip the index page in place of the one after it.
        if self.headers.index_pages > 0 {
            return Err(ParquetError::NYI("an index page among large pages".to_owned()));
        }
        self.reader.skip_next_page()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.peek()?.map(|_| self.read()).transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.peek()?.map(|header| PageMetadata {
            num_rows: match header.kind {
                PageKind::V2 { rows, .. } => Some(rows as usize),
                _ => None,
            },
            num_levels: Some(header.values as usize),
            is_dict: header.kind == PageKind::Dictionary,
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// The bytes of each of a chunk's values, unless they vary. A boolean counts as one.
pub fn value_width(chunk: &ColumnChunkMetaData) -> Option<u64> {
    match chunk.column_type() {
        Physical::BOOLEAN => Some(1),
        Physical::INT32 | Physical::FLOAT => Some(4),
        Physical::INT64 | Physical::DOUBLE => Some(8),
        Physical::INT96 => Some(12),
        Physical::FIXED_LEN_BYTE_ARRAY => {
            Some(chunk.column_descr().type_length().unsigned_abs().into())
        }
        Physical::BYTE_ARRAY => None,
    }
}

/// What a decoder takes for each of a chunk's entries, besides the bytes of a value that varies: its
/// place among the values or their offsets, and in a list its levels too.
pub fn entry_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    let in_lists = u64::from(chunk.column_descr().max_rep_level() > 0);
    value_width(chunk).unwrap_or(8) + 8 * in_lists
}

/// Whether each of a chunk's rows decodes to [`entry_bytes`].
pub fn has_even_rows(chunk: &ColumnChunkMetaData) -> bool {
    value_width(chunk).is_some() && chunk.column_descr().max_rep_level() == 0
}

/// What the parquet crate holds to read a chunk, besides its pages.
pub fn decoder_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    if matches!(chunk.compression(), Compression::ZSTD(_)) { 128 << 10 } else { 8 << 10 }
}

/// The values of a dictionary page of strings.
pub fn dictionary_strings(mut page: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = u32::from_le_bytes(page.split_off(..4)?.try_into().ok()?);
        page.split_off(..len as usize)
    })
}
