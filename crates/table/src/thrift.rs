//! Finds its way through Thrift's compact encoding, in which Parquet has its footer and page headers.
//!
//! The parquet crate decodes a footer only as a whole, and a page's header only with its page. This is
//! just enough to take one row group out of a footer, and to learn a page's size before reading it.

use std::io::{self, Read};

use crate::limits::MAX_NESTING;

/// The types of values. A field's boolean is in its type.
pub const TRUE: u8 = 1;
pub const LIST: u8 = 9;
pub const STRUCT: u8 = 12;

/// The fields of Parquet's `FileMetaData`.
pub const ROWS_FIELD: i64 = 3;
pub const ROW_GROUPS_FIELD: i64 = 4;

pub fn read_byte(input: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte)?;
    Ok(byte[0])
}

/// Reads a number that is stored seven bits at a time, from the lowest.
pub fn read_varint(input: &mut impl Read) -> io::Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = read_byte(input)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(io::Error::other("a number is too long"))
}

/// Reads a varint whose lowest bit is its sign.
pub fn read_signed(input: &mut impl Read) -> io::Result<i64> {
    let number = read_varint(input)?;
    Ok((number >> 1).cast_signed() ^ -(number & 1).cast_signed())
}

pub fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Starts a list of so many structs.
pub fn put_list(out: &mut Vec<u8>, len: u64) {
    out.push((len.min(15) as u8) << 4 | STRUCT);
    if len >= 15 {
        put_varint(out, len);
    }
}

/// Reads the start of a list, and gives its length and the type of its items.
pub fn read_list(input: &mut impl Read) -> io::Result<(u64, u8)> {
    let start = read_byte(input)?;
    let len = if start >> 4 == 15 { read_varint(input)? } else { (start >> 4).into() };
    Ok((len, start & 15))
}

/// Goes through the fields of one struct.
#[derive(Default)]
pub struct Fields {
    last_id: i64,
}

impl Fields {
    /// The next field's id and type. The caller reads or skips its value.
    pub fn next(&mut self, input: &mut impl Read) -> io::Result<Option<(i64, u8)>> {
        let start = read_byte(input)?;
        if start & 15 == 0 {
            return Ok(None);
        }
        self.last_id = match start >> 4 {
            0 => read_signed(input)?,
            step => self.last_id.saturating_add(step.into()),
        };
        Ok(Some((self.last_id, start & 15)))
    }
}

/// Passes over a field's value.
pub fn skip(input: &mut impl Read, value_type: u8) -> io::Result<()> {
    skip_within(input, value_type, MAX_NESTING)
}

fn skip_within<Input: Read>(input: &mut Input, value_type: u8, depth: usize) -> io::Result<()> {
    let depth =
        depth.checked_sub(1).ok_or_else(|| io::Error::other("its metadata nests too deep"))?;
    // Unlike a field's, an item's boolean takes a byte.
    let skip_item = |input: &mut Input, item_type: u8| skip_within(input, item_type.max(3), depth);
    match value_type {
        1 | 2 => Ok(()),
        3 => read_byte(input).map(drop),
        4..=6 => read_varint(input).map(drop),
        7 => skip_bytes(input, 8),
        8 => read_varint(input).and_then(|len| skip_bytes(input, len)),
        LIST | 10 => {
            let (len, item_type) = read_list(input)?;
            (0..len).try_for_each(|_| skip_item(input, item_type))
        }
        11 => {
            let len = read_varint(input)?;
            let types = if len > 0 { read_byte(input)? } else { 0 };
            (0..len).try_for_each(|_| {
                skip_item(input, types >> 4).and_then(|()| skip_item(input, types & 15))
            })
        }
        STRUCT => {
            let mut fields = Fields::default();
            while let Some((_, field_type)) = fields.next(input)? {
                skip_within(input, field_type, depth)?;
            }
            Ok(())
        }
        13 => skip_bytes(input, 16),
        _ => Err(io::Error::other("its metadata has a value of no known type")),
    }
}

fn skip_bytes(input: &mut impl Read, mut len: u64) -> io::Result<()> {
    let mut unwanted = [0; 64];
    while len > 0 {
        let step = len.min(64);
        input.read_exact(&mut unwanted[..step as usize])?;
        len -= step;
    }
    Ok(())
}
