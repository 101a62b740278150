//! The file systems that this machine has mounted. For a job, every worker must have the same ones.

mod commit;
mod new_file;

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::commit::HiddenFolder;
use self::new_file::WrittenBehind;
use super::interface::{Commit, Entry, NewFile, OpenFile, OutputRules, Storage, Version};
use crate::error::unreadable;
use crate::{ErrorKind, Result};

pub struct Local;

fn version(found: &Metadata) -> Version {
    Version { len: found.len(), tag: format!("{}.{}", found.mtime(), found.mtime_nsec()) }
}

impl Storage for Local {
    fn stat(&self, path: &Path) -> io::Result<Entry> {
        let found = path.metadata()?;
        Ok(if found.is_file() {
            Entry::File(version(&found))
        } else if found.is_dir() {
            Entry::Folder
        } else {
            Entry::Other
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        folder.read_dir()?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn glob(&self, pattern: &str) -> Result<Vec<PathBuf>> {
        // Folders that exist are taken as they are, even with brackets in their names.
        let existing = Path::new(pattern).ancestors().find(|above| above.is_dir());
        let folder = existing.and_then(Path::to_str).unwrap_or("");
        let escaped = glob::Pattern::escape(folder) + &pattern[folder.len()..];
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(&escaped, options).map_err(|error| {
            ErrorKind::InputMissing.at(Path::new(pattern), format!("is not a valid glob: {error}"))
        })?;
        matches.map(|path| path.map_err(|error| unreadable(error.path(), error.error()))).collect()
    }

    fn is_link(&self, path: &Path) -> bool {
        path.is_symlink()
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        std::path::absolute(path)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }

    fn open(&self, path: &Path, wanted: &Version) -> io::Result<Arc<dyn OpenFile>> {
        let file = File::open(path)?;
        if version(&file.metadata()?) != *wanted {
            return Err(io::Error::other("it has changed since the job was planned"));
        }
        Ok(Arc::new(file))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn NewFile>> {
        Ok(Box::new(WrittenBehind::new(File::create_new(path)?)))
    }

    fn temporary_file(&self, folder: &Path) -> io::Result<File> {
        tempfile::tempfile_in(folder)
    }

    fn begin_output(&self, target: &Path, rules: OutputRules<'_>) -> Result<Box<dyn Commit>> {
        Ok(Box::new(HiddenFolder::begin(target, rules)?))
    }

    fn check_attempts(&self, attempts: &Path) -> Result<()> {
        rustix::fs::access(attempts, rustix::fs::Access::WRITE_OK).map_err(|error| {
            let what = format!(
                "cannot be written ({error}); the output must be on a file system that all workers share"
            );
            // The user knows the output's parent, and nothing of the hidden folder in it.
            ErrorKind::Output.at(attempts.ancestors().nth(2).unwrap_or(attempts), what)
        })
    }

    fn discard_attempts(&self, attempts: &Path) {
        if let Some(hidden) = attempts.parent() {
            commit::discard(hidden);
        }
    }
}

impl OpenFile for File {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, into, offset)
    }
}

impl NewFile for File {
    fn finish(self: Box<Self>) -> io::Result<()> {
        self.sync_data()
    }
}
