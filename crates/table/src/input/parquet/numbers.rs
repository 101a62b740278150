//! Decodes Parquet's two ways of packing integers, one number at a time.

use std::io::{BufReader, Read, Seek};

use crate::error::Decoded;
use crate::storage::FileReader;
use crate::thrift::{read_byte, read_signed, read_varint};

/// Reads numbers of any width, from the lowest bit of each byte on.
struct Bits {
    input: BufReader<FileReader>,
    unread: u128,
    unread_bits: u32,
}

impl Bits {
    fn new(input: &FileReader) -> Self {
        Self { input: input.buffered(), unread: 0, unread_bits: 0 }
    }

    fn next(&mut self, width: u32) -> Decoded<u64> {
        if width > 64 {
            return Err("a page's numbers are too wide".into());
        }
        while self.unread_bits < width {
            self.unread |= u128::from(read_byte(&mut self.input)?) << self.unread_bits;
            self.unread_bits += 8;
        }
        let number = self.unread & ((1 << width) - 1);
        self.unread >>= width;
        self.unread_bits -= width;
        Ok(number as u64)
    }
}

/// Runs of one number, and runs of numbers that are packed side by side.
pub struct Runs {
    bits: Bits,
    width: u32,
    left_in_run: u64,
    /// `None` in a packed run.
    repeated: Option<u64>,
}

impl Runs {
    pub fn new(input: &FileReader, width: u32) -> Self {
        Self { bits: Bits::new(input), width, left_in_run: 0, repeated: None }
    }

    /// For numbers that are all packed, with no header.
    pub fn packed(input: &FileReader, width: u32) -> Self {
        Self { left_in_run: u64::MAX, ..Self::new(input, width) }
    }

    pub fn next(&mut self) -> Decoded<u64> {
        while self.left_in_run == 0 {
            let header = read_varint(&mut self.bits.input)?;
            if header & 1 == 1 {
                self.left_in_run = (header >> 1).saturating_mul(8);
                self.repeated = None;
            } else {
                self.left_in_run = header >> 1;
                self.repeated = Some(self.bits.next(self.width.next_multiple_of(8))?);
            }
        }
        self.left_in_run -= 1;
        match self.repeated {
            Some(number) => Ok(number),
            None => self.bits.next(self.width),
        }
    }
}

/// Numbers that are stored as differences, in blocks of *miniblocks* that each have their own width.
pub struct Deltas {
    bits: Bits,
    miniblocks: u64,
    miniblock_len: u64,
    left: u64,
    /// The header has the first number itself.
    is_at_first: bool,
    last: i64,
    least_delta: i64,
    /// Of the present block's miniblocks that are still to come.
    widths: std::vec::IntoIter<u8>,
    width: u32,
    left_in_miniblock: u64,
}

impl Deltas {
    pub fn new(input: &FileReader) -> Decoded<Self> {
        let mut bits = Bits::new(input);
        let block_len = read_varint(&mut bits.input)?;
        let miniblocks = read_varint(&mut bits.input)?;
        let miniblock_len = block_len.checked_div(miniblocks).unwrap_or(0);
        if miniblock_len == 0 || !miniblock_len.is_multiple_of(8) || block_len > 1 << 24 {
            return Err("a page's blocks have an invalid size".into());
        }
        Ok(Self {
            miniblocks,
            miniblock_len,
            left: read_varint(&mut bits.input)?,
            is_at_first: true,
            last: read_signed(&mut bits.input)?,
            least_delta: 0,
            widths: Default::default(),
            width: 0,
            left_in_miniblock: 0,
            bits,
        })
    }

    /// The lengths at the start of `input`, of which there are at `most` so many.
    pub fn of_lengths(input: &FileReader, most: u64) -> Decoded<Self> {
        let lengths = Self::new(input)?;
        if lengths.left > most {
            return Err("a page has too many lengths".into());
        }
        Ok(lengths)
    }

    /// What follows those lengths.
    pub fn rest_of(input: &FileReader, most: u64) -> Decoded<FileReader> {
        let mut lengths = Self::of_lengths(input, most)?;
        for _ in 0..lengths.left.saturating_sub(1).div_ceil(lengths.miniblock_len) {
            lengths.start_miniblock()?;
            lengths.bits.input.seek_relative(lengths.miniblock_bytes().cast_signed())?;
        }
        Ok(input.rest(lengths.bits.input.stream_position()?)?)
    }

    pub fn next(&mut self) -> Decoded<i64> {
        self.left = self.left.checked_sub(1).ok_or("a page has too few values")?;
        if std::mem::take(&mut self.is_at_first) {
            return Ok(self.last);
        }
        if self.left_in_miniblock == 0 {
            self.start_miniblock()?;
        }
        self.left_in_miniblock -= 1;
        let delta = self.least_delta.wrapping_add(self.bits.next(self.width)?.cast_signed());
        self.last = self.last.wrapping_add(delta);
        Ok(self.last)
    }

    fn start_miniblock(&mut self) -> Decoded<()> {
        let input = &mut self.bits.input;
        if self.widths.len() == 0 {
            self.least_delta = read_signed(input)?;
            let mut widths = vec![0; self.miniblocks as usize];
            input.read_exact(&mut widths)?;
            self.widths = widths.into_iter();
        }
        self.width = self.widths.next().unwrap_or(0).into();
        self.left_in_miniblock = self.miniblock_len;
        Ok(())
    }

    /// The size of the present miniblock, with its padding.
    fn miniblock_bytes(&self) -> u64 {
        self.miniblock_len / 8 * u64::from(self.width)
    }
}
