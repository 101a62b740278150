//! Reads the headers of a column chunk's pages, which say how large each is.

use std::io::{self, BufReader, Read, Seek};

use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;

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
    pub index_pages: u64,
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
