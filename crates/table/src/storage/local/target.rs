//! The place where an output is to appear, and what may be replaced there.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use crate::storage::StorageCall;
use crate::{Error, ErrorKind, Result};

/// The empty file that says that an output is whole.
pub const MARKER: &str = "_SUCCESS";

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

/// Fails unless the output may go to `target`. Says whether an earlier result is there.
pub fn check_free(target: &Path, overwrite: bool, is_part: fn(&Path) -> bool) -> Result<bool> {
    let taken = |why: &str| Err(ErrorKind::OutputExists.at(target, why));
    let names = match list(target) {
        Ok(names) => names,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(_) if target.is_file() => return taken("is a file; --output names a folder to make"),
        Err(error) => return Err(failed(target, error)),
    };
    if is_mount_point(target) {
        return taken("is a mount point, which cannot be replaced; name a new folder inside it");
    }
    if names.is_empty() {
        return Ok(false);
    }
    let stray = names.iter().find(|name| *name != MARKER && !is_part(&target.join(name)));
    if stray.is_some() || names.len() < 2 || !names.iter().any(|name| name == MARKER) {
        return taken(&format!(
            "is not empty, and is not just an earlier Overhand result: it holds {:?}; move that away, or choose another --output",
            stray.unwrap_or(&names[0])
        ));
    }
    if overwrite {
        Ok(true)
    } else {
        taken("holds an earlier result; add --overwrite to replace it")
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

pub fn failed(target: &Path, error: io::Error) -> Error {
    ErrorKind::Output.at(target, format!("cannot be made: {error}"))
}
