//! Reads CSV, TSV and JSON Lines.
//!
//! A job's planner reads every such file once, to find its form, its pieces and the types that lose
//! nothing. Workers then read the pieces with that knowledge, and guess nothing.

mod bad_rows;
mod column;
mod csv;
mod encoding;
mod evidence;
mod findings;
mod head;
mod json;
mod number;
mod read;
mod scan;
mod shape;
mod sniff;
mod stream;
#[cfg(test)]
mod tests;
mod time;
mod unpack;

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

pub use self::bad_rows::{BadRow, save_bad_rows};
pub use self::column::{Style, parse_column};
pub use self::csv::Dialect;
pub use self::number::amount;
pub use self::read::read;
pub use self::scan::{Scan, Scanned};
pub use self::shape::Shape;
use super::format::Codec;
use crate::schema::folded;

/// How a text file is written. Many files share one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TextLayout {
    codec: Option<Codec>,
    encoding: String,
    /// `None` for JSON.
    dialect: Option<Dialect>,
    /// It is JSON whose objects are in an array, or take several lines each.
    is_document: bool,
    /// What starts a line that is no row.
    comment: Option<u8>,
    /// As the header has them. It is empty without a header.
    header: Vec<String>,
    /// One for each value of a row, or the keys of JSON.
    pub names: Vec<String>,
    pad_rows: bool,
    keep_empty_rows: bool,
    decimal_comma: bool,
}

impl TextLayout {
    fn encoding(&self) -> &'static Encoding {
        Encoding::for_label(self.encoding.as_bytes()).unwrap_or(UTF_8)
    }

    fn wrong_byte(&self) -> String {
        format!("a byte is not {}; if the file is whole, name its --encoding", self.encoding)
    }

    /// Whether a reader can start in the middle of the file.
    fn is_seekable(&self) -> bool {
        self.codec.is_none() && encoding::is_simple(self.encoding())
    }

    /// Whether a line of JSON holds a row.
    fn is_record(&self, line: &str) -> bool {
        !csv::is_blank(line) && line.bytes().next() != self.comment
    }

    /// Whether this file's header looks like a row of the `first` file's table.
    pub fn may_lack_header_of(&self, first: &Self) -> bool {
        let known =
            std::collections::HashSet::<_>::from_iter(first.columns().map(|name| folded(name)));
        !self.header.is_empty()
            && self.header.len() == first.header.len()
            && !self.columns().any(|name| known.contains(&folded(name)))
    }

    /// Its names, apart from those of values that CSV has only by a delimiter too many.
    pub fn columns(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| !name.is_empty() || self.dialect.is_none())
    }
}

/// What is wrong with a row, before its file and its number are known.
#[derive(Debug)]
struct Fault {
    /// Counted from 0, in the chunk.
    line: u64,
    column: Option<String>,
    what: String,
}

impl Fault {
    fn new(line: u64, what: impl ToString) -> Self {
        Self { line, column: None, what: what.to_string() }
    }

    /// The cause, with its column.
    fn cause(&self) -> String {
        match &self.column {
            Some(name) => format!("column {name:?}: {}", self.what),
            None => self.what.clone(),
        }
    }

    fn in_file(self, path: &std::path::Path, lines_before: u64) -> crate::Error {
        let column = self.column.map(|name| format!(", column {name:?}")).unwrap_or_default();
        let row = lines_before + self.line + 1;
        crate::ErrorKind::InputDamaged.at(path, format!("at row {row}{column}: {}", self.what))
    }
}

/// A value for a message.
pub fn shown(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
