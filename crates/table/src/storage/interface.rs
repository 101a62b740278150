//! What a storage back end must do. Everything else in the crate reaches files through these traits.

use std::ffi::OsString;
use std::fmt;
use std::io;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use overhand_process::ProcessIdentity;
use overhand_s3::Upload;
use serde::{Deserialize, Serialize};

use crate::Result;

/// What is added to an output's name for the file beside it that holds the bad rows.
pub const BAD_ROWS_ENDING: &str = ".bad-rows.jsonl";
/// The empty file that says that an output is whole.
pub const SUCCESS: &str = "_SUCCESS";
/// The file that says that an output in an object store is changing.
pub const UNFINISHED: &str = "_UNFINISHED";

/// Tells one content of a file from another.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub len: u64,
    /// Changes when the file is written, as its time does.
    pub tag: String,
}

/// What a path leads to, through any links.
#[derive(Clone)]
pub enum Entry {
    File(Version),
    Folder,
    /// Such as a pipe or a device.
    Other,
}

/// A place where tables are read and written. Every call may wait, and is listed meanwhile as a
/// [`StorageCall`](super::StorageCall).
pub trait Storage: Sync {
    /// Is told of an input before it is asked about that, and about the folders above and below it.
    fn look_around(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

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

    /// Starts an `attempt` at a part that nobody reads before it appears at its `destination`.
    fn create_part(&self, attempt: &Path, _destination: &Path) -> io::Result<Box<dyn NewFile>> {
        self.create(attempt)
    }

    /// Whether the upload of such a part, among these `attempts`, can still be completed.
    fn has_upload(&self, _attempts: &Path, _: &Upload) -> io::Result<bool> {
        Ok(false)
    }

    /// A local file with no name, for a writer in this folder that must read its rows twice.
    fn temporary_file(&self, folder: &Path) -> io::Result<std::fs::File>;

    /// Claims the place of an output, on the job's client.
    fn begin_output(&self, target: &Path, rules: OutputRules<'_>) -> Result<Box<dyn Commit>>;

    /// Proves that a worker can write in a commit's [`attempts`](Commit::attempts) folder.
    fn check_attempts(&self, attempts: &Path) -> Result<()>;

    /// Takes an output's commit from all who have a lower `fence`. A folder with a file that fails
    /// `is_part` is never replaced.
    fn take_over_output(
        &self,
        place: &OutputPlace,
        fence: u64,
        is_part: fn(&Path) -> bool,
    ) -> Result<Box<dyn Commit>>;

    /// The [`attempts`](Commit::attempts) folder of an output.
    fn attempts_of(&self, place: &OutputPlace) -> PathBuf;

    /// Shuts out all holders of an output's commit, and removes what has not appeared.
    fn discard_output(&self, place: &OutputPlace);

    /// Shuts them out, and leaves the files for a later job to [inherit](Commit::inherit).
    fn release_output(&self, place: &OutputPlace);

    /// Tells one whole result at a target from another. `None` if there is none, or if it is known to be
    /// another job's.
    fn result_stamp(&self, place: &OutputPlace) -> Option<String>;
}

/// One version of a file, for any number of readers.
pub trait OpenFile: Send + Sync {
    /// Reads from `offset` on. It gives 0 only at the end, or for an empty buffer.
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Whether each read may wait for a network.
    fn is_remote(&self) -> bool {
        false
    }

    /// Gives ranges in turn, and reads up to `window_bytes` ahead. Only a remote file can.
    fn fetch<'a>(
        &'a self,
        _ranges: &'a [Range<u64>],
        _window_bytes: u64,
    ) -> Box<dyn Iterator<Item = io::Result<Bytes>> + 'a> {
        Box::new(std::iter::once(Err(io::ErrorKind::Unsupported.into())))
    }
}

/// A file that would survive a crash.
pub struct Written {
    pub bytes: u64,
    /// Set if it is a [part](Storage::create_part) that is not among the attempts, but waits in an upload.
    pub upload: Option<Upload>,
}

/// A file that is written once, from its start to its end.
pub trait NewFile: io::Write + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// For a writer that leaves [`finish`](Self::finish) to another thread. Waits until there is memory
    /// for what the file still holds.
    fn close(&mut self) {}

    /// Waits until the file would survive a crash.
    fn finish(self: Box<Self>) -> io::Result<Written>;
}

/// What a job may do to an output that exists.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct Existing {
    /// It may replace an earlier result, or with `append`, folders of that.
    pub overwrite: bool,
    /// It adds its folders to those that are there.
    pub append: bool,
}

/// What an output may take the place of.
pub struct OutputRules<'a> {
    pub existing: Existing,
    /// Whether a file is a part that Overhand wrote. A folder with any other is never replaced.
    pub is_part: fn(&Path) -> bool,
    /// Nor is a folder that holds one of these.
    pub inputs: &'a [&'a Path],
    /// Equal for jobs that would write the same parts. A job with none cannot be resumed.
    pub fingerprint: Option<&'a str>,
}

/// Where an output is being made. Any process that has this can take its commit over, or end it.
#[doc(hidden)]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutputPlace {
    /// Where the output will appear.
    pub target: PathBuf,
    /// Where the job's files are until then.
    pub folder: PathBuf,
    pub(crate) overwrite: bool,
    #[serde(default)]
    pub(crate) append: bool,
    /// The folders above the target that were made for it, innermost first.
    pub(super) made: Vec<PathBuf>,
    pub(super) fingerprint: Option<String>,
    /// Tells apart runs that have had the same folder, as they do in an object store.
    #[serde(default)]
    pub(super) run: u64,
}

/// Who answers for the files of a job. Once that one has gone, a later job may take or remove them.
#[doc(hidden)]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// The job ends with this process: its client, or a scheduler that keeps no state.
    Process(ProcessIdentity),
    /// A scheduler that goes on with the job after a restart.
    LastingScheduler { host: String },
    /// The job has ended, and has left its finished parts.
    Nobody,
}

impl Owner {
    /// `None` if that cannot be seen from here.
    pub(super) fn has_gone(&self) -> Option<bool> {
        match self {
            Self::Process(process) => process.has_ended(),
            Self::LastingScheduler { .. } => None,
            Self::Nobody => Some(true),
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process(process) => write!(f, "process {} on {}", process.pid, process.host),
            Self::LastingScheduler { host } => write!(f, "the scheduler on {host}"),
            Self::Nobody => f.write_str("nobody"),
        }
    }
}

/// An attempt that has been accepted: its name among the attempts, and its path in the output.
pub struct AcceptedPart {
    pub attempt: String,
    pub name: String,
    /// See [`Written::upload`].
    pub upload: Option<Upload>,
}

/// One process's hold on an output that is being made. The output appears whole or not at all, or in
/// an object store is marked until it is whole. Once another has taken the commit over, this one can
/// change nothing.
pub trait Commit: Send + Sync + UnwindSafe + RefUnwindSafe {
    fn place(&self) -> &OutputPlace;

    /// The folder in which workers create their attempts at parts. No reader of the output looks there.
    fn attempts(&self) -> PathBuf;

    /// Gets the files of other jobs with this fingerprint and target, and removes those of dead jobs.
    /// `has_parts` says whether a folder of attempts holds finished work.
    fn inherit(&self, has_parts: fn(&Path) -> bool);

    fn set_owner(&self, owner: Owner) -> Result<()>;

    /// Starts the file that appears beside the output, with [`BAD_ROWS_ENDING`], unless it stays empty.
    fn create_bad_rows(&self) -> io::Result<Box<dyn NewFile>>;

    /// Frees the room of a file among the attempts, if that is safe before the job ends.
    fn remove_attempt(&self, name: &str);

    /// Whether this holder, or an earlier one, has made the output appear.
    fn has_appeared(&self) -> bool;

    /// Makes the output appear, with these parts and `_SUCCESS`, if `may_publish` agrees at the last
    /// moment. After a failure, the next to take the commit over finds all parts among the attempts.
    /// An append makes its folders appear one by one, and once it has begun, the next finishes it.
    fn commit(&self, parts: &[AcceptedPart], may_publish: &dyn Fn() -> bool) -> Result<()>;

    /// Does as [`Storage::discard_output`].
    fn discard(&self);
}

/// Where an output's bad rows appear: beside it, so that no reader takes them for a part.
pub fn bad_rows_path(target: &Path) -> PathBuf {
    let mut path = target.as_os_str().to_owned();
    path.push(BAD_ROWS_ENDING);
    path.into()
}
