//! How a text file is written, as the planner has found it and workers are told.

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use super::dialect::Dialect;
use super::encoding;
use super::lines::is_blank;
use crate::input::format::Codec;
use crate::schema::folded;

/// How a text file is written. Many files share one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TextLayout {
    pub(super) codec: Option<Codec>,
    pub(super) encoding: String,
    /// `None` for JSON.
    pub(super) dialect: Option<Dialect>,
    /// It is JSON whose objects are in an array, or take several lines each.
    pub(super) is_document: bool,
    /// What starts a line that is no row.
    pub(super) comment: Option<u8>,
    /// As the header has them. It is empty without a header.
    pub(super) header: Vec<String>,
    /// One for each value of a row, or the keys of JSON.
    pub names: Vec<String>,
    pub(super) pad_rows: bool,
    pub(super) keep_empty_rows: bool,
    pub(super) decimal_comma: bool,
}

impl TextLayout {
    pub(super) fn encoding(&self) -> &'static Encoding {
        Encoding::for_label(self.encoding.as_bytes()).unwrap_or(UTF_8)
    }

    pub(super) fn wrong_byte(&self) -> String {
        format!("a byte is not {}; if the file is whole, name its --encoding", self.encoding)
    }

    /// Whether a reader can start in the middle of the file.
    pub fn is_seekable(&self) -> bool {
        self.codec.is_none() && encoding::is_simple(self.encoding())
    }

    /// Whether a line of JSON holds a row.
    pub(super) fn is_record(&self, line: &str) -> bool {
        !is_blank(line) && line.bytes().next() != self.comment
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

/// What lies above the rows.
#[derive(Default, Serialize, Deserialize)]
pub struct Head {
    /// The lines above the header.
    pub titles: u64,
    /// The lines of the header, whose names may hold line breaks.
    pub header_lines: u64,
    pub row_names: bool,
    /// It is JSON whose objects are in an array.
    pub opens_array: bool,
    /// A guess about the head that may be wrong, with its kind.
    pub doubt: Option<(String, String)>,
}
