//! The file systems that this machine has mounted. For a job, every worker must have the same ones.

mod appending;
mod commit;
mod gathering;
mod hidden;
mod new_file;
mod renames;
mod target;

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::commit::LocalCommit;
use self::new_file::WrittenBehind;
use self::target::refreshed;
use super::StorageCall;
use super::interface::{
    Commit, Entry, NewFile, OpenFile, OutputPlace, OutputRules, Storage, Version,
};
use crate::error::unreadable;
use crate::{ErrorKind, Result};

pub struct Local;

fn version(found: &Metadata) -> Version {
    Version { len: found.len(), tag: format!("{}.{}", found.mtime(), found.mtime_nsec()) }
}

impl Storage for Local {
    fn stat(&self, path: &Path) -> io::Result<Entry> {
        let found = StorageCall::make("find", path, || {
            let cached = refreshed(path, Path::metadata)?;
            // NFS asks its server only as a file is opened, and may otherwise be a minute behind.
            let opened = cached.is_file().then(|| File::open(path)?.metadata());
            io::Result::Ok(opened.and_then(Result::ok).unwrap_or(cached))
        })?;
        Ok(if found.is_file() {
            Entry::File(version(&found))
        } else if found.is_dir() {
            Entry::Folder
        } else {
            Entry::Other
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        target::list(folder)
    }

    fn glob(&self, pattern: &str) -> Result<Vec<PathBuf>> {
        // Folders that exist are taken as they are, even with brackets in their names.
        let existing = Path::new(pattern)
            .ancestors()
            .find(|above| StorageCall::make("find", *above, || above.is_dir()));
        let folder = existing.and_then(Path::to_str).unwrap_or("");
        let escaped = glob::Pattern::escape(folder) + &pattern[folder.len()..];
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut matches = glob::glob_with(&escaped, options).map_err(|error| {
            ErrorKind::InputMissing.at(Path::new(pattern), format!("is not a valid glob: {error}"))
        })?;
        let matches =
            std::iter::from_fn(|| StorageCall::make("list", Path::new(pattern), || matches.next()));
        matches.map(|path| path.map_err(|error| unreadable(error.path(), error.error()))).collect()
    }

    fn is_link(&self, path: &Path) -> bool {
        StorageCall::make("find", path, || path.is_symlink())
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        std::path::absolute(path)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        StorageCall::make("find", path, || path.canonicalize())
    }

    fn open(&self, path: &Path, wanted: &Version) -> io::Result<Arc<dyn OpenFile>> {
        let file = StorageCall::make("open", path, || {
            let file = File::open(path)?;
            if version(&file.metadata()?) != *wanted {
                return Err(io::Error::other("it has changed since the job was planned"));
            }
            Ok(file)
        })?;
        Ok(Arc::new(InputFile { file, path: path.into() }))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn NewFile>> {
        Ok(Box::new(WrittenBehind::create(path)?))
    }

    fn temporary_file(&self, folder: &Path) -> io::Result<File> {
        StorageCall::make("write", folder, || tempfile::tempfile_in(folder))
    }

    fn begin_output(&self, target: &Path, rules: OutputRules<'_>) -> Result<Box<dyn Commit>> {
        Ok(Box::new(LocalCommit::begin(target, rules)?))
    }

    fn check_attempts(&self, attempts: &Path) -> Result<()> {
        commit::check_attempts(attempts)
    }

    fn take_over_output(
        &self,
        place: &OutputPlace,
        fence: u64,
        is_part: fn(&Path) -> bool,
    ) -> Result<Box<dyn Commit>> {
        Ok(Box::new(LocalCommit::take_over(place, fence, is_part)?))
    }

    fn attempts_of(&self, place: &OutputPlace) -> PathBuf {
        hidden::Hidden(place.folder.clone()).attempts()
    }

    fn discard_output(&self, place: &OutputPlace) {
        commit::discard(place);
    }

    fn release_output(&self, place: &OutputPlace) {
        commit::release(place);
    }

    fn result_stamp(&self, place: &OutputPlace) -> Option<String> {
        gathering::stamp_of(&place.target)
    }
}

struct InputFile {
    file: File,
    path: Arc<Path>,
}

impl OpenFile for InputFile {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        StorageCall::make("read", self.path.clone(), || self.file.read_at(into, offset))
    }
}
