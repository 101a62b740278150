//! Decodes a column chunk one entry at a time, in little memory however large its pages are.
//!
//! This is several times slower than the parquet crate, which holds a whole page and a whole
//! dictionary. It serves to measure a chunk, and to write it again in small pages.

use std::path::Path;

use parquet::basic::{Compression, Type as Physical};
use parquet::file::metadata::ColumnChunkMetaData;

use super::codecs::{FarCopy, decompress_page};
use super::headers::{Header, PageKind};
use super::levels::{count_present, max_levels, next_level, take_levels};
use super::pages::{Pages, value_width};
use super::values::{Dictionary, Values};
use crate::error::Decoded;
use crate::storage::FileReader;
use crate::workspace::{Sections, Workspace, pour};

/// A larger page is decompressed to a temporary file.
const MAX_PAGE_BYTES: u64 = 4 << 20;
/// A longer value needs the workspace's leave.
const SHORT_VALUE_BYTES: u64 = 1 << 20;

/// A value, a null or an empty list.
pub struct Entry<'a> {
    /// Its repetition level, which is 0 at the start of a row, and its definition level.
    pub levels: [u8; 2],
    pub value: Option<&'a [u8]>,
}

/// A column chunk, with all that it takes to read it.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub path: &'a Path,
    pub file: &'a FileReader,
    pub metadata: &'a ColumnChunkMetaData,
    pub workspace: &'a dyn Workspace,
}

impl Chunk<'_> {
    /// Gives the entries to `visit`, for as long as that says to go on.
    pub fn for_each_entry(self, visit: impl FnMut(Entry<'_>) -> Decoded<bool>) -> Decoded<()> {
        self.go_through(true, visit)
    }

    /// As [`for_each_entry`](Self::for_each_entry), but leaves out the values, which saves decoding them.
    pub fn for_each_level(self, visit: impl FnMut(Entry<'_>) -> Decoded<bool>) -> Decoded<()> {
        self.go_through(false, visit)
    }

    fn go_through(
        self,
        wants_values: bool,
        mut visit: impl FnMut(Entry<'_>) -> Decoded<bool>,
    ) -> Decoded<()> {
        let max_levels = max_levels(self.metadata);
        let width = value_width(self.metadata);
        let permit = |len: u64| -> Decoded<()> {
            if width.is_some_and(|width| width != len) {
                return Err("a value does not have its column's length".into());
            }
            if len > SHORT_VALUE_BYTES {
                self.workspace.require_row(len, self.path)?;
            }
            Ok(())
        };
        let mut pages = Pages::of(self.file, self.metadata)?;
        let mut dictionary = None;
        let mut value = Vec::new();
        while let Some(header) = pages.peek()? {
            let mut data = self.open(&mut pages, &header)?;
            if header.kind == PageKind::Dictionary {
                let what = || format!("a dictionary of {} values", header.values);
                self.workspace.require(
                    if width.is_none() { 8 * header.values } else { 0 },
                    self.path,
                    what,
                )?;
                dictionary = Some(Dictionary::new(data, header.values, self.metadata)?);
                continue;
            }
            let mut repetitions = take_levels(&mut data, &header, 0, max_levels[0])?;
            let present = count_present(data.clone(), &header, max_levels[1])?;
            let mut definitions = take_levels(&mut data, &header, 1, max_levels[1])?;
            // A page of nulls may end with its levels.
            let mut values = None;
            for _ in 0..header.values {
                let levels = [next_level(&mut repetitions)?, next_level(&mut definitions)?];
                if levels[0] > max_levels[0] || levels[1] > max_levels[1] {
                    return Err("a page has a level that its column does not".into());
                }
                let is_present = wants_values && levels[1] == max_levels[1];
                if is_present {
                    let values = match &mut values {
                        Some(values) => values,
                        None => values.insert(Values::new(
                            &data,
                            present,
                            &header,
                            self.metadata,
                            dictionary.as_ref(),
                        )?),
                    };
                    values.next(&mut value, &permit)?;
                }
                if !visit(Entry { levels, value: is_present.then_some(&value) })? {
                    return Ok(());
                }
            }
            // Nothing else shows that values of a fixed width are out of step.
            if self.metadata.column_type() == Physical::FIXED_LEN_BYTE_ARRAY
                && values.as_mut().map_or(Ok(false), Values::has_more)?
            {
                return Err("a page has more bytes than its values".into());
            }
        }
        Ok(())
    }

    /// Decompresses the page that was peeked at.
    fn open(self, pages: &mut Pages, header: &Header) -> Decoded<FileReader> {
        let bytes = header.bytes.max(header.stored_bytes);
        if bytes > MAX_PAGE_BYTES {
            match self.open_in_steps(header) {
                Ok(page) => {
                    pages.skip()?;
                    return Ok(page);
                }
                Err(error) if error.is::<FarCopy>() => {}
                Err(error) => return Err(error),
            }
        }
        self.workspace.require(2 * bytes, self.path, || format!("a page of {bytes} bytes"))?;
        Ok(FileReader::in_memory(pages.read()?.buffer().clone()))
    }

    /// Decompresses a page to a temporary file.
    fn open_in_steps(self, header: &Header) -> Decoded<FileReader> {
        let codec = self.metadata.compression();
        let stored = self.file.part(header.start, header.stored_bytes)?;
        if let Some(stated) = header.checksum {
            let mut found = crc32fast::Hasher::new();
            pour(stored.at(0), &mut |bytes| {
                found.update(bytes);
                Ok(())
            })?;
            if found.finalize() != stated {
                return Err("a page's checksum is wrong".into());
            }
        }
        if codec == Compression::UNCOMPRESSED {
            return Ok(stored);
        }
        let mut page = Sections::new(self.workspace)?;
        decompress_page(codec, header, &stored, &mut |bytes| Ok(page.write(bytes)?))?;
        Ok(page.finish_section()?)
    }
}
