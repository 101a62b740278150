//! Decodes a page's values one at a time, in any of Parquet's encodings.

use std::io::{BufRead, BufReader, Read};

use parquet::basic::Type as Physical;
use parquet::file::metadata::ColumnChunkMetaData;

use super::headers::{Header, encoding};
use super::numbers::{Deltas, Runs};
use super::pages::value_width;
use crate::error::Decoded;
use crate::storage::FileReader;
use crate::thrift::read_byte;

/// The widest values that are read from one stream for each of their bytes.
const MAX_SPLIT_WIDTH: u64 = 4096;
/// The buffer of each of those streams.
const SPLIT_BUFFER_BYTES: usize = 1 << 10;

/// Is asked before a value of so many bytes is read.
pub type Permit<'a> = &'a dyn Fn(u64) -> Decoded<()>;

/// A chunk's dictionary, wherever its page is.
pub struct Dictionary {
    page: FileReader,
    width: Option<u64>,
    /// If the values vary: where each starts, with its length, and where the last one ends.
    bounds: Vec<u32>,
}

impl Dictionary {
    pub fn new(page: FileReader, values: u64, chunk: &ColumnChunkMetaData) -> Decoded<Self> {
        let width = plain_width(&page, values, chunk)?;

        let mut bounds = vec![0u32];
        let mut input = page.buffered();
        let mut end = 0;
        for _ in 0..if width.is_none() { values } else { 0 } {
            let len = read_length(&mut input)?;
            input.seek_relative(len as i64)?;
            end += 4 + len;
            bounds.push(end.try_into()?);
        }
        Ok(Self { page, width, bounds })
    }

    /// Where a value starts in the page, and its length.
    fn find(&self, index: u64) -> Option<(u64, u64)> {
        if let Some(width) = self.width {
            return Some((index.checked_mul(width)?, width));
        }
        let [start, end] = self.bounds.get(index as usize..)?.first_chunk()?.map(u64::from);
        Some((start + 4, end - start - 4))
    }
}

/// The width of a plain page's values, or `None` if each follows its length. Some old writers put a
/// length before values of a fixed width too, which only the size of the page shows.
fn plain_width(
    page: &FileReader,
    values: u64,
    chunk: &ColumnChunkMetaData,
) -> Decoded<Option<u64>> {
    let Some(width) = value_width(chunk) else { return Ok(None) };
    let has_lengths = chunk.column_type() == Physical::FIXED_LEN_BYTE_ARRAY
        && values > 0
        && page.len() == values * (width + 4)
        && u64::from(page.u32_at(0)?) == width;
    Ok((!has_lengths).then_some(width))
}

fn read_length(input: &mut impl Read) -> Decoded<u64> {
    let mut len = [0; 4];
    input.read_exact(&mut len)?;
    Ok(u32::from_le_bytes(len).into())
}

/// Refuses a length that only damage explains, before memory is asked for it.
fn within(page: &BufReader<FileReader>, len: u64) -> Decoded<u64> {
    if len > page.get_ref().len() {
        return Err("a value is longer than its page".into());
    }
    Ok(len)
}

pub enum Values<'a> {
    /// With their width, or each after its length.
    Plain(BufReader<FileReader>, Option<u64>),
    Booleans(Runs),
    Indices(Runs, &'a Dictionary),
    /// With their width.
    Numbers(Deltas, u64),
    /// Each value has a prefix of the one before, if there are `prefixes`, and then a suffix of its own.
    Strings {
        prefixes: Option<Box<Deltas>>,
        suffixes: Deltas,
        text: BufReader<FileReader>,
    },
    Split(Vec<BufReader<FileReader>>),
}

impl<'a> Values<'a> {
    /// `data` is what follows the page's levels, and has so many values that are `present`.
    pub fn new(
        data: &FileReader,
        present: u64,
        header: &Header,
        chunk: &ColumnChunkMetaData,
        dictionary: Option<&'a Dictionary>,
    ) -> Decoded<Self> {
        let strings = |prefixes, data: &FileReader| -> Decoded<_> {
            let text = Deltas::rest_of(data, header.values)?.buffered();
            Ok(Self::Strings { prefixes, suffixes: Deltas::new(data)?, text })
        };
        let is_boolean = chunk.column_type() == Physical::BOOLEAN;
        Ok(match (header.encoding, value_width(chunk)) {
            (encoding::PLAIN, _) if is_boolean => Self::Booleans(Runs::packed(data, 1)),
            (encoding::RLE, _) if is_boolean => Self::Booleans(Runs::new(&data.rest(4)?, 1)),
            (encoding::PLAIN, _) => {
                Self::Plain(data.buffered(), plain_width(data, present, chunk)?)
            }
            (encoding::PLAIN_DICTIONARY | encoding::RLE_DICTIONARY, _) if !is_boolean => {
                let indices = Runs::new(&data.rest(1)?, read_byte(&mut data.at(0))?.into());
                Self::Indices(indices, dictionary.ok_or("a dictionary is missing")?)
            }
            (encoding::DELTA_BINARY_PACKED, Some(width @ (4 | 8))) => {
                Self::Numbers(Deltas::new(data)?, width)
            }
            (encoding::DELTA_LENGTH_BYTE_ARRAY, _) => strings(None, data)?,
            (encoding::DELTA_BYTE_ARRAY, _) => {
                strings(Some(Box::new(Deltas::new(data)?)), &Deltas::rest_of(data, header.values)?)?
            }
            (encoding::BYTE_STREAM_SPLIT, Some(width @ 1..=MAX_SPLIT_WIDTH)) => {
                let len = data.len() / width;
                let streams = (0..width).map(|byte| {
                    Ok(BufReader::with_capacity(SPLIT_BUFFER_BYTES, data.part(byte * len, len)?))
                });
                Self::Split(streams.collect::<Decoded<_>>()?)
            }
            (other, _) => {
                return Err(format!(
                    "a page has the encoding {other}, which does not fit its column"
                )
                .into());
            }
        })
    }

    /// Replaces `value`, which is the one before, with the next. A boolean is one byte.
    pub fn next(&mut self, value: &mut Vec<u8>, permit: Permit<'_>) -> Decoded<()> {
        let resize =
            |value: &mut Vec<u8>, len: u64| permit(len).map(|()| value.resize(len as usize, 0));
        match self {
            Self::Plain(input, width) => {
                let len = width.map_or_else(|| read_length(input), Ok)?;
                resize(value, within(input, len)?)?;
                input.read_exact(value)?;
            }
            Self::Booleans(bits) => {
                value.clear();
                value.push(bits.next()? as u8 & 1);
            }
            Self::Indices(indices, dictionary) => {
                let (start, len) =
                    dictionary.find(indices.next()?).ok_or("a value is not in its dictionary")?;
                resize(value, len)?;
                dictionary.page.read_exact_at(value, start)?;
            }
            Self::Numbers(numbers, width) => {
                value.clear();
                value.extend_from_slice(&numbers.next()?.to_le_bytes()[..*width as usize]);
            }
            Self::Strings { prefixes, suffixes, text } => {
                // Lengths have 32 bits, and their differences wrap.
                let prefix = prefixes.as_mut().map_or(Ok(0), |prefixes| prefixes.next())? as u32;
                if prefix as usize > value.len() {
                    return Err("a value repeats more than came before it".into());
                }
                let suffix = within(text, (suffixes.next()? as u32).into())?;
                resize(value, u64::from(prefix) + suffix)?;
                text.read_exact(&mut value[prefix as usize..])?;
            }
            Self::Split(streams) => {
                value.clear();
                for stream in streams {
                    value.push(read_byte(stream)?);
                }
            }
        }
        Ok(())
    }

    /// Whether a plain page has more than padding after the values that were read.
    pub fn has_more(&mut self) -> Decoded<bool> {
        let Self::Plain(input, _) = self else { return Ok(false) };
        Ok(input.fill_buf()?.iter().any(|byte| *byte != 0))
    }
}

#[cfg(test)]
mod tests {
    use parquet::schema::parser::parse_message_type;
    use parquet::schema::types::SchemaDescriptor;

    use super::*;

    #[test]
    fn only_a_pages_size_shows_lengths_before_values_of_a_fixed_width() {
        let schema = parse_message_type("message m { required fixed_len_byte_array(4) id; }");
        let column = SchemaDescriptor::new(schema.unwrap().into()).column(0);
        let chunk = ColumnChunkMetaData::builder(column).build().unwrap();
        let page = || FileReader::in_memory(b"\x04\0\0\0abcd\x04\0\0\0efgh"[..].into());
        let second = |values| Dictionary::new(page(), values, &chunk).unwrap().find(1);
        assert_eq!(second(2), Some((12, 4)));
        assert_eq!(second(4), Some((4, 4)));
    }
}
