//! Turns paths, folders and globs into an ordered list of files.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::limits::MAX_FOLDER_DEPTH;
use crate::{Error, ErrorKind, Result};

const EXTENSIONS: [&str; 6] = ["parquet", "parq", "pq", "arrow", "feather", "ipc"];

/// The absolute paths of the files: inputs as given, and each one's files in natural order.
pub fn find_files(patterns: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if patterns.is_empty() {
        return Err(ErrorKind::InputMissing.says("no input was given"));
    }
    let mut files = Vec::new();
    for pattern in patterns {
        refuse_scheme(pattern)?;
        let start = files.len();
        let absolute = std::path::absolute(pattern).map_err(|error| unreadable(pattern, &error))?;
        match absolute.metadata() {
            Ok(found) if found.is_dir() => walk(&absolute, 0, &mut files)?,
            Ok(found) if found.is_file() => files.push(absolute.clone()),
            Ok(_) => {
                return Err(ErrorKind::Unsupported
                    .at(&absolute, "is a pipe or a device; save it to a file first"));
            }
            Err(error) => match pattern.to_str().filter(|text| text.contains(['*', '?', '['])) {
                Some(glob) => expand(glob, &mut files)?,
                None => return Err(unreadable(&absolute, &error)),
            },
        }
        if files.len() == start {
            return Err(ErrorKind::InputMissing.at(&absolute, "holds or matches no Parquet file"));
        }
        files[start..].sort_by(|a, b| natural(a, b));
    }
    let mut seen = std::collections::HashSet::new();
    if let Some(repeated) = files.iter().find(|path| !seen.insert(*path)) {
        tracing::warn!("{} is named more than once, and is read each time", repeated.display());
    }
    match files.iter().find(|path| path.to_str().is_none()) {
        Some(path) => {
            Err(ErrorKind::Unsupported.at(path, "has a name that is not UTF-8; rename it"))
        }
        None => Ok(files),
    }
}

/// `scheme://` is reserved for object stores.
pub fn refuse_scheme(path: &Path) -> Result<()> {
    let text = path.to_string_lossy();
    match text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
        Some((scheme, _)) => Err(ErrorKind::Unsupported.at(
            path,
            format!("cannot be used: {scheme}:// is not supported; give a path that every worker can see"),
        )),
        None => Ok(()),
    }
}

pub fn unreadable(path: &Path, error: &io::Error) -> Error {
    ErrorKind::InputMissing.at(
        path,
        match error.kind() {
            io::ErrorKind::NotFound => "does not exist".to_owned(),
            _ => format!("cannot be read: {error}"),
        },
    )
}

fn expand(glob: &str, files: &mut Vec<PathBuf>) -> Result<()> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(glob, options).map_err(|error| {
        ErrorKind::InputMissing.at(Path::new(glob), format!("is not a valid glob: {error}"))
    })?;
    let (mut found, mut hive) = (Vec::new(), false);
    for path in matches {
        let path = path.map_err(|error| unreadable(error.path(), error.error()))?;
        // What the wildcards stood for is treated as a folder's contents are.
        let parts = path.iter().map(|name| name.to_string_lossy());
        let matched =
            Vec::from_iter(parts.filter(|name| !glob.split('/').any(|given| given == name)));
        if matched.iter().any(|name| is_hidden(name)) {
            continue;
        }
        hive |= path.is_file() && matched.iter().rev().skip(1).any(|folder| folder.contains('='));
        visit(
            std::path::absolute(&path).map_err(|error| unreadable(&path, &error))?,
            0,
            &mut found,
        )?;
    }
    if hive {
        tracing::warn!(
            "{glob} goes through Hive-style key=value folders, whose values are not read as columns"
        );
    }
    // `**` matches both a folder and its files.
    found.sort();
    found.dedup();
    files.append(&mut found);
    Ok(())
}

fn walk(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if depth > MAX_FOLDER_DEPTH {
        return Err(
            ErrorKind::Unsupported.at(folder, "is nested too deep; is there a loop of links?")
        );
    }
    for entry in folder.read_dir().map_err(|error| unreadable(folder, &error))? {
        visit(entry.map_err(|error| unreadable(folder, &error))?.path(), depth + 1, files)?;
    }
    Ok(())
}

fn visit(path: PathBuf, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if is_hidden(&name) {
        return Ok(());
    }
    let found = path.metadata().map_err(|error| unreadable(&path, &error))?;
    if found.is_dir() && name.contains('=') {
        let what =
            "is a Hive-style folder, whose column would be lost; name the files in it instead";
        return Err(ErrorKind::Unsupported.at(&path, what));
    } else if found.is_dir() {
        if depth > 0 && path.join("_SUCCESS").exists() && path.join("part-00000.parquet").exists() {
            tracing::warn!(
                "also reading {}, which looks like the result of an earlier job",
                path.display()
            );
        }
        walk(&path, depth, files)?;
    } else if found.is_file() && is_table(&path)? {
        files.push(path);
    } else {
        tracing::warn!("skipping {}, which is not a Parquet file", path.display());
    }
    Ok(())
}

/// Markers, checksums and other tools' unfinished work.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') && name != "." && name != ".."
        || name.starts_with('_') && !name.contains('=')
}

/// A table by its name or by its content, so that a damaged one is never skipped.
fn is_table(path: &Path) -> Result<bool> {
    let extension = path.extension().unwrap_or_default();
    if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        return Ok(true);
    }
    let mut magic = Vec::new();
    let read = File::open(path).and_then(|file| file.take(4).read_to_end(&mut magic));
    read.map(|_| magic == b"PAR1").map_err(|error| unreadable(path, &error))
}

/// Orders `part.2` before `part.10`.
fn natural(a: &Path, b: &Path) -> Ordering {
    let differing = a.iter().zip(b).find(|(a, b)| a != b);
    let by_value =
        differing.map(|(a, b)| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    by_value.unwrap_or(Ordering::Equal).then_with(|| a.cmp(b))
}
