//! The memory and the disk that a reader may use, besides the batch that it gives.
//!
//! A file's footer does not say how much it takes to read it. So a reader measures what it is about to
//! decode, and asks first. The batches that it gives do not depend on the answers.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::error::Decoded;
use crate::limits::{ROW_COPIES, SAMPLE_READER_BYTES};
use crate::storage::{FileReader, OpenFile, StoredFile};
use crate::{Error, ErrorKind, Result};

/// One task's room for reading, which one reader uses at a time. Sizes are totals: what has been granted
/// stays so until the task ends.
pub trait Workspace: Send + Sync {
    /// Whether the reader may hold this much, which it could do without.
    fn try_hold(&self, bytes: u64) -> bool;

    /// Whether the reader may hold this much, without which it fails.
    fn hold(&self, bytes: u64) -> bool;

    /// Memory beside that, for bytes that are fetched ahead, if there is any to spare.
    fn lend(&self, _bytes: u64) -> Option<Lent> {
        None
    }

    /// An empty file, which goes when it is dropped.
    fn temporary_file(&self) -> Result<Arc<dyn TemporaryFile>>;

    /// A remote file with one piece's `span` at hand, if that has been fetched ahead.
    fn take_fetched(&self, _file: &StoredFile, _span: &Range<u64>) -> Option<StoredFile> {
        None
    }
}

/// Memory that is given back when this is dropped.
pub type Lent = Box<dyn Send + Sync>;

/// A local file that can be read while it grows.
pub trait TemporaryFile: OpenFile {
    /// Adds bytes at the end.
    fn append(&self, bytes: &[u8]) -> Result<()>;
}

impl dyn Workspace + '_ {
    /// Holds `bytes` for something in a file, or fails with words that name `what` it is.
    pub(crate) fn require(
        &self,
        bytes: u64,
        path: &Path,
        what: impl FnOnce() -> String,
    ) -> Result<()> {
        if self.hold(bytes) {
            return Ok(());
        }
        let what = format!(
            "has {}, which is too large for a worker's memory; raise --memory-limit, or read less with --columns",
            what()
        );
        Err(ErrorKind::TooLarge.at(path, what))
    }

    /// Holds what it takes to pass on a row of so many `bytes`.
    pub(crate) fn require_row(&self, bytes: u64, path: &Path) -> Result<()> {
        self.require(bytes.saturating_mul(ROW_COPIES), path, || {
            format!("a row of at least {bytes} bytes")
        })
    }
}

/// The workspace of a process that has no memory limit, such as a client.
pub fn unlimited() -> Arc<dyn Workspace> {
    // Only a damaged file asks for more.
    Arc::new(Fixed { optional_bytes: 512 << 20, most_bytes: 16 << 30 })
}

/// The workspace for a sample, which is better left out than taken with much memory.
#[doc(hidden)]
pub fn for_samples() -> Arc<dyn Workspace> {
    Arc::new(Fixed { optional_bytes: SAMPLE_READER_BYTES, most_bytes: SAMPLE_READER_BYTES })
}

struct Fixed {
    optional_bytes: u64,
    most_bytes: u64,
}

impl Workspace for Fixed {
    fn try_hold(&self, bytes: u64) -> bool {
        bytes <= self.optional_bytes
    }

    fn hold(&self, bytes: u64) -> bool {
        bytes <= self.most_bytes
    }

    fn lend(&self, bytes: u64) -> Option<Lent> {
        self.try_hold(bytes).then(|| Box::new(()) as Lent)
    }

    fn temporary_file(&self) -> Result<Arc<dyn TemporaryFile>> {
        Ok(Arc::new(Unnamed(tempfile::tempfile().map_err(no_room)?)))
    }
}

struct Unnamed(File);

fn no_room(error: io::Error) -> Error {
    Error::no_room(format!("a temporary file cannot be written: {error}"), None)
}

impl OpenFile for Unnamed {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(&self.0, into, offset)
    }
}

impl TemporaryFile for Unnamed {
    fn append(&self, bytes: &[u8]) -> Result<()> {
        (&self.0).write_all(bytes).map_err(no_room)
    }
}

/// Writes sections to a temporary file, one after the other.
pub struct Sections {
    file: Arc<dyn TemporaryFile>,
    /// Where the present section starts.
    start: u64,
    end: u64,
}

impl Sections {
    pub fn new(workspace: &dyn Workspace) -> Result<Self> {
        Ok(Self { file: workspace.temporary_file()?, start: 0, end: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.end += bytes.len() as u64;
        self.file.append(bytes)
    }

    /// Ends the present section, and gives it.
    pub fn finish_section(&mut self) -> io::Result<FileReader> {
        let start = std::mem::replace(&mut self.start, self.end);
        FileReader::new(self.file.clone(), self.end).rest(start)
    }
}

/// Passes all of a stream to `sink`, a little at a time.
pub fn pour(mut from: impl io::Read, sink: &mut dyn FnMut(&[u8]) -> Decoded<()>) -> Decoded<()> {
    let mut buffer = vec![0; 128 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            len => sink(&buffer[..len])?,
        }
    }
}
