//! Cuts delimited text into rows and values.
//!
//! The csv crate takes a stray quote in silence, and cannot find a row's end without reading every
//! value. Both matter here.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memrchr2};
use serde::{Deserialize, Serialize};

use super::stream::{line_len, lines_of};
use super::{Fault, TextLayout};
use crate::Quotes;
use crate::limits::{MAX_COLUMNS, MAX_FOOTER_LINES};

/// How values and rows are set apart. It is public for the fuzzer.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub quotes: Quotes,
    /// A space follows each delimiter, and is no part of the value.
    pub spaced: bool,
    /// What starts a line that is no row, and in which a quote means nothing.
    pub comment: Option<u8>,
}

pub type Cells<'a> = Vec<Cow<'a, str>>;

impl Dialect {
    /// The quote that closes a value whose text starts at `at`, and whether it has escapes.
    fn closing(&self, bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
        let start = at;
        loop {
            let found = at
                + match self.quotes {
                    Quotes::Backslash => memchr2(b'"', b'\\', bytes.get(at..)?)?,
                    _ => memchr(b'"', bytes.get(at..)?)?,
                };
            if bytes[found] == b'"' && bytes.get(found + 1) != Some(&b'"') {
                return Some((found, at > start));
            }
            at = found + 2;
        }
    }

    fn skip_spaces(&self, bytes: &[u8], at: usize) -> usize {
        at + bytes[at..].iter().take_while(|byte| self.is_space(**byte)).count()
    }

    fn is_space(&self, byte: u8) -> bool {
        byte == b' ' && self.delimiter != b' '
    }

    fn ends_value(&self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    /// Where the last whole row ends, in bytes that start with a row.
    pub fn last_row_end(&self, bytes: &[u8]) -> Option<usize> {
        let (mut at, mut end) = (0, None);
        loop {
            let quote = memchr(b'"', &bytes[at..])
                .filter(|_| self.quotes != Quotes::None)
                .map(|found| at + found);
            end = memrchr2(b'\n', b'\r', &bytes[at..quote.unwrap_or(bytes.len())])
                .map(|found| at + found + 1)
                .or(end);
            let Some(quote) = quote else { return end };
            at = quote + 1;
            if self.comment == Some(bytes[end.unwrap_or(0)]) {
                let Some(rest) = memchr2(b'\n', b'\r', &bytes[at..]) else { return end };
                at += rest;
            } else if bytes[..quote]
                .iter()
                .rfind(|byte| !self.is_space(**byte))
                .is_none_or(|byte| self.ends_value(*byte))
            {
                let Some((closing, _)) = self.closing(bytes, at) else { return end };
                at = closing + 1;
            }
        }
    }

    fn unescaped(&self, text: &str) -> String {
        let (mut value, mut letters) = (String::with_capacity(text.len()), text.chars().peekable());
        while let Some(letter) = letters.next() {
            let escapes = |next: &char| match letter {
                '\\' => self.quotes == Quotes::Backslash && ['"', '\\'].contains(next),
                _ => letter == '"',
            };
            value.push(letters.next_if(escapes).unwrap_or(letter));
        }
        value
    }

    /// Appends the values of the row at `at`, and gives where the next one starts.
    pub fn row<'a>(
        &self,
        text: &'a str,
        mut at: usize,
        cells: &mut Cells<'a>,
    ) -> Result<usize, String> {
        let (bytes, first) = (text.as_bytes(), cells.len());
        loop {
            let word = self.skip_spaces(bytes, at);
            if bytes.get(word) == Some(&b'"') && self.quotes != Quotes::None {
                let advice = "if the file is whole, try --quotes none or --quotes backslash";
                let (closing, has_escapes) = self
                    .closing(bytes, word + 1)
                    .ok_or_else(|| format!("a quote is never closed; {advice}"))?;
                let value = &text[word + 1..closing];
                at = self.skip_spaces(bytes, closing + 1);
                if bytes.get(at).is_some_and(|byte| !self.ends_value(*byte)) {
                    return Err(format!("there is text after a closing quote; {advice}"));
                }
                cells.push(if has_escapes { self.unescaped(value).into() } else { value.into() });
            } else {
                let start = if self.spaced && cells.len() > first { word.min(at + 1) } else { at };
                at =
                    word + bytes[word..].iter().take_while(|byte| !self.ends_value(**byte)).count();
                cells.push(text[start..at].into());
            }
            if bytes.get(at) != Some(&self.delimiter) {
                return Ok(at + line_len(&bytes[at..]));
            }
            if cells.len() - first > MAX_COLUMNS {
                return Err(format!("it has more values than the limit of {MAX_COLUMNS} columns"));
            }
            at += 1;
        }
    }
}

pub fn is_blank(cell: &str) -> bool {
    is_blank_bytes(cell.as_bytes())
}

/// Old programs end a file with Ctrl-Z, or fill its last block with NUL.
pub fn is_blank_bytes(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| byte.is_ascii_whitespace() || [0, 0x1a].contains(byte))
}

/// Whether a line has no value. Spreadsheets end a sheet with rows of only delimiters.
pub fn has_no_value(line: &[u8]) -> bool {
    line.split(|byte| b",;|".contains(byte)).all(is_blank_bytes)
}

/// The rows of a chunk that hold data, each with one value for every column.
#[derive(Default)]
pub struct Rows {
    /// Where the latest row starts, and where the next does.
    pub start: usize,
    pub at: usize,
    /// The rows so far, with those that were skipped.
    pub lines: u64,
    pub empty: u64,
    pub headers: u64,
    /// The first row that was skipped as empty, though it has a place for every value.
    pub first_of_nulls: Option<u64>,
}

impl Rows {
    /// Appends the next row's values, and says whether there was one. After a fault, it can go on
    /// with the row that follows.
    pub fn next<'a>(
        &mut self,
        text: &'a str,
        layout: &TextLayout,
        dialect: &Dialect,
        cells: &mut Cells<'a>,
    ) -> Result<bool, Fault> {
        let (first, width) = (cells.len(), layout.names.len());
        let is_row = |line: &[u8]| {
            let line = String::from_utf8_lossy(line);
            let mut cells = Vec::new();
            dialect.row(&line, 0, &mut cells).is_ok() && cells.len() == width
        };
        while let rest @ [opening, ..] = &text.as_bytes()[self.at..] {
            let line = self.lines;
            self.lines += 1;
            self.start = self.at;
            if dialect.comment == Some(*opening) {
                self.at += line_len(rest);
                continue;
            }
            match dialect.row(text, self.at, cells) {
                Ok(next) => self.at = next,
                Err(what) => {
                    self.at += line_len(rest);
                    let column = layout.names.get(cells.len() - first).cloned();
                    return Err(Fault { line, column, what });
                }
            }
            let row = &cells[first..];
            // With one column, a null is written in quotes, so that it is not an empty row.
            if row.iter().all(|cell| is_blank(cell)) && !(width == 1 && *opening == b'"') {
                let is_filler = [0, 0x1a].contains(opening);
                if layout.keep_empty_rows && !is_filler && width > 0 {
                    cells.resize(first + width, Cow::Borrowed(""));
                    return Ok(true);
                }
                self.empty += 1;
                if row.len() == width && !is_filler {
                    self.first_of_nulls.get_or_insert(line);
                }
            } else if width > 1
                && row.len() == layout.header.len()
                && row.iter().zip(&layout.header).all(|(cell, name)| is_name(cell, name))
            {
                self.headers += 1;
            } else if row.len() < width
                && !layout.pad_rows
                && layout.names[row.len()..].iter().any(|name| !name.is_empty())
            {
                let advice = "if the file is whole, --pad-rows fills such rows with nulls";
                let advice = advised(rest, is_row, advice);
                let what = format!("it has {} of {width} values; {advice}", row.len());
                return Err(Fault { line, column: Some(layout.names[row.len()].clone()), what });
            } else if row.iter().skip(width).any(|cell| !is_blank(cell)) {
                let advice = advised(rest, is_row, "look at --delimiter, --quotes and --skip-rows");
                let what =
                    format!("it has {} values, and the first row {width}; {advice}", row.len());
                return Err(Fault::new(line, what));
            } else {
                cells.resize(first + width, Cow::Borrowed(""));
                return Ok(true);
            }
            cells.truncate(first);
        }
        Ok(false)
    }
}

/// What to do about a line that does not fit the table, which `rest` starts with. It may start a
/// footer if few lines follow, and the last of them is no row.
pub fn advised(rest: &[u8], is_row: impl Fn(&[u8]) -> bool, usual: &str) -> String {
    let lines = Vec::from_iter(lines_of(rest).take(2 * MAX_FOOTER_LINES));
    let footer = lines.iter().rposition(|line| !has_no_value(line)).map_or(1, |last| last + 1);
    let ends_soon = footer <= MAX_FOOTER_LINES && lines.len() < 2 * MAX_FOOTER_LINES;
    match rest {
        [mark @ (b'#' | b'%' | b';'), ..] | [mark @ b'/', b'/', ..] => {
            format!("if it is a comment, --comment {:?} leaves such lines out", *mark as char)
        }
        _ if ends_soon && lines.get(footer - 1).is_some_and(|last| !is_row(last)) => {
            format!("if it starts a footer, use --skip-footer {footer}; otherwise, {usual}")
        }
        _ => usual.to_owned(),
    }
}

/// Files that were joined keep their marks of byte order.
fn is_name(cell: &str, name: &str) -> bool {
    cell.len() >= name.len() && cell.trim_start_matches('\u{feff}').trim() == name
}
