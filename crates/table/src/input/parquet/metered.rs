//! Hands pages to the parquet crate for as long as the workspace has room for the most that they could
//! decode to. That costs no extra reading, and for most files it is all that is needed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;

use super::headers::{Header, PageKind, encoding};
use super::pages::{
    Pages, decoder_bytes, dictionary_strings, entry_bytes, has_even_rows, value_width,
};
use crate::storage::FileReader;
use crate::workspace::Workspace;

/// Adds up what all columns of one row group take.
pub struct Meter {
    workspace: Arc<dyn Workspace>,
    /// The rows of each read.
    read_rows: u64,
    /// What the task has reserved for a batch, apart from the workspace.
    batch_bytes: u64,
    /// The decoders, the dictionaries, and the present pages with what they may add to a read.
    held: AtomicU64,
    /// What the pages that have ended during this read may have added to it.
    passed: AtomicU64,
    has_refused: AtomicBool,
}

impl Meter {
    pub fn new(workspace: Arc<dyn Workspace>, read_rows: u64, batch_bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            workspace,
            read_rows,
            batch_bytes,
            held: 0.into(),
            passed: 0.into(),
            has_refused: false.into(),
        })
    }

    pub fn on_read_started(&self) {
        self.passed.store(0, Relaxed);
    }

    /// Whether a read has failed for want of memory, and not by a fault of the file.
    pub fn has_refused(&self) -> bool {
        self.has_refused.load(Relaxed)
    }

    /// Takes `bytes`, if there is room for them and for `briefly` more.
    fn take(&self, bytes: u64, briefly: u64) -> Result<()> {
        let all = self.held.fetch_add(bytes, Relaxed) + bytes + self.passed.load(Relaxed) + briefly;
        if self.workspace.try_hold(all.saturating_sub(self.batch_bytes)) {
            return Ok(());
        }
        self.has_refused.store(true, Relaxed);
        Err(ParquetError::General("there is no memory for a page".to_owned()))
    }
}

pub struct MeteredPages {
    pages: Pages,
    meter: Arc<Meter>,
    entry_bytes: u64,
    /// What a value takes in a dictionary page. A string has its length at least.
    least_value_bytes: u64,
    has_even_rows: bool,
    has_strings: bool,
    is_in_list: bool,
    longest_in_dictionary: u64,
    page_bytes: u64,
    /// The most that the present page adds to one read.
    decoded_bytes: u64,
}

impl MeteredPages {
    pub fn new(file: &FileReader, chunk: &ColumnChunkMetaData, meter: Arc<Meter>) -> Result<Self> {
        meter.take(decoder_bytes(chunk), 0)?;
        Ok(Self {
            pages: Pages::of(file, chunk)?,
            meter,
            entry_bytes: entry_bytes(chunk),
            least_value_bytes: value_width(chunk).unwrap_or(4),
            has_even_rows: has_even_rows(chunk),
            has_strings: value_width(chunk).is_none(),
            is_in_list: chunk.column_descr().max_rep_level() > 0,
            longest_in_dictionary: 0,
            page_bytes: 0,
            decoded_bytes: 0,
        })
    }

    fn most_decoded(&self, page: &Header) -> u64 {
        // The rows of a read were chosen by the size of such columns.
        if self.has_even_rows {
            return 0;
        }
        let entries =
            if self.is_in_list { page.values } else { page.values.min(self.meter.read_rows) };
        let text = match page.encoding {
            _ if !self.has_strings => 0,
            encoding::PLAIN_DICTIONARY | encoding::RLE_DICTIONARY => {
                entries * self.longest_in_dictionary
            }
            // Each value may repeat all of the one before it.
            encoding::DELTA_BYTE_ARRAY => entries * page.bytes,
            _ => page.bytes,
        };
        entries * self.entry_bytes + text
    }
}

impl PageReader for MeteredPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(header) = self.pages.peek()? else { return Ok(None) };
        if header.kind == PageKind::Dictionary {
            if header.values.saturating_mul(self.least_value_bytes) > header.bytes {
                return Err(ParquetError::General(
                    "a dictionary has fewer values than it says".to_owned(),
                ));
            }
            let offsets = if self.has_strings { 8 * header.values } else { 0 };
            self.meter.take(header.bytes + offsets, header.bytes)?;
            let page = self.pages.read()?;
            if self.has_strings {
                let lengths = dictionary_strings(page.buffer()).map(<[u8]>::len);
                self.longest_in_dictionary = lengths.max().unwrap_or(0) as u64;
            }
            return Ok(Some(page));
        }
        self.meter.held.fetch_sub(self.page_bytes + self.decoded_bytes, Relaxed);
        self.meter.passed.fetch_add(self.decoded_bytes, Relaxed);
        let last_page_bytes =
            std::mem::replace(&mut self.page_bytes, header.bytes + header.lengths_bytes());
        self.decoded_bytes = self.most_decoded(&header);
        self.meter
            .take(self.page_bytes + self.decoded_bytes, last_page_bytes + header.stored_bytes)?;
        self.pages.read().map(Some)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for MeteredPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
