//! Matches a glob one level at a time, so that only the folders that may match are listed.

use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::folders::{entry_at, names_in, remember_tree};
use super::location::{Location, SCHEME};
use crate::error::unreadable;
use crate::storage::interface::Entry;
use crate::storage::parallel::in_parallel;
use crate::{ErrorKind, Result};

/// Every path below the given ones that `step` leads to.
fn from_each(
    paths: &[PathBuf],
    step: impl Fn(&Path) -> io::Result<Vec<PathBuf>> + Sync,
) -> Result<Vec<PathBuf>> {
    let found =
        in_parallel(paths, true, |path, _| step(path).map_err(|error| unreadable(path, &error)));
    Ok(found?.concat())
}

fn is_folder(path: &Path) -> io::Result<bool> {
    Ok(matches!(entry_at(path)?, Some(Entry::Folder)))
}

/// A folder and all within it that are not hidden.
fn with_inner_folders(top: &Path) -> io::Result<Vec<PathBuf>> {
    remember_tree(&Location::of(top)?)?;
    let (mut due, mut found) = (vec![top.to_owned()], Vec::new());
    while let Some(folder) = due.pop() {
        for name in names_in(&folder)?.into_iter().filter(|name| !name.starts_with('.')) {
            if is_folder(&folder.join(&name))? {
                due.push(folder.join(name));
            }
        }
        found.push(folder);
    }
    Ok(found)
}

pub fn matches(glob: &str) -> Result<Vec<PathBuf>> {
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let mut levels =
        glob.strip_prefix(SCHEME).unwrap_or(glob).trim_end_matches('/').split('/').peekable();
    let mut found = vec![PathBuf::from(format!("{SCHEME}{}", levels.next().unwrap_or_default()))];
    while let Some(level) = levels.next() {
        let is_last = levels.peek().is_none();
        found = if level == "**" {
            from_each(&found, with_inner_folders)?
        } else if !level.contains(['*', '?', '[']) {
            found.iter().map(|folder| folder.join(level)).collect()
        } else {
            let pattern = Pattern::new(level).map_err(|error| {
                ErrorKind::InputMissing.at(Path::new(glob), format!("is not a valid glob: {error}"))
            })?;
            from_each(&found, |folder| {
                let mut names = names_in(folder)?;
                // A folder that exists is taken as it is, even with brackets in its name.
                let is_literal = !is_last && names.iter().any(|name| name == level);
                names.retain(|name| {
                    if is_literal { name == level } else { pattern.matches_with(name, options) }
                });
                let mut paths = Vec::from_iter(names.iter().map(|name| folder.join(name)));
                paths.retain(|path| is_last || is_folder(path).unwrap_or(true));
                Ok(paths)
            })?
        };
    }
    // The folders that match will be read whole.
    let is_walked_already = glob.trim_end_matches('/').ends_with("**");
    from_each(&found, |path| {
        let entry = entry_at(path)?;
        if matches!(entry, Some(Entry::Folder)) && !is_walked_already {
            remember_tree(&Location::of(path)?)?;
        }
        let entry = entry.filter(|entry| matches!(entry, Entry::Folder) || !glob.ends_with('/'));
        Ok(Vec::from_iter(entry.map(|_| path.to_owned())))
    })
}
