//! Buckets of S3, or of a server that speaks as it does. Workers then need no folder in common.

mod commit;
mod ending;
mod folders;
mod hidden;
mod location;
mod marker;
mod new_object;
mod reader;
mod room;
mod staged;
mod target;
mod wildcards;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use overhand_s3::{Condition, Upload};

use self::commit::S3Commit;
use self::hidden::{ATTEMPTS, Hidden};
use self::location::Location;
pub use self::location::SCHEME;
use self::new_object::NewObject;
use self::reader::ObjectReader;
pub use self::room::set_upload_room;
use super::interface::{
    Commit, Entry, NewFile, OpenFile, OutputPlace, OutputRules, SUCCESS, Storage, Version,
};
use super::refusals::cannot_be_made;
use crate::{ErrorKind, Result};

pub struct S3;

/// A job writes nothing outside its hidden folder, but by its commit.
fn in_hidden(path: &Path) -> io::Result<(Location, Hidden)> {
    let place = Location::of(path)?;
    let hidden =
        Hidden::around(&place).ok_or_else(|| io::Error::other("it is in no job's folder"))?;
    Ok((place, hidden))
}

fn end(place: &OutputPlace, how: fn(&Location, &Hidden, u64) -> io::Result<()>) {
    if let (Ok(target), Ok(hidden)) =
        (Location::of(&place.target), Location::of(&place.folder).map(Hidden))
    {
        ending::warn_of(&hidden, how(&target, &hidden, place.run));
    }
}

impl Storage for S3 {
    fn look_around(&self, path: &Path) -> io::Result<()> {
        folders::look_around(path)
    }

    fn stat(&self, path: &Path) -> io::Result<Entry> {
        folders::entry_at(path)?.ok_or(io::ErrorKind::NotFound.into())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        Ok(folders::names_in(folder)?.into_iter().map(OsString::from).collect())
    }

    fn glob(&self, pattern: &str) -> Result<Vec<PathBuf>> {
        wildcards::matches(pattern)
    }

    fn is_link(&self, _: &Path) -> bool {
        false
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    fn open(&self, path: &Path, version: &Version) -> io::Result<Arc<dyn OpenFile>> {
        Ok(Arc::new(ObjectReader::new(Location::of(path)?, version)))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn NewFile>> {
        let (place, hidden) = in_hidden(path)?;
        Ok(Box::new(NewObject::new(place, hidden, false)?))
    }

    fn create_part(&self, attempt: &Path, destination: &Path) -> io::Result<Box<dyn NewFile>> {
        Ok(Box::new(NewObject::new(Location::of(destination)?, in_hidden(attempt)?.1, true)?))
    }

    fn has_upload(&self, attempts: &Path, upload: &Upload) -> io::Result<bool> {
        let place = Location::of(attempts)?;
        place.wait("list", place.bucket.can_complete(upload))
    }

    fn temporary_file(&self, _: &Path) -> io::Result<std::fs::File> {
        tempfile::tempfile_in(room::local_folder())
    }

    fn begin_output(&self, target: &Path, rules: OutputRules<'_>) -> Result<Box<dyn Commit>> {
        Ok(Box::new(S3Commit::begin(target, rules)?))
    }

    fn check_attempts(&self, attempts: &Path) -> Result<()> {
        let check = || {
            let (probe, hidden) = in_hidden(&attempts.join("_probe"))?;
            let claim = hidden.find_claim();
            let uploads = probe.bucket.uploads_to(&probe.key);
            hidden.put(&probe.key, Bytes::new())?;
            probe.wait("list", uploads).map_err(|error| {
                io::Error::other(format!("its uploads cannot be listed: {error}"))
            })?;
            let elsewhere = || {
                io::Error::other("the job's folder is not there; all workers must use one server")
            };
            probe.wait("find", claim)?.map(drop).ok_or_else(elsewhere)
        };
        // The user knows the output's parent, and nothing of the hidden folder in it.
        let parent = attempts.ancestors().nth(2).unwrap_or(attempts);
        check().map_err(|error| ErrorKind::Output.at(parent, format!("cannot be written: {error}")))
    }

    fn take_over_output(
        &self,
        place: &OutputPlace,
        fence: u64,
        is_part: fn(&Path) -> bool,
    ) -> Result<Box<dyn Commit>> {
        Ok(Box::new(S3Commit::take_over(place, fence, is_part)?))
    }

    fn attempts_of(&self, place: &OutputPlace) -> PathBuf {
        place.folder.join(ATTEMPTS)
    }

    fn discard_output(&self, place: &OutputPlace) {
        end(place, ending::discard);
    }

    fn release_output(&self, place: &OutputPlace) {
        end(place, ending::release);
    }

    fn result_stamp(&self, place: &OutputPlace) -> Option<String> {
        let target = Location::of(&place.target).ok()?;
        let success = target.wait("find", target.bucket.head(&target.key_of(SUCCESS))).ok()??;
        success.label.filter(|id| place.folder.to_string_lossy().ends_with(id))
    }
}

/// Writes an object with one request: a table in memory that a job is to read.
#[doc(hidden)]
pub fn put_object(path: &Path, content: Bytes) -> Result<()> {
    let put = || {
        let place = Location::of(path)?;
        place
            .wait("write", place.bucket.put(&place.key, content, Condition::Always, None))
            .map(drop)
    };
    put().map_err(|error| cannot_be_made(path, error))
}

/// Removes the objects below a folder in which such tables have waited.
#[doc(hidden)]
pub fn remove_objects(folder: &Path) -> Result<()> {
    let remove = || {
        let place = Location::of(folder)?;
        let objects = place.list(&place.prefix(), false)?.0;
        place.delete(&Vec::from_iter(objects.into_iter().map(|object| object.key)))
    };
    remove().map_err(|error| ErrorKind::Output.at(folder, format!("cannot be removed: {error}")))
}
