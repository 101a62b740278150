//! Reads a column of fixed-size lists without nulls, such as embeddings, as one flat column of its items.
//!
//! Decoding two levels for every item would take longer than the items do. Here their runs are only
//! checked. Any that show a null or another length are an error, upon which the column is read as usual.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{Encoding, Repetition};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{SchemaDescriptor, Type};

use super::levels::max_levels;
use crate::thrift::read_varint;

/// The item and the size of a chunk's lists, if its footer allows that none of so many `rows` has a null.
pub fn without_nulls(
    plain: &DataType,
    chunk: &ColumnChunkMetaData,
    rows: i64,
) -> Option<(FieldRef, usize)> {
    let DataType::FixedSizeList(item, size @ 2..) = plain else { return None };
    let nulls = chunk.statistics().and_then(|statistics| statistics.null_count_opt());
    let is_full =
        rows.checked_mul((*size).into()) == Some(chunk.num_values()) && nulls.unwrap_or(0) == 0;
    let is_simple = item.data_type().is_numeric() && chunk.column_descr().max_rep_level() == 1;
    (is_full && is_simple).then(|| (item.clone(), *size as usize))
}

/// Has the parquet crate take a chunk's items for the one column of a file, which has no levels.
pub fn as_flat_column(item: &Field, chunk: &ColumnChunkMetaData) -> Result<FieldLevels> {
    let stored = chunk.column_descr();
    let leaf = Type::primitive_type_builder(item.name(), stored.physical_type())
        .with_repetition(Repetition::REQUIRED)
        .with_logical_type(stored.logical_type_ref().cloned())
        .with_converted_type(stored.converted_type())
        .with_length(stored.type_length())
        .with_precision(stored.type_precision())
        .with_scale(stored.type_scale());
    let root = Type::group_type_builder("").with_fields(vec![Arc::new(leaf.build()?)]).build()?;
    let fields = Fields::from(vec![item.clone().with_nullable(false)]);
    parquet_to_arrow_field_levels(
        &SchemaDescriptor::new(Arc::new(root)),
        ProjectionMask::all(),
        Some(&fields),
    )
}

/// A chunk's pages without their levels.
pub struct ItemPages {
    pages: Box<dyn PageReader>,
    size: u64,
    /// The definition level of an item that is there.
    present: u8,
    /// The items of the present list that have been seen.
    seen: u64,
}

impl ItemPages {
    pub fn new(pages: Box<dyn PageReader>, chunk: &ColumnChunkMetaData, size: usize) -> Self {
        Self { pages, size: size as u64, present: max_levels(chunk)[1], seen: 0 }
    }

    /// `None` unless a page's levels are those of full lists.
    fn strip(&mut self, page: Page) -> Option<Page> {
        let mut rest = &page.buffer()[..];
        let [repetitions, definitions] = match page {
            Page::DictionaryPage { .. } => return Some(page),
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                ..
            } => [(); 2].map(|()| {
                let len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
                rest.split_off(..len as usize)
            }),
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                [rep_levels_byte_len, def_levels_byte_len].map(|len| rest.split_off(..len as usize))
            }
            Page::DataPage { .. } => return None,
        };
        let (num_values, present) = (page.num_values(), self.present);
        all_runs(definitions?, present.checked_ilog2()? + 1, num_values, |level, _| {
            level == present
        })?;
        all_runs(repetitions?, 1, num_values, |level, len| {
            let fits = match level {
                0 => self.seen == 0 && len == 1,
                _ => self.seen > 0 && self.seen + len <= self.size,
            };
            self.seen = if self.seen + len == self.size { 0 } else { self.seen + len };
            fits
        })?;
        Some(Page::DataPage {
            buf: page.buffer().slice_ref(rest),
            num_values,
            encoding: page.encoding(),
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }
}

/// `Some` if there are `count` levels of this `width`, and each run of one level `fits`, with its length.
fn all_runs(
    mut levels: &[u8],
    width: u32,
    count: u32,
    mut fits: impl FnMut(u8, u64) -> bool,
) -> Option<()> {
    let mut left = u64::from(count);
    while left > 0 {
        let header = read_varint(&mut levels).ok()?;
        if header & 1 == 0 {
            let (level, len) = (*levels.split_off_first()?, left.min(header >> 1));
            (len == 0 || fits(level, len)).then_some(())?;
            left -= len;
            continue;
        }
        for _ in 0..(header >> 1).min(left.div_ceil(8)) {
            let bytes = levels.split_off(..width as usize)?;
            let group = bytes.iter().rfold(0, |group, byte| group << 8 | u64::from(*byte));
            let len = left.min(8);
            let level = |place: u32| (group >> (place * width) & ((1 << width) - 1)) as u8;
            (0..len as u32).all(|place| fits(level(place), 1)).then_some(())?;
            left -= len;
        }
    }
    Some(())
}

impl PageReader for ItemPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let uneven = || ParquetError::General("its lists are not all full".to_owned());
        self.pages.get_next_page()?.map(|page| self.strip(page).ok_or_else(uneven)).transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.pages.peek_next_page()?.map(|page| PageMetadata { num_rows: None, ..page }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for ItemPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
