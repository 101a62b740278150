//! What a storage back end must do. Everything else in the crate reaches files through these traits.

use std::ffi::OsString;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Result;

/// What is added to an output's name for the file beside it that holds the bad rows.
pub const BAD_ROWS_ENDING: &str = ".bad-rows.jsonl";

/// Tells one content of a file from another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub len: u64,
    /// Changes when the file is written, as its time does.
    pub tag: String,
}

/// What a path leads to, through any links.
pub enum Entry {
    File(Version),
    Folder,
    /// Such as a pipe or a device.
    Other,
}

/// A place where tables are read and written. Every call may wait.
pub trait Storage: Sync {
    fn stat(&self, path: &Path) -> io::Result<Entry>;

    /// The names in a folder, in no order.
    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>>;

    /// The paths that match a pattern. Wildcards do not match a dot at the start of a name.
    fn glob(&self, pattern: &str) -> Result<Vec<PathBuf>>;

    fn is_link(&self, path: &Path) -> bool;

    /// The path as every machine must name it. Links and `..` stay as they are.
    fn absolute(&self, path: &Path) -> io::Result<PathBuf>;

    /// The absolute path, with no link and no `..` in it.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;

    /// Opens a file, and fails if it is not of this version any more.
    fn open(&self, path: &Path, version: &Version) -> io::Result<Arc<dyn OpenFile>>;

    /// Starts a file, and fails if there is one already.
    fn create(&self, path: &Path) -> io::Result<Box<dyn NewFile>>;

    /// A local file with no name, for a writer in this folder that must read its rows twice.
    fn temporary_file(&self, folder: &Path) -> io::Result<std::fs::File>;

    /// Claims the place of an output, on the job's client.
    fn begin_output(&self, target: &Path, rules: OutputRules<'_>) -> Result<Box<dyn Commit>>;

    /// Proves that a worker can write in a commit's [`attempts`](Commit::attempts) folder.
    fn check_attempts(&self, attempts: &Path) -> Result<()>;

    /// Removes all of an output that nobody will commit, given that folder.
    fn discard_attempts(&self, attempts: &Path);
}

/// One version of a file, for any number of readers.
pub trait OpenFile: Send + Sync {
    /// Reads from `offset` on. It gives 0 only at the end, or for an empty buffer.
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize>;
}

/// A file that is written once, from its start to its end.
pub trait NewFile: io::Write + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// Waits until the file would survive a crash.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// What an output may take the place of.
pub struct OutputRules<'a> {
    /// Whether an earlier result may be replaced.
    pub overwrite: bool,
    /// Whether a file is a part that Overhand wrote. A folder with any other is never replaced.
    pub is_part: fn(&Path) -> bool,
    /// Nor is a folder that holds one of these.
    pub inputs: &'a [&'a Path],
}

/// An attempt that has been accepted, and the name that it gets in the output.
pub struct AcceptedPart {
    pub attempt: PathBuf,
    pub name: String,
}

/// An output that is being made. It appears whole or not at all, and dropping it removes all that was
/// written.
pub trait Commit: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// Where the output will appear.
    fn target(&self) -> &Path;

    /// The folder in which workers create their attempts at parts. No reader of the output looks there.
    fn attempts(&self) -> PathBuf;

    /// Starts the file that appears beside the output, with [`BAD_ROWS_ENDING`], unless it stays empty.
    fn create_bad_rows(&self) -> io::Result<Box<dyn NewFile>>;

    /// Makes the output appear, with these parts and `_SUCCESS`.
    fn commit(self: Box<Self>, parts: &[AcceptedPart]) -> Result<()>;
}

/// Where an output's bad rows appear: beside it, so that no reader takes them for a part.
pub fn bad_rows_path(target: &Path) -> PathBuf {
    let mut path = target.as_os_str().to_owned();
    path.push(BAD_ROWS_ENDING);
    path.into()
}
