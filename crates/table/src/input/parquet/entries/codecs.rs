//! Decompresses a page that is too large for memory, a little at a time.
//!
//! Parquet uses the bare forms of Snappy and LZ4, which their libraries only decompress all at once.

use std::io::{BufRead, Read};

use parquet::basic::Compression;

use crate::error::Decoded;
use crate::storage::FileReader;
use crate::thrift::{read_byte, read_varint};
use crate::workspace::pour;

/// How far back a copy may reach. The usual compressors of both kinds stay within 64 KiB.
const HISTORY_BYTES: usize = 256 << 10;
/// What is decompressed goes on in steps of this size.
const STEP_BYTES: usize = 1 << 20;

/// A copy that reaches back beyond [`HISTORY_BYTES`]. Snappy allows it, so the page may be sound.
#[derive(Debug, thiserror::Error)]
#[error("a page repeats bytes from far back")]
pub struct FarCopy;

type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Decoded<()>;

pub fn can_stream(codec: Compression) -> bool {
    !matches!(codec, Compression::LZ4 | Compression::LZO)
}

pub fn decompress(codec: Compression, stored: &FileReader, sink: Sink<'_>) -> Decoded<()> {
    let input = stored.buffered();
    match codec {
        Compression::UNCOMPRESSED => pour(input, sink),
        Compression::SNAPPY => snappy(input, Output { recent: Vec::new(), sink }),
        Compression::LZ4_RAW => lz4(input, Output { recent: Vec::new(), sink }),
        Compression::GZIP(_) => pour(flate2::bufread::MultiGzDecoder::new(input), sink),
        Compression::ZSTD(_) => pour(zstd::Decoder::with_buffer(input)?, sink),
        Compression::BROTLI(_) => pour(brotli::Decompressor::new(input, 4096), sink),
        Compression::LZ4 | Compression::LZO => {
            Err("its compression cannot be read in steps".into())
        }
    }
}

/// Output that is made of literal bytes, and of copies of what came before.
struct Output<'a> {
    /// What the sink has not had yet.
    recent: Vec<u8>,
    sink: Sink<'a>,
}

impl Output<'_> {
    fn literal(&mut self, input: &mut impl BufRead, mut len: usize) -> Decoded<()> {
        while len > 0 {
            let buffered = input.fill_buf()?;
            let step = buffered.len().min(len);
            if step == 0 {
                return Err("a page ends too soon".into());
            }
            self.recent.extend_from_slice(&buffered[..step]);
            input.consume(step);
            len -= step;
            self.pass_on()?;
        }
        Ok(())
    }

    fn copy(&mut self, mut distance: usize, mut len: usize) -> Decoded<()> {
        if distance > HISTORY_BYTES {
            return Err(FarCopy.into());
        }
        if distance == 0 || distance > self.recent.len() {
            return Err("a page repeats bytes from too far back".into());
        }
        while len > 0 {
            let step = len.min(distance);
            let start = self.recent.len() - distance;
            self.recent.extend_from_within(start..start + step);
            len -= step;
            // A copy that overlaps itself repeats a pattern, of which there is now twice as much.
            if 2 * distance <= HISTORY_BYTES {
                distance *= 2;
            }
            self.pass_on()?;
        }
        Ok(())
    }

    fn pass_on(&mut self) -> Decoded<()> {
        if self.recent.len() >= STEP_BYTES + HISTORY_BYTES {
            (self.sink)(&self.recent[..STEP_BYTES])?;
            self.recent.drain(..STEP_BYTES);
        }
        Ok(())
    }

    fn finish(self) -> Decoded<()> {
        (self.sink)(&self.recent)
    }
}

fn little_endian(input: &mut impl Read, len: usize) -> Decoded<usize> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes[..len])?;
    Ok(u32::from_le_bytes(bytes) as usize)
}

fn snappy(mut input: impl BufRead, mut output: Output<'_>) -> Decoded<()> {
    // The length, which the page's header has too.
    read_varint(&mut input)?;
    while !input.fill_buf()?.is_empty() {
        let tag = usize::from(read_byte(&mut input)?);
        let size = tag >> 2;
        match tag & 3 {
            0 => {
                let len = if size < 60 { size } else { little_endian(&mut input, size - 59)? };
                output.literal(&mut input, len + 1)?;
            }
            1 => output.copy(size >> 3 << 8 | little_endian(&mut input, 1)?, 4 + (size & 7))?,
            2 => output.copy(little_endian(&mut input, 2)?, size + 1)?,
            _ => output.copy(little_endian(&mut input, 4)?, size + 1)?,
        }
    }
    output.finish()
}

fn lz4(mut input: impl BufRead, mut output: Output<'_>) -> Decoded<()> {
    loop {
        let token = read_byte(&mut input)?;
        let len = lz4_length(&mut input, token >> 4)?;
        output.literal(&mut input, len)?;
        if input.fill_buf()?.is_empty() {
            return output.finish();
        }
        let distance = little_endian(&mut input, 2)?;
        output.copy(distance, 4 + lz4_length(&mut input, token & 15)?)?;
    }
}

/// A length starts as four bits. Each part that is all ones is followed by another byte to add.
fn lz4_length(input: &mut impl Read, start: u8) -> Decoded<usize> {
    let mut len = usize::from(start);
    let mut goes_on = start == 15;
    while goes_on {
        let byte = read_byte(input)?;
        len += usize::from(byte);
        goes_on = byte == u8::MAX;
    }
    Ok(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_equal_what_the_libraries_compressed() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut page = Vec::new();
        while page.len() < 4 * STEP_BYTES {
            let longest = 1 << random.usize(1..18);
            let pattern = Vec::from_iter((0..random.usize(1..longest)).map(|_| random.u8(..)));
            page.extend(
                pattern
                    .iter()
                    .cycle()
                    .take(pattern.len() + random.usize(..600_000) / random.usize(1..50)),
            );
        }
        let snappy = snap::raw::Encoder::new().compress_vec(&page).unwrap();
        for (codec, stored) in
            [(Compression::SNAPPY, snappy), (Compression::LZ4_RAW, lz4_flex::compress(&page))]
        {
            let stored = FileReader::in_memory(stored.into());
            let mut found = Vec::new();
            let mut sink = |bytes: &[u8]| {
                found.extend_from_slice(bytes);
                Ok(())
            };
            decompress(codec, &stored, &mut sink).unwrap();
            assert!(found == page, "{codec:?}");
        }
    }
}
