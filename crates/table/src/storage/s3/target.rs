//! What a commit may replace at the place of its output.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::folders::files_below;
use super::location::Location;
use crate::Result;
use crate::storage::interface::{AcceptedPart, SUCCESS, UNFINISHED};
use crate::storage::listings::with_listings;
use crate::storage::parallel::{in_parallel, look_at_each};
use crate::storage::refusals::{
    cannot_be_made, folder_exists, holds_a_result, holds_a_stray, stray_in_folder,
};

/// A file with its tag.
type Tagged = (PathBuf, String);

/// The first file that is no part, or that lies in a folder that no lake would have.
fn first_stray<'a>(
    top: &Path,
    files: &'a [Tagged],
    is_part: fn(&Path) -> bool,
) -> Option<&'a PathBuf> {
    let is_in_place = |file: &Path| {
        let folder = file.strip_prefix(top).ok().and_then(Path::parent).unwrap_or(file);
        folder.iter().all(|name| name.as_encoded_bytes().contains(&b'='))
    };
    // A few at a time, since a folder that is no result may be huge.
    files.chunks(256).find_map(|files| {
        let are_parts = look_at_each(files, true, |(file, _)| is_in_place(file) && is_part(file));
        files.iter().zip(are_parts).find(|(_, is_part)| !is_part).map(|((file, _), _)| file)
    })
}

/// Fails unless the output may go to `target`. Gives the parts of an earlier result, if one is there.
pub fn check_free(
    target: &Location,
    overwrite: bool,
    is_part: fn(&Path) -> bool,
) -> Result<Option<Vec<Tagged>>> {
    with_listings(|| {
        let path = target.path();
        let mut files = files_below(target).map_err(|error| cannot_be_made(&path, error))?;
        let has_success = files.iter().any(|(file, _)| *file == path.join(SUCCESS));
        files.retain(|(file, _)| *file != path.join(SUCCESS) && *file != path.join(UNFINISHED));
        match first_stray(&path, &files, is_part)
            .or(files.first().map(|(file, _)| file).filter(|_| !has_success))
        {
            Some(stray) => Err(holds_a_stray(&path, stray)),
            None if has_success && !overwrite => Err(holds_a_result(&path)),
            None => Ok(has_success.then_some(files)),
        }
    })
}

/// Fails unless an append may make the folders of these `parts`. Gives the files that are in them now.
pub fn check_folders(
    lake: &Location,
    parts: &[AcceptedPart],
    overwrite: bool,
    is_part: fn(&Path) -> bool,
) -> Result<Vec<Tagged>> {
    let folders = parts.iter().filter_map(|part| Some(part.name.rsplit_once('/')?.0));
    let folders = Vec::from_iter(BTreeSet::from_iter(folders));
    with_listings(|| {
        let files = in_parallel(&folders, true, |folder, _| {
            let folder = lake.at(lake.key_of(folder));
            let files =
                files_below(&folder).map_err(|error| cannot_be_made(&lake.path(), error))?;
            if files.is_empty() || overwrite {
                Ok(files)
            } else {
                Err(folder_exists(&folder.path()))
            }
        });
        let files = files?.concat();
        match first_stray(&lake.path(), &files, is_part) {
            Some(stray) => Err(stray_in_folder(stray)),
            None => Ok(files),
        }
    })
}
