//! The one way to files. A back end implements [`Storage`] and [`Commit`], and [`of`] finds it by the
//! scheme of a path.

mod calls;
mod interface;
mod local;
mod reader;

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::calls::StorageCall;
pub use self::interface::{
    AcceptedPart, BAD_ROWS_ENDING, Commit, Entry, Existing, NewFile, OpenFile, OutputPlace,
    OutputRules, Owner, bad_rows_path, folder_exists,
};
use self::interface::{Storage, Version};
pub use self::reader::FileReader;
use crate::error::unreadable;
use crate::{ErrorKind, Result};

/// The back end that has a path.
pub fn of(path: &Path) -> Result<&'static dyn Storage> {
    let text = path.to_string_lossy();
    match text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
        None => Ok(&local::Local),
        Some((scheme, _)) => {
            let what = format!(
                "cannot be used: {scheme}:// is not supported; give a path that every worker can see"
            );
            Err(ErrorKind::Unsupported.at(path, what))
        }
    }
}

pub fn stat(path: &Path) -> Result<Entry> {
    of(path)?.stat(path).map_err(|error| unreadable(path, &error))
}

pub fn exists(path: &Path) -> bool {
    of(path).is_ok_and(|storage| storage.stat(path).is_ok())
}

pub fn is_folder(path: &Path) -> bool {
    of(path).is_ok_and(|storage| matches!(storage.stat(path), Ok(Entry::Folder)))
}

/// The names in a folder. There are none if it cannot be listed.
pub fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let names = of(folder).ok().and_then(|storage| storage.list(folder).ok());
    names.into_iter().flatten().map(|name| name.to_string_lossy().into_owned())
}

/// One version of a file. A job reads the version that it was planned on, or fails.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoredFile {
    pub path: PathBuf,
    version: Version,
    /// It is a buffer that a worker holds, and its path is only a name.
    is_held: bool,
    #[serde(skip)]
    content: Option<Bytes>,
}

impl StoredFile {
    /// The file as it is now.
    pub fn find(path: &Path) -> Result<Self> {
        match stat(path)? {
            Entry::File(version) => {
                Ok(Self { path: path.to_owned(), version, is_held: false, content: None })
            }
            _ => Err(ErrorKind::InputMissing.at(path, "is not a file")),
        }
    }

    /// A buffer of this length, which can be read once it has been attached.
    pub fn held(name: PathBuf, len: u64, checksum: u32) -> Self {
        Self {
            path: name,
            version: Version { len, tag: checksum.to_string() },
            is_held: true,
            content: None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// Unless the `order_matters`, the same rows in another order will do.
    pub fn attach(&mut self, content: Bytes, order_matters: bool) -> Result<()> {
        let is_changed = || crc32fast::hash(&content).to_string() != self.version.tag;
        if content.len() as u64 != self.version.len || order_matters && is_changed() {
            let what = "was computed again after a loss, and came out differently";
            return Err(ErrorKind::InputChanged.at(&self.path, what));
        }
        self.content = Some(content);
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.version.len
    }

    /// Fails if the file is no longer of this version.
    pub fn check(&self) -> Result<()> {
        if self.is_held
            || matches!(stat(&self.path)?, Entry::File(version) if version == self.version)
        {
            return Ok(());
        }
        let what = "is not the file that the job was planned on: it has changed, or differs between machines";
        Err(ErrorKind::InputChanged.at(&self.path, what))
    }

    /// For a caller that has its own words for a failure.
    pub fn try_open(&self) -> io::Result<FileReader> {
        if self.is_held {
            return Ok(FileReader::in_memory(self.content.clone().ok_or(io::ErrorKind::NotFound)?));
        }
        let file = of(&self.path).map_err(io::Error::other)?.open(&self.path, &self.version)?;
        Ok(FileReader::new(file, self.version.len))
    }

    pub fn open(&self) -> Result<FileReader> {
        self.try_open().or_else(|error| {
            self.check()?;
            Err(unreadable(&self.path, &error))
        })
    }
}
