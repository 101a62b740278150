//! Goes through a column chunk's pages, and learns each one's size before it is read.

use std::io::{self, BufReader, Read, Seek};
use std::sync::Arc;

use parquet::basic::{Compression, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::entries::{check_length_counts, decompress_page};
use crate::error::Decoded;
use crate::storage::FileReader;
use crate::thrift::{self, Fields};

/// The numbers of Parquet's encodings.
pub mod encoding {
    pub const PLAIN: u32 = 0;
    pub const PLAIN_DICTIONARY: u32 = 2;
    pub const RLE: u32 = 3;
    pub const BIT_PACKED: u32 = 4;
    pub const DELTA_BINARY_PACKED: u32 = 5;
    pub const DELTA_LENGTH_BYTE_ARRAY: u32 = 6;
    pub const DELTA_BYTE_ARRAY: u32 = 7;
    pub const RLE_DICTIONARY: u32 = 8;
    pub const BYTE_STREAM_SPLIT: u32 = 9;
    pub const ALP: u32 = 10;
}

/// Most headers are read at once with a buffer of this size.
const HEADER_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageKind {
    Dictionary,
    /// With the encodings of its repetition and definition levels.
    V1 {
        level_encodings: [u32; 2],
    },
    /// With the lengths of those levels, which are never compressed.
    V2 {
        level_bytes: [u64; 2],
        rows: u32,
        is_compressed: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Header {
    pub kind: PageKind,
    /// Where the page starts in the file, after this header.
    pub start: u64,
    pub stored_bytes: u64,
    /// Once it is decompressed.
    pub bytes: u64,
    pub checksum: Option<u32>,
    /// Its entries, with the nulls and the empty lists.
    pub values: u64,
    pub encoding: u32,
}

impl Header {
    /// Whether its strings' lengths are stored apart from them, as differences.
    pub fn has_delta_lengths(&self) -> bool {
        matches!(self.encoding, encoding::DELTA_LENGTH_BYTE_ARRAY | encoding::DELTA_BYTE_ARRAY)
    }

    /// What the parquet crate takes for those, which it decodes all at once.
    pub fn lengths_bytes(&self) -> u64 {
        if self.has_delta_lengths() { 8 * self.values } else { 0 }
    }
}

/// The numbers and booleans of a struct, by their ids.
type Numbers = [Option<u32>; 8];

/// Reads a struct. The one that is nested in it, if any, goes to `inner`.
fn read_numbers(input: &mut impl Read, mut inner: Option<&mut Numbers>) -> io::Result<Numbers> {
    let mut numbers = Numbers::default();
    let mut fields = Fields::default();
    while let Some((id, field_type)) = fields.next(input)? {
        let number = match (field_type, &mut inner) {
            (1 | 2, _) => u32::from(field_type == thrift::TRUE),
            (4..=6, _) => thrift::read_signed(input)? as u32,
            (thrift::STRUCT, Some(inner)) if (5..=8).contains(&id) => {
                **inner = read_numbers(input, None)?;
                continue;
            }
            _ => {
                thrift::skip(input, field_type)?;
                continue;
            }
        };
        if let Some(place) = numbers.get_mut(id as usize) {
            *place = Some(number);
        }
    }
    Ok(numbers)
}

/// The headers of a chunk's dictionary and data pages.
pub struct Headers {
    file: FileReader,
    next: u64,
    end: u64,
    is_compressed: bool,
    /// How many have been passed over.
    index_pages: u64,
}

impl Headers {
    pub fn of(file: &FileReader, chunk: &ColumnChunkMetaData) -> Self {
        let (start, len) = chunk.byte_range();
        let is_compressed = chunk.compression() != Compression::UNCOMPRESSED;
        Self { file: file.clone(), next: start, end: start + len, is_compressed, index_pages: 0 }
    }

    pub fn next(&mut self) -> Result<Option<Header>> {
        let invalid = || ParquetError::General("a page's header is invalid".to_owned());
        while self.next < self.end {
            let mut input = BufReader::with_capacity(HEADER_BYTES, self.file.at(self.next));
            let mut inner = Numbers::default();
            let outer = read_numbers(&mut input, Some(&mut inner))?;
            let size =
                |number: Option<u32>| number.filter(|number| number >> 31 == 0).ok_or_else(invalid);
            let start = input.stream_position()?;
            let stored_bytes = size(outer[3])?.into();
            self.next = start + stored_bytes;
            if self.next > self.end.min(self.file.len()) {
                return Err(invalid());
            }
            let (kind, encoding) = match outer[1] {
                Some(0) => {
                    (PageKind::V1 { level_encodings: [size(inner[4])?, size(inner[3])?] }, inner[2])
                }
                // An index page, which nobody uses.
                Some(1) => {
                    self.index_pages += 1;
                    continue;
                }
                Some(2) => (PageKind::Dictionary, inner[2]),
                Some(3) => {
                    let level_bytes = [size(inner[6])?.into(), size(inner[5])?.into()];
                    (
                        PageKind::V2 {
                            level_bytes,
                            rows: size(inner[3])?,
                            is_compressed: inner[7] != Some(0),
                        },
                        inner[4],
                    )
                }
                _ => return Err(invalid()),
            };
            return Ok(Some(Header {
                kind,
                start,
                stored_bytes,
                bytes: if self.is_compressed { size(outer[2])?.into() } else { stored_bytes },
                checksum: outer[4],
                values: size(inner[1])?.into(),
                encoding: size(encoding)?,
            }));
        }
        Ok(None)
    }
}

/// A chunk's pages, each of which is read or skipped once its header is known.
pub struct Pages {
    headers: Headers,
    peeked: Option<Header>,
    max_levels: [u8; 2],
    reader: SerializedPageReader<FileReader>,
    /// The parquet crate refuses most pages that Hadoop's LZ4 has cut into several blocks, so it is
    /// told that such a chunk is not compressed.
    has_older_lz4: bool,
}

impl Pages {
    pub fn of(file: &FileReader, chunk: &ColumnChunkMetaData) -> Result<Self> {
        let has_older_lz4 = chunk.compression() == Compression::LZ4;
        let open = |chunk: &_| SerializedPageReader::new(Arc::new(file.clone()), chunk, 0, None);
        let reader = if has_older_lz4 {
            open(&chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?)?
        } else {
            open(chunk)?
        };
        Ok(Self {
            headers: Headers::of(file, chunk),
            peeked: None,
            max_levels: max_levels(chunk),
            reader,
            has_older_lz4,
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
        if self.has_older_lz4 {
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

/// The greatest repetition and definition levels.
pub fn max_levels(chunk: &ColumnChunkMetaData) -> [u8; 2] {
    let column = chunk.column_descr();
    [column.max_rep_level() as u8, column.max_def_level() as u8]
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
