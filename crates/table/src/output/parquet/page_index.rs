//! The page index of a sorted part, with which a reader skips the pages that a filter rules out.
//!
//! Every column says where its pages lie. Only the sort's keys give the bounds of each page, since
//! those of other columns cost time and rule out little.

use parquet::basic::{BoundaryOrder, Type as Physical};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnIndexBuilder, OffsetIndexBuilder};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::statistics::Statistics;

struct IndexedPage {
    rows: usize,
    /// With its header, and compressed.
    bytes: usize,
    statistics: Option<Statistics>,
}

/// The data pages of one column chunk.
pub struct PageIndex {
    /// How a key's values run from page to page. Other columns have `None`.
    order: Option<BoundaryOrder>,
    pages: Vec<IndexedPage>,
}

impl PageIndex {
    pub fn new(order: Option<BoundaryOrder>) -> Self {
        Self { order, pages: Vec::new() }
    }

    pub fn has_bounds(&self) -> bool {
        self.order.is_some()
    }

    pub fn add(&mut self, rows: usize, bytes: usize, statistics: impl FnOnce() -> Statistics) {
        let statistics = self.has_bounds().then(statistics);
        self.pages.push(IndexedPage { rows, bytes, statistics });
    }

    /// Where the pages lie, if the first is at `offset` in the chunk.
    pub fn offsets(&self, mut offset: i64) -> OffsetIndexMetaData {
        let mut index = OffsetIndexBuilder::new();
        for page in &self.pages {
            index.append_row_count(page.rows as i64);
            index.append_offset_and_size(offset, page.bytes as i32);
            offset += page.bytes as i64;
        }
        index.build()
    }

    /// The bounds of a key's pages, unless one that has values cannot state them.
    pub fn bounds(&self, physical: Physical) -> Result<Option<ColumnIndexMetaData>> {
        let Some(mut order) = self.order else { return Ok(None) };
        let mut index = ColumnIndexBuilder::new(physical);
        for page in &self.pages {
            let Some(statistics) = &page.statistics else { return Ok(None) };
            let nulls = statistics.null_count_opt().unwrap_or(0) as i64;
            match statistics.min_bytes_opt().zip(statistics.max_bytes_opt()) {
                Some((least, greatest)) => {
                    index.append(false, least.to_vec(), greatest.to_vec(), nulls, None);
                    // Strings that were cut may no longer be in order.
                    if !statistics.min_is_exact() || !statistics.max_is_exact() {
                        order = BoundaryOrder::UNORDERED;
                    }
                }
                None if nulls == page.rows as i64 => {
                    index.append(true, Vec::new(), Vec::new(), nulls, None);
                }
                None => return Ok(None),
            }
        }
        index.set_boundary_order(order);
        index.build().map(Some)
    }
}
