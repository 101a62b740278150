//! Finds the back end of a path by its scheme, and asks it the usual questions.

use std::path::{Path, PathBuf};

use super::interface::{Entry, Storage};
use super::local::Local;
use super::s3::{S3, SCHEME};
use crate::error::unreadable;
use crate::{ErrorKind, Result};

/// The back end that has a path.
pub fn of(path: &Path) -> Result<&'static dyn Storage> {
    let text = path.to_string_lossy();
    match text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
        None => Ok(&Local),
        Some(_) if is_remote(path) => Ok(&S3),
        Some((scheme, _)) => {
            let what = format!(
                "cannot be used: {scheme}:// is not supported; give s3:// or a path that every worker can see"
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

/// Whether a path is in an object store, where each call waits for a network.
#[doc(hidden)]
pub fn is_remote(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

/// The folders that a path lies in, innermost first. In an object store the last is its bucket.
pub fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).take_while(move |above| is_remote(above) == is_remote(path))
}

/// A path with no slash at its end, so that a job is the same either way.
pub fn without_end_slash(path: &Path) -> PathBuf {
    if is_remote(path) {
        path.components().as_path().to_owned()
    } else {
        path.components().collect()
    }
}
