//! Cuts delimited text into rows and values.
//!
//! The csv crate takes a stray quote in silence, and cannot find a row's end without reading every
//! value. Both matter here.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memrchr2};
use serde::{Deserialize, Serialize};

use super::ends::Ends;
use crate::Quotes;
use crate::limits::MAX_COLUMNS;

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
        let mut ends = Ends::new(bytes, self.delimiter, at);
        loop {
            // Most values are like this, and so have a loop of their own.
            while bytes.get(at).is_some_and(|byte| *byte > b'"')
                && let end = ends.next_from(at)
                && bytes.get(end) == Some(&self.delimiter)
                && cells.len() - first < MAX_COLUMNS
            {
                cells.push(text[at..end].into());
                at = end + 1;
            }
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
                at = ends.next_from(word);
                cells.push(text[start..at].into());
            }
            if bytes.get(at) != Some(&self.delimiter) {
                let ending = &bytes[at..];
                return Ok(at
                    + usize::from(!ending.is_empty())
                    + usize::from(ending.starts_with(b"\r\n")));
            }
            if cells.len() - first > MAX_COLUMNS {
                return Err(format!("it has more values than the limit of {MAX_COLUMNS} columns"));
            }
            at += 1;
        }
    }
}
