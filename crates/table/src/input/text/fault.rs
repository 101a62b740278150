//! What is wrong with a row of text.

/// What is wrong with a row, before its file and its number are known.
#[derive(Debug)]
pub struct Fault {
    /// Counted from 0, in the chunk.
    pub(super) line: u64,
    pub(super) column: Option<String>,
    pub(super) what: String,
}

impl Fault {
    pub(super) fn new(line: u64, what: impl ToString) -> Self {
        Self { line, column: None, what: what.to_string() }
    }

    /// The cause, with its column.
    pub(super) fn cause(&self) -> String {
        match &self.column {
            Some(name) => format!("column {name:?}: {}", self.what),
            None => self.what.clone(),
        }
    }

    pub(super) fn in_file(self, path: &std::path::Path, lines_before: u64) -> crate::Error {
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
