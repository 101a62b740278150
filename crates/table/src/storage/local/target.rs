//! The place where an output is to appear, and what may be replaced there.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use crate::storage::StorageCall;
use crate::storage::interface::SUCCESS;
use crate::storage::refusals::{
    cannot_be_made, folder_exists, holds_a_result, holds_a_stray, is_a_file, stray_in_folder,
};
use crate::{ErrorKind, Result};

/// The absolute path with links resolved, and those of its parents that do not exist yet.
pub fn resolve(target: &Path) -> io::Result<(PathBuf, Vec<PathBuf>)> {
    let absolute = std::path::absolute(target)?;
    let existing =
        absolute.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(&absolute);
    let mut resolved = existing.canonicalize()?;
    let rest = absolute.strip_prefix(existing).unwrap_or(Path::new(""));
    // It would name one place now, and another once the missing folder has been made.
    if rest.components().any(|part| part == std::path::Component::ParentDir) {
        return Err(io::Error::other("it has `..` after a folder that does not exist"));
    }
    resolved.extend(rest);
    let missing = resolved
        .ancestors()
        .skip(1)
        .take_while(|path| !path.exists())
        .map(Path::to_owned)
        .collect();
    Ok((resolved, missing))
}

pub fn lies_in(input: &Path, folder: &Path) -> bool {
    let resolved = StorageCall::make("find", input, || input.canonicalize());
    resolved.is_ok_and(|input| input.starts_with(folder))
}

/// Looks at a path, and again if it seems to be missing. NFS remembers for a minute that a name is
/// missing, unless the folder above is opened.
pub fn refreshed<T>(path: &Path, look: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    look(path).or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            return Err(error);
        }
        let _ = path.ancestors().skip(1).find_map(|above| above.read_dir().ok());
        look(path)
    })
}

/// The names in a folder, in no order.
pub fn list(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut entries = StorageCall::make("list", folder, || folder.read_dir())?;
    let entries = std::iter::from_fn(|| StorageCall::make("list", folder, || entries.next()));
    entries.map(|entry| Ok(entry?.file_name())).collect()
}

/// The names in the folder at `target`, of which there are none if it is missing.
fn names_at(target: &Path) -> Result<Vec<OsString>> {
    let taken = |why: &str| Err(ErrorKind::OutputExists.at(target, why));
    match list(target) {
        Ok(_) if is_mount_point(target) => {
            taken("is a mount point, which cannot be replaced; name a new folder inside it")
        }
        Ok(names) => Ok(names),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(_) if target.is_file() => Err(is_a_file(target)),
        Err(error) => Err(cannot_be_made(target, error)),
    }
}

/// The first thing at or below a path that is neither a part nor a lake's folder.
fn stray_in(path: PathBuf, is_part: fn(&Path) -> bool) -> Option<PathBuf> {
    let is_of_a_lake = path.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='))
        && StorageCall::make("find", &*path, || path.symlink_metadata())
            .is_ok_and(|found| found.is_dir());
    match is_of_a_lake.then(|| list(&path)) {
        Some(Ok(names)) => names.into_iter().find_map(|name| stray_in(path.join(name), is_part)),
        _ => (!is_part(&path)).then_some(path),
    }
}

/// Fails unless the output may go to `target`. Says whether an earlier result is there.
pub fn check_free(target: &Path, overwrite: bool, is_part: fn(&Path) -> bool) -> Result<bool> {
    let names = names_at(target)?;
    if names.is_empty() {
        return Ok(false);
    }
    let mut others = names.iter().filter(|name| *name != SUCCESS).map(|name| target.join(name));
    let stray = match names.iter().any(|name| name == SUCCESS) {
        true => others.find_map(|path| stray_in(path, is_part)),
        false => others.clone().find_map(|path| stray_in(path, is_part)).or(others.next()),
    };
    match stray {
        Some(stray) => Err(holds_a_stray(target, &stray)),
        None if overwrite => Ok(true),
        None => Err(holds_a_result(target)),
    }
}

/// Fails unless folders can be added to what is at `target`. Says whether anything is.
pub fn check_lake(target: &Path) -> Result<bool> {
    Ok(!names_at(target)?.is_empty())
}

/// Fails unless an append may make a lake's `folder`. Says whether it replaces one.
pub fn check_folder(folder: &Path, overwrite: bool, is_part: fn(&Path) -> bool) -> Result<bool> {
    if names_at(folder)?.is_empty() {
        return Ok(false);
    }
    if !overwrite {
        return Err(folder_exists(folder));
    }
    match stray_in(folder.to_owned(), is_part) {
        Some(stray) => Err(stray_in_folder(&stray)),
        None => Ok(true),
    }
}

fn is_mount_point(folder: &Path) -> bool {
    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
    let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
    match statx(CWD, folder, AtFlags::empty(), StatxFlags::empty()) {
        Ok(found) if found.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
            found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        }
        _ => device(folder) != folder.parent().and_then(device),
    }
}
