//! Writes a column chunk again, to a temporary file, in small plain pages that need no dictionary.
//!
//! Each page follows two little-endian `u32`s: its entries and its length.

use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result;
use parquet::file::reader::ChunkReader;

use super::entries::{Chunk, Entry};
use super::levels::max_levels;
use crate::error::Decoded;
use crate::storage::FileReader;
use crate::thrift::put_varint;
use crate::workspace::Sections;

/// Nulls take no room, so a page also ends at this many entries.
const MAX_ENTRIES: u32 = 1 << 20;
/// Pages are written to the file once they add up to this.
const WRITE_BYTES: usize = 256 << 10;

/// One kind of level, as runs of equal ones.
#[derive(Default)]
struct Levels {
    runs: Vec<u8>,
    level: u8,
    repeats: u64,
}

impl Levels {
    fn add(&mut self, level: u8) {
        if level != self.level {
            self.end_run();
            self.level = level;
        }
        self.repeats += 1;
    }

    fn end_run(&mut self) {
        if self.repeats > 0 {
            put_varint(&mut self.runs, std::mem::take(&mut self.repeats) << 1);
            self.runs.push(self.level);
        }
    }
}

pub struct PageWriter<'a> {
    file: &'a mut Sections,
    physical: Physical,
    page_bytes: usize,
    max_levels: [u8; 2],
    levels: [Levels; 2],
    values: Vec<u8>,
    entries: u32,
    unwritten: Vec<u8>,
}

impl<'a> PageWriter<'a> {
    pub fn new(file: &'a mut Sections, chunk: Chunk<'_>, page_bytes: usize) -> Self {
        Self {
            file,
            physical: chunk.metadata.column_type(),
            page_bytes,
            max_levels: max_levels(chunk.metadata),
            levels: Default::default(),
            values: Vec::new(),
            entries: 0,
            unwritten: Vec::new(),
        }
    }

    pub fn add(&mut self, entry: &Entry<'_>) -> Decoded<()> {
        // A long value starts a page, so that a reader does not hold it before its row has come.
        let bytes = self.values.len() + self.levels[0].runs.len() + self.levels[1].runs.len();
        if bytes + entry.value.map_or(0, <[u8]>::len) > self.page_bytes
            || self.entries == MAX_ENTRIES
        {
            self.end_page()?;
        }
        self.entries += 1;
        self.levels[0].add(entry.levels[0]);
        self.levels[1].add(entry.levels[1]);
        if let Some(value) = entry.value {
            if self.physical == Physical::BYTE_ARRAY {
                self.values.extend_from_slice(&(value.len() as u32).to_le_bytes());
            }
            self.values.extend_from_slice(value);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Decoded<SmallPages> {
        self.end_page()?;
        self.file.write(&self.unwritten)?;
        Ok(SmallPages { pages: self.file.finish_section()?, next: 0 })
    }

    fn end_page(&mut self) -> Decoded<()> {
        if self.entries == 0 {
            return Ok(());
        }
        let mut start = Vec::new();
        for (levels, max_level) in self.levels.iter_mut().zip(self.max_levels) {
            levels.end_run();
            if max_level > 0 {
                start.extend_from_slice(&(levels.runs.len() as u32).to_le_bytes());
                start.extend_from_slice(&levels.runs);
            }
            levels.runs.clear();
        }
        if self.physical == Physical::BOOLEAN {
            let pack = |bits: &[u8]| bits.iter().rfold(0, |byte, bit| byte << 1 | bit);
            self.values = self.values.chunks(8).map(pack).collect();
        }
        let len = u32::try_from(start.len() + self.values.len())?;
        self.unwritten.extend_from_slice(&std::mem::take(&mut self.entries).to_le_bytes());
        self.unwritten.extend_from_slice(&len.to_le_bytes());
        self.unwritten.extend_from_slice(&start);
        if self.unwritten.len() + self.values.len() < WRITE_BYTES {
            self.unwritten.extend_from_slice(&self.values);
        } else {
            self.file.write(&self.unwritten)?;
            self.file.write(&self.values)?;
            self.unwritten.clear();
        }
        self.values.clear();
        Ok(())
    }
}

/// The pages of one chunk.
#[derive(Clone)]
pub struct SmallPages {
    pages: FileReader,
    next: u64,
}

impl PageReader for SmallPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if self.next == self.pages.len() {
            return Ok(None);
        }
        let mut start = [[0; 4]; 2];
        self.pages.read_exact_at(start.as_flattened_mut(), self.next)?;
        let [entries, len] = start.map(u32::from_le_bytes);
        let buf = self.pages.get_bytes(self.next + 8, len as usize)?;
        self.next += 8 + u64::from(len);
        Ok(Some(Page::DataPage {
            buf,
            num_values: entries,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        }))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok((self.next < self.pages.len()).then_some(PageMetadata {
            num_rows: None,
            num_levels: None,
            is_dict: false,
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for SmallPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
