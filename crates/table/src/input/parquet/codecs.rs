//! Decompresses pages, and those that are too large for memory a little at a time.
//!
//! Parquet uses the bare forms of Snappy and LZ4, which their libraries only decompress all at once.

use std::io::{BufRead, Read};

use bytes::Bytes;
use overhand_buffer::BufferMut;
use parquet::basic::Compression;

use super::headers::{Header, PageKind};
use crate::error::Decoded;
use crate::storage::FileReader;
use crate::thrift::{read_byte, read_varint};
use crate::workspace::pour;

/// How far back a copy may reach. The usual compressors of both kinds stay within 64 KiB.
const HISTORY_BYTES: usize = 256 << 10;
/// What is decompressed goes on in steps of this size.
const STEP_BYTES: usize = 1 << 20;
/// The start of LZ4's own framing.
const LZ4_FRAME_MAGIC: u32 = 0x184D_2204;
const WRONG_SIZE: &str = "a page does not have the size that it says";

/// A copy that reaches back beyond [`HISTORY_BYTES`]. Snappy allows it, so the page may be sound.
#[derive(Debug, thiserror::Error)]
#[error("a page repeats bytes from far back")]
pub struct FarCopy;

type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Decoded<()>;

/// Gives `sink` a page's levels and values, and never more bytes than its header states.
pub fn decompress_page(
    mut codec: Compression,
    header: &Header,
    stored: &FileReader,
    sink: Sink<'_>,
) -> Decoded<()> {
    let mut levels = 0;
    if let PageKind::V2 { level_bytes, is_compressed, .. } = header.kind {
        levels = level_bytes[0] + level_bytes[1];
        if !is_compressed {
            codec = Compression::UNCOMPRESSED;
        }
    }
    let mut left = header.bytes;
    let mut write = |bytes: &[u8]| {
        left = left.checked_sub(bytes.len() as u64).ok_or(WRONG_SIZE)?;
        sink(bytes)
    };
    pour(stored.part(0, levels)?, &mut write)?;
    if levels < header.bytes {
        decompress(codec, &stored.rest(levels)?, header.bytes - levels, &mut write)?;
    }
    if left > 0 { Err(WRONG_SIZE.into()) } else { Ok(()) }
}

/// All of a page of Snappy's at once, in a buffer from the pool.
pub fn from_snappy(header: &Header, stored: &Bytes) -> Decoded<Bytes> {
    let levels = match header.kind {
        PageKind::V2 { is_compressed: false, .. } => return Ok(stored.clone()),
        PageKind::V2 { level_bytes, .. } => (level_bytes[0] + level_bytes[1]) as usize,
        _ => 0,
    };
    let mut page = BufferMut::new(header.bytes as usize)?;
    let (stored_levels, block) = stored.split_at_checked(levels).ok_or(WRONG_SIZE)?;
    let (own_levels, values) = page.split_at_mut_checked(levels).ok_or(WRONG_SIZE)?;
    own_levels.copy_from_slice(stored_levels);
    if !values.is_empty() && snap::raw::Decoder::new().decompress(block, values)? != values.len() {
        return Err(WRONG_SIZE.into());
    }
    Ok(page.freeze())
}

/// The result is said to have so many `bytes`.
fn decompress(codec: Compression, stored: &FileReader, bytes: u64, sink: Sink<'_>) -> Decoded<()> {
    let input = stored.buffered();
    match codec {
        Compression::UNCOMPRESSED => pour(input, sink),
        Compression::SNAPPY => snappy(input, Output { recent: Vec::new(), sink }),
        // Under the older name, Hadoop frames its blocks, early Arrow used LZ4's own frames, and
        // fastparquet writes a bare block.
        Compression::LZ4 if stored.u32_at(0).is_ok_and(|start| start == LZ4_FRAME_MAGIC) => {
            pour(lz4_flex::frame::FrameDecoder::new(input), sink)
        }
        Compression::LZ4 if has_hadoop_framing(stored, bytes) => hadoop_lz4(input, sink),
        Compression::LZ4 | Compression::LZ4_RAW => lz4(input, Output { recent: Vec::new(), sink }),
        Compression::GZIP(_) => pour(flate2::bufread::MultiGzDecoder::new(input), sink),
        Compression::ZSTD(_) => pour(zstd::Decoder::with_buffer(input)?, sink),
        Compression::BROTLI(_) => pour(brotli::Decompressor::new(input, 4096), sink),
        Compression::LZO => Err("it is compressed with LZO, which is not supported".into()),
    }
}

/// A bare block starts with a literal, so its first bytes read as a length of 256 MiB or more.
fn has_hadoop_framing(stored: &FileReader, bytes: u64) -> bool {
    let is_within =
        |offset, most| stored.u32_at(offset).is_ok_and(|len| u64::from(len.swap_bytes()) <= most);
    is_within(0, bytes) && is_within(4, stored.len())
}

/// Each of Hadoop's frames is its length, and then blocks that each follow their stored length.
fn hadoop_lz4(mut input: impl BufRead, sink: Sink<'_>) -> Decoded<()> {
    while !input.fill_buf()?.is_empty() {
        let mut left = big_endian(&mut input)?;
        while left > 0 {
            let stored_len = big_endian(&mut input)?;
            let sink = &mut |bytes: &[u8]| {
                left = left.checked_sub(bytes.len() as u64).ok_or(WRONG_SIZE)?;
                sink(bytes)
            };
            lz4(input.by_ref().take(stored_len), Output { recent: Vec::new(), sink })?;
        }
    }
    Ok(())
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

fn big_endian(input: &mut impl Read) -> Decoded<u64> {
    Ok((little_endian(input, 4)? as u32).swap_bytes().into())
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
    use std::io::Write;

    use super::*;

    /// As Hadoop's `BlockCompressorStream` writes it.
    fn in_hadoop_frames(page: &[u8], frame_len: usize, block_len: usize) -> Vec<u8> {
        let mut stored = Vec::new();
        for frame in page.chunks(frame_len) {
            stored.extend((frame.len() as u32).to_be_bytes());
            for block in frame.chunks(block_len).map(lz4_flex::compress) {
                stored.extend((block.len() as u32).to_be_bytes());
                stored.extend(block);
            }
        }
        stored
    }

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
        let mut frames = lz4_flex::frame::FrameEncoder::new(Vec::new());
        frames.write_all(&page).unwrap();
        for (codec, stored) in [
            (Compression::SNAPPY, snappy),
            (Compression::LZ4_RAW, lz4_flex::compress(&page)),
            (Compression::LZ4, lz4_flex::compress(&page)),
            (Compression::LZ4, frames.finish().unwrap()),
            (Compression::LZ4, in_hadoop_frames(&page, 200_000, 200_000)),
            (Compression::LZ4, in_hadoop_frames(&page, 3_000_000, 260_000)),
        ] {
            let stored = FileReader::in_memory(stored.into());
            let mut found = Vec::new();
            let mut sink = |bytes: &[u8]| {
                found.extend_from_slice(bytes);
                Ok(())
            };
            decompress(codec, &stored, page.len() as u64, &mut sink).unwrap();
            assert!(found == page, "{codec:?}");
        }
    }
}
