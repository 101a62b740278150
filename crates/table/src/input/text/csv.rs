//! Gives the rows of delimited text that hold data, and says what is wrong with those that do not fit.

use std::borrow::Cow;

use super::dialect::{Cells, Dialect};
use super::lines::{has_no_value, is_blank, line_len, lines_of};
use super::{Fault, TextLayout};
use crate::limits::MAX_FOOTER_LINES;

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
