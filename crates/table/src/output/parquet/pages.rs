//! Compresses a column chunk's pages, and holds them until their row group is written.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use parquet::basic::{Compression as Codec, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use super::stash::{Stash, Stashed};
use crate::Compression;
use crate::thrift::put_varint;

/// More than a page's header takes.
const HEADER_BYTES: usize = 64;
/// What it takes to keep track of a page in memory. For a page of nulls, that is most of its cost.
const PAGE_OVERHEAD_BYTES: usize = 160;

/// A plain page of this size that Snappy does not shrink stands for the next [`UNTRIED_PAGES`].
const MIN_TRIAL_BYTES: usize = 16 << 10;
const UNTRIED_PAGES: u8 = 7;
/// A literal of Snappy's whose length has three bytes.
const MAX_LITERAL_BYTES: usize = 1 << 24;

/// The start of a Snappy block that is one literal of `len` bytes, with room for those.
fn snappy_literal(len: usize) -> Vec<u8> {
    let mut block = Vec::with_capacity(len + 8);
    put_varint(&mut block, len as u64);
    block.extend(((len as u32 - 1) << 8 | 62 << 2).to_le_bytes());
    block
}

/// The quickest.
const DEFAULT_ZSTD_LEVEL: i32 = 1;

pub fn parquet_codec(codec: Compression, level: Option<i32>) -> Codec {
    match codec {
        Compression::Snappy => Codec::SNAPPY,
        Compression::Zstd => {
            Codec::ZSTD(ZstdLevel::try_new(level.unwrap_or(DEFAULT_ZSTD_LEVEL)).unwrap_or_default())
        }
        Compression::Lz4 => Codec::LZ4_RAW,
        Compression::None => Codec::UNCOMPRESSED,
    }
}

/// A codec, with what it keeps from page to page.
pub struct Compressor {
    pub codec: Compression,
    level: Option<i32>,
    snappy: snap::raw::Encoder,
    zstd: Option<zstd::bulk::Compressor<'static>>,
    out: Vec<u8>,
}

impl Compressor {
    pub fn new(codec: Compression, level: Option<i32>) -> Self {
        Self { codec, level, snappy: snap::raw::Encoder::new(), zstd: None, out: Vec::new() }
    }

    fn compress(&mut self, page: &[u8]) -> Result<Bytes> {
        // Snappy's worst case is the largest of the three.
        let most = page.len() + page.len() / 6 + 1024;
        if i32::try_from(most).is_err() {
            return Err(ParquetError::General("a value is too long for a Parquet page".to_owned()));
        }
        self.out.resize(self.out.len().max(most), 0);
        let len = match self.codec {
            Compression::None => return Ok(Bytes::copy_from_slice(page)),
            Compression::Snappy => self.snappy.compress(page, &mut self.out)?,
            Compression::Lz4 => {
                lz4_flex::block::compress_into(page, &mut self.out).map_err(io::Error::other)?
            }
            Compression::Zstd => {
                let zstd = match &mut self.zstd {
                    Some(zstd) => zstd,
                    None => self.zstd.insert(zstd::bulk::Compressor::new(
                        self.level.unwrap_or(DEFAULT_ZSTD_LEVEL),
                    )?),
                };
                zstd.compress_to_buffer(page, &mut self.out[..])?
            }
        };
        Ok(Bytes::copy_from_slice(&self.out[..len]))
    }
}

/// Pages with their headers, in the order of the file.
#[derive(Clone, Default)]
pub struct Pages {
    /// Each header, and then its body.
    pages: VecDeque<Stashed>,
    pub bytes: usize,
    pub uncompressed_bytes: usize,
    /// So many of the next plain pages are not tried with Snappy, since the last has not shrunk.
    untried: u8,
}

impl Pages {
    /// What the pages take if all are held.
    pub fn memory_bytes(&self) -> usize {
        self.bytes + self.pages.len() / 2 * PAGE_OVERHEAD_BYTES
    }

    pub fn add_data(
        &mut self,
        page: &[u8],
        entries: usize,
        encoding: Encoding,
        compressor: &mut Compressor,
        stash: &Stash,
    ) -> Result<()> {
        self.add_stored(compressor.compress(page)?, page.len(), entries, encoding, stash)
    }

    /// Adds a page of the `levels` and of the values that `put` appends, which may be known to have so
    /// many `bytes`. Values such as embeddings do not compress, and are then copied only once.
    pub fn add_plain(
        &mut self,
        levels: &mut Vec<u8>,
        bytes: Option<usize>,
        put: impl FnOnce(&mut Vec<u8>),
        entries: usize,
        compressor: &mut Compressor,
        stash: &Stash,
    ) -> Result<()> {
        let len = bytes.map_or(0, |bytes| levels.len() + bytes);
        if self.untried > 0 && (1..=MAX_LITERAL_BYTES).contains(&len) {
            self.untried -= 1;
            let mut stored = snappy_literal(len);
            let due = stored.len() + len;
            stored.extend_from_slice(levels);
            put(&mut stored);
            if stored.len() != due {
                return Err(ParquetError::General(
                    "a page has another size than was measured".to_owned(),
                ));
            }
            return self.add_stored(stored.into(), len, entries, Encoding::PLAIN, stash);
        }
        put(levels);
        let stored = compressor.compress(levels)?;
        if compressor.codec == Compression::Snappy
            && len >= MIN_TRIAL_BYTES
            && stored.len() >= len - len / 100
        {
            self.untried = UNTRIED_PAGES;
        }
        self.add_stored(stored, levels.len(), entries, Encoding::PLAIN, stash)
    }

    fn add_stored(
        &mut self,
        buf: Bytes,
        plain_bytes: usize,
        entries: usize,
        encoding: Encoding,
        stash: &Stash,
    ) -> Result<()> {
        let data = Page::DataPage {
            buf,
            num_values: entries as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let [header, body] = self.frame(data, plain_bytes)?;
        stash.hold(PAGE_OVERHEAD_BYTES);
        self.pages.extend([Stashed::Held(header), stash.put(body)?]);
        Ok(())
    }

    /// Puts the dictionary first, and gives where the data pages now start.
    pub fn add_dictionary(
        &mut self,
        page: &[u8],
        entries: usize,
        compressor: &mut Compressor,
    ) -> Result<usize> {
        let (buf, num_values) = (compressor.compress(page)?, entries as u32);
        let dictionary =
            Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
        let [header, body] = self.frame(dictionary, page.len())?;
        let len = header.len() + body.len();
        self.pages.push_front(Stashed::Held(body));
        self.pages.push_front(Stashed::Held(header));
        Ok(len)
    }

    /// Gives a page's header and its body.
    fn frame(&mut self, page: Page, plain_bytes: usize) -> Result<[Bytes; 2]> {
        let body = page.buffer().clone();
        let mut sink = TrackedWrite::new(Start(Vec::with_capacity(HEADER_BYTES)));
        let written = SerializedPageWriter::new(&mut sink)
            .write_page(CompressedPage::new(page, plain_bytes))?;
        self.bytes += written.compressed_size;
        self.uncompressed_bytes += written.uncompressed_size;
        let Start(mut header) = sink.into_inner()?;
        header.truncate(written.compressed_size - body.len());
        Ok([header.into(), body])
    }
}

/// Keeps only so much of what is written as holds a header, which spares a copy of the page.
struct Start(Vec<u8>);

impl Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes.iter().take(HEADER_BYTES - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Pages {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(page) = self.pages.pop_front() {
            let mut page = page.load()?;
            if page.is_empty() {
                continue;
            }
            let len = page.len().min(into.len());
            page.copy_to_slice(&mut into[..len]);
            self.pages.push_front(Stashed::Held(page));
            return Ok(len);
        }
        Ok(0)
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.bytes as u64
    }
}

impl ChunkReader for Pages {
    type T = Self;

    fn get_read(&self, start: u64) -> Result<Self> {
        let mut reader = self.clone();
        io::copy(&mut (&mut reader).take(start), &mut io::sink())?;
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
