//! What can go wrong with a table, in words for the user.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What an [`Error`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An input does not exist, or cannot be opened.
    InputMissing,
    /// An input is not what its format requires.
    InputDamaged,
    /// An input can be read in more than one way.
    Ambiguous,
    /// An input was changed during the job.
    InputChanged,
    /// The inputs' columns do not fit together.
    Schema,
    /// A key does not exist, or cannot be a key.
    Key,
    /// The output's place is taken.
    OutputExists,
    /// The output cannot be written.
    Output,
    /// Something that was asked for is not supported.
    Unsupported,
    /// Rows that do not fit in memory cannot be written to disk, or read back.
    NoRoom,
    /// Something that must be held at once, such as one row, is larger than a worker's memory allows.
    TooLarge,
    /// Memory ran out, or data was damaged on its way.
    Internal,
}

impl ErrorKind {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::InputMissing => "input_missing",
            Self::InputDamaged => "input_damaged",
            Self::Ambiguous => "input_ambiguous",
            Self::InputChanged => "input_changed",
            Self::Schema => "schema_conflict",
            Self::Key => "bad_key",
            Self::OutputExists => "output_exists",
            Self::Output => "output_failed",
            Self::Unsupported => "unsupported",
            Self::NoRoom => "no_room",
            Self::TooLarge => "too_large",
            Self::Internal => "internal",
        }
    }

    pub(crate) fn says(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string(), path: None }
    }

    /// An error whose message starts with the path.
    pub(crate) fn at(self, path: &Path, message: impl Display) -> Error {
        Error { path: Some(path.to_owned()), ..self.says(format!("{} {message}", path.display())) }
    }
}

/// A failure to read, partition or write.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// What it is about.
    pub kind: ErrorKind,
    /// What happened, where, and what to do.
    pub message: String,
    /// The file or folder concerned.
    pub path: Option<PathBuf>,
}

impl Error {
    /// A failure of the place where rows are kept.
    pub fn no_room(message: String, path: Option<PathBuf>) -> Self {
        Self { kind: ErrorKind::NoRoom, message, path }
    }

    /// A failure of whoever supplies the shards or takes the rows.
    pub fn internal(message: impl Display) -> Self {
        ErrorKind::Internal.says(message)
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        ErrorKind::Internal.says(error)
    }
}

impl From<overhand_buffer::OutOfMemory> for Error {
    fn from(error: overhand_buffer::OutOfMemory) -> Self {
        ErrorKind::Internal.says(error)
    }
}

/// Runs a decoder on a file. Decoders panic on some damage, which must be an error like any other.
pub(crate) fn decoding_as<T, E: Display>(
    format: &str,
    path: &Path,
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => match panic.downcast::<String>() {
            Ok(text) => *text,
            Err(panic) => {
                panic.downcast_ref::<&str>().unwrap_or(&"the decoder gave up").to_string()
            }
        },
    };
    let cause = cause.replace("Parquet argument error: ", "").replace("Parquet error: ", "");
    Err(ErrorKind::InputDamaged.at(path, format!("is damaged, or is not {format}: {cause}")))
}

/// The result of a decoder that may also fail for want of room, which is no fault of its file.
pub(crate) type Decoded<T> = Result<T, Box<dyn std::error::Error>>;

/// Like [`decoding_as`], and this crate's own errors stay as they are.
pub(crate) fn decoding<T>(
    format: &str,
    path: &Path,
    decode: impl FnOnce() -> Decoded<T>,
) -> Result<T> {
    decoding_as(format, path, || match decode() {
        Ok(value) => Ok(Ok(value)),
        Err(error) => error.downcast::<Error>().map(|own| Err(*own)),
    })?
}

pub(crate) fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    ErrorKind::InputMissing.at(
        path,
        match error.kind() {
            std::io::ErrorKind::NotFound => "does not exist".to_owned(),
            _ => format!("cannot be read: {error}"),
        },
    )
}

/// A task's arguments are not what the plan allows. Only a fault in Overhand can cause that.
pub(crate) fn malformed() -> Error {
    ErrorKind::Internal.says("a task does not fit its job's plan")
}
