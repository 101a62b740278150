//! One version of a file, as a plan names it.

use std::hash::{Hash, Hasher};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::backends::{is_remote, of, stat};
use super::interface::{Entry, OpenFile, Version};
use super::reader::FileReader;
use crate::error::unreadable;
use crate::{Error, ErrorKind, Result};

/// A job reads the version that it was planned on, or fails.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoredFile {
    pub path: PathBuf,
    version: Version,
    /// It is a buffer that a worker holds, and its path is only a name.
    is_held: bool,
    #[serde(skip)]
    here: InProcess,
}

/// What this process has of a file. It plays no part in which file that is.
#[derive(Clone, Default)]
struct InProcess {
    /// Stands for the file: a held buffer, or ranges that have been fetched.
    reader: Option<FileReader>,
    /// Why a read of a remote file has failed. Its decoder would take that for damage.
    fault: Arc<OnceLock<Error>>,
}

impl PartialEq for InProcess {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for InProcess {}

impl Hash for InProcess {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl std::fmt::Debug for InProcess {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("..")
    }
}

fn changed(path: &Path) -> Error {
    let what =
        "is not the file that the job was planned on: it has changed, or differs between machines";
    ErrorKind::InputChanged.at(path, what)
}

impl StoredFile {
    /// The file as it is now.
    pub fn find(path: &Path) -> Result<Self> {
        match stat(path)? {
            Entry::File(version) => Ok(Self {
                path: path.to_owned(),
                version,
                is_held: false,
                here: InProcess::default(),
            }),
            _ => Err(ErrorKind::InputMissing.at(path, "is not a file")),
        }
    }

    /// A buffer of this length, which can be read once it has been attached.
    pub fn held(name: PathBuf, len: u64, checksum: u32) -> Self {
        let version = Version { len, tag: checksum.to_string() };
        Self { path: name, version, is_held: true, here: InProcess::default() }
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn is_remote(&self) -> bool {
        is_remote(&self.path)
    }

    /// Unless the `order_matters`, the same rows in another order will do.
    pub fn attach(&mut self, content: Bytes, order_matters: bool) -> Result<()> {
        let is_changed = || crc32fast::hash(&content).to_string() != self.version.tag;
        if content.len() as u64 != self.version.len || order_matters && is_changed() {
            let what = "was computed again after a loss, and came out differently";
            return Err(ErrorKind::InputChanged.at(&self.path, what));
        }
        self.here.reader = Some(FileReader::in_memory(content));
        Ok(())
    }

    /// The same file, which opens as this `reader` of it.
    pub fn read_by(&self, reader: FileReader) -> Self {
        let mut file = self.clone();
        file.here.reader = Some(reader);
        file
    }

    pub fn len(&self) -> u64 {
        self.version.len
    }

    /// Fails if the file is no longer of this version. Each read of a remote file is tied to its version,
    /// so that one fails if a read has.
    pub fn check(&self) -> Result<()> {
        if self.is_held || self.is_remote() {
            return self.here.fault.get().cloned().map_or(Ok(()), Err);
        }
        match stat(&self.path)? {
            Entry::File(version) if version == self.version => Ok(()),
            _ => Err(changed(&self.path)),
        }
    }

    /// Puts a fault of the storage before what a decoder has made of it.
    pub fn blame<T>(&self, decoded: Result<T>) -> Result<T> {
        self.here.fault.get().cloned().map_or(decoded, Err)
    }

    /// For a caller that has its own words for a failure.
    pub fn try_open(&self) -> io::Result<FileReader> {
        if self.is_held || self.here.reader.is_some() {
            return self.here.reader.clone().ok_or(io::ErrorKind::NotFound.into());
        }
        let mut file = of(&self.path).map_err(io::Error::other)?.open(&self.path, &self.version)?;
        if file.is_remote() {
            file =
                Arc::new(Watched { file, path: self.path.clone(), fault: self.here.fault.clone() });
        }
        Ok(FileReader::new(file, self.version.len))
    }

    pub fn open(&self) -> Result<FileReader> {
        self.try_open().or_else(|error| {
            self.check()?;
            Err(unreadable(&self.path, &error))
        })
    }
}

/// A remote file whose first fault is noted. Each has been retried for long, so later reads fail at once.
struct Watched {
    file: Arc<dyn OpenFile>,
    path: PathBuf,
    fault: Arc<OnceLock<Error>>,
}

impl Watched {
    fn note(&self, error: &io::Error) {
        self.fault.get_or_init(|| match error.kind() {
            io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound => changed(&self.path),
            _ => unreadable(&self.path, error),
        });
    }
}

impl OpenFile for Watched {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        match self.fault.get() {
            Some(fault) => Err(io::Error::other(fault.clone())),
            None => self.file.read_at(into, offset).inspect_err(|error| self.note(error)),
        }
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn fetch<'a>(
        &'a self,
        ranges: &'a [Range<u64>],
        window_bytes: u64,
    ) -> Box<dyn Iterator<Item = io::Result<Bytes>> + 'a> {
        Box::new(
            self.file
                .fetch(ranges, window_bytes)
                .map(|read| read.inspect_err(|error| self.note(error))),
        )
    }
}
