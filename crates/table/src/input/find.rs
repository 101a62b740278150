//! Turns paths, folders and globs into an ordered list of files.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};

use super::format::{Content, content, extension};
use super::{InputFormat, Table, managed};
use crate::error::unreadable;
use crate::limits::MAX_FOLDER_DEPTH;
use crate::storage::{self, BAD_ROWS_ENDING, Entry, StoredFile};
use crate::{ErrorKind, Result};

/// What systems and people leave in folders, in lower case.
const LITTER_STARTS: [&str; 6] =
    ["~$", "readme", "thumbs.db", "desktop.ini", "manifest-summary.", "manifest-files."];
const LITTER_ENDS: [&str; 4] = [".crc", "_$folder$", ":zone.identifier", BAD_ROWS_ENDING];
/// These may be tables or notes. They are read if their folder has nothing that is surely a table.
const DOUBTFUL_EXTENSIONS: [&str; 4] = ["", "txt", "json", "dat"];

/// What Hive writes for a null in the name of a folder.
pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// An input's files.
#[derive(Hash, serde::Serialize, serde::Deserialize)]
pub struct Found {
    /// Absolute: inputs as given, and each one's files in natural order.
    pub paths: Vec<PathBuf>,
    /// The deepest folder that holds all that was named.
    pub root: PathBuf,
}

pub fn find_files(table: &Table) -> Result<Found> {
    let (mut paths, mut root) = (Vec::new(), None::<PathBuf>);
    for pattern in &table.paths {
        let storage = storage::of(pattern)?;
        let absolute = storage.absolute(pattern).map_err(|error| unreadable(pattern, &error))?;
        let mut listed = Vec::new();
        // With no slash at its end, so that a job is the same either way.
        let mut base = PathBuf::from_iter(absolute.components());
        let mut is_named = false;
        match storage.stat(&absolute) {
            Ok(Entry::Folder) => walk(&absolute, 0, table, &mut listed)?,
            Ok(Entry::File(_)) => {
                base.pop();
                listed.push(absolute.clone());
                is_named = true;
            }
            Ok(Entry::Other) => {
                let what = "is a pipe or a device; save it to a file first";
                return Err(ErrorKind::Unsupported.at(&absolute, what));
            }
            Err(error) => {
                let glob = pattern.to_str().filter(|text| is_glob(text));
                expand(glob.ok_or_else(|| unreadable(&absolute, &error))?, table, &mut listed)?;
                while !storage::is_folder(&base) && base.pop() {}
            }
        }
        if !table.raw_files {
            managed::refuse(&listed)?;
        }
        let mut files = if is_named { listed } else { tables(listed, table)? };
        if !table.raw_files && !is_named {
            managed::refuse_unlisted(&files)?;
        }
        if files.is_empty() {
            let what = "holds or matches no Parquet, Arrow, CSV or JSON Lines file";
            return Err(ErrorKind::InputMissing.at(&absolute, what));
        }
        files.sort_by(|a, b| natural(a, b));
        paths.append(&mut files);
        root = Some(match root {
            Some(root) => {
                let common = root.ancestors().find(|folder| base.starts_with(folder));
                common.map(Path::to_owned).unwrap_or_default()
            }
            None => base,
        });
    }
    let mut seen = std::collections::HashSet::new();
    if let Some(repeated) = paths.iter().find(|path| !seen.insert(*path)) {
        tracing::warn!("{} is named more than once, and is read each time", repeated.display());
    }
    match paths.iter().find(|path| path.to_str().is_none()) {
        Some(path) => {
            Err(ErrorKind::Unsupported.at(path, "has a name that is not UTF-8; rename it"))
        }
        None => Ok(Found {
            paths,
            root: root.ok_or(ErrorKind::InputMissing.says("no input was given"))?,
        }),
    }
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

fn expand(glob: &str, table: &Table, files: &mut Vec<PathBuf>) -> Result<()> {
    let storage = storage::of(Path::new(glob))?;
    for path in storage.glob(glob)? {
        // What the wildcards stood for is treated as a folder's contents are.
        let mut names = path.iter().map(|name| name.to_string_lossy());
        if !names.any(|name| is_hidden(&name) && !glob.split('/').any(|given| given == name)) {
            let absolute = storage.absolute(&path).map_err(|error| unreadable(&path, &error))?;
            visit(absolute, 0, table, files)?;
        }
    }
    // `**` matches both a folder and its files.
    files.sort();
    files.dedup();
    Ok(())
}

fn walk(folder: &Path, depth: usize, table: &Table, files: &mut Vec<PathBuf>) -> Result<()> {
    if depth > MAX_FOLDER_DEPTH {
        return Err(
            ErrorKind::Unsupported.at(folder, "is nested too deep; is there a loop of links?")
        );
    }
    for name in storage::of(folder)?.list(folder).map_err(|error| unreadable(folder, &error))? {
        let path = folder.join(&name);
        let name = name.to_string_lossy();
        if !is_hidden(&name) {
            visit(path, depth + 1, table, files)?;
        } else if name.starts_with('_') && is_named_as_table(&path) {
            table.doubts().raise(format!(
                "skipping {}, whose name starts with _; name it to read it",
                path.display()
            ))?;
        }
    }
    Ok(())
}

fn visit(path: PathBuf, depth: usize, table: &Table, files: &mut Vec<PathBuf>) -> Result<()> {
    let found = storage::stat(&path)?;
    if let Entry::Folder = found {
        let has = |name| storage::exists(&path.join(name));
        if depth > 0 && has("_SUCCESS") && has("part-00000.parquet") {
            table.doubts().raise(format!(
                "also reading {}, which looks like the result of an earlier job",
                path.display()
            ))?;
        }
        walk(&path, depth, table, files)?;
    } else if let Entry::File(_) = found {
        files.push(path);
    } else {
        table.doubts().raise(format!("skipping {}, which is not a file", path.display()))?;
    }
    Ok(())
}

/// Markers, checksums and other tools' unfinished work.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') && name != "." && name != ".."
        || name.starts_with('_') && !name.contains('=')
}

/// A plain `.json` file may be a note, but nobody compresses a note.
fn is_named_as_table(path: &Path) -> bool {
    let is_plain_json = path.extension().is_some_and(|last| last.eq_ignore_ascii_case("json"));
    !is_plain_json && extension(path).parse::<InputFormat>().is_ok()
}

/// A table is known by its name or by its content, so that a damaged one is never skipped.
fn tables(files: Vec<PathBuf>, table: &Table) -> Result<Vec<PathBuf>> {
    // If the user has said what the format is, no extension is needed.
    let any_name = table.format.is_some();
    let (mut sure, mut doubtful, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for path in files {
        let (name, extension) = (
            path.file_name().unwrap_or_default().to_string_lossy().to_lowercase(),
            extension(&path),
        );
        let is_named = is_named_as_table(&path);
        if LITTER_ENDS.iter().any(|end| name.ends_with(end))
            || LITTER_STARTS
                .iter()
                .any(|start| name.starts_with(start) && (!is_named || *start == "~$"))
        {
            continue;
        } else if is_named || matches!(content(&StoredFile::find(&path)?)?, Content::Table(_)) {
            sure.push(path);
        } else if any_name || DOUBTFUL_EXTENSIONS.contains(&extension.as_str()) {
            doubtful.push(path);
        } else {
            others.push(path);
        }
    }
    let is_json = |path: &PathBuf| extension(path).parse().ok() == Some(InputFormat::JsonLines);
    let takes_json = sure.iter().any(is_json) || sure.is_empty() && doubtful.iter().any(is_json);
    let takes_all = sure.is_empty() && !takes_json;
    for path in doubtful {
        if takes_all || takes_json && is_json(&path) { sure.push(path) } else { others.push(path) }
    }
    if let Some(first) = others.iter().min() {
        let more = if others.len() > 1 {
            format!(" and {} more files", others.len() - 1)
        } else {
            String::new()
        };
        table.doubts().raise(format!(
            "skipping {}{more}, not known as a table; name such a file to read it",
            first.display()
        ))?;
    }
    Ok(sure)
}

/// Orders `part.2` before `part.10`.
fn natural(a: &Path, b: &Path) -> Ordering {
    let differing = a.iter().zip(b).find(|(a, b)| a != b);
    let by_value =
        differing.map(|(a, b)| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    by_value.unwrap_or(Ordering::Equal).then_with(|| a.cmp(b))
}

/// The columns that Hive-style `key=value` folders below `root` give a file.
pub fn folder_values(root: &Path, file: &Path) -> Vec<(String, Option<String>)> {
    let folders =
        file.parent().and_then(|parent| parent.strip_prefix(root).ok()).into_iter().flatten();
    let pairs = folders
        .filter_map(|name| name.to_str()?.split_once('='))
        .filter(|(key, _)| !key.is_empty());
    pairs
        .map(|(key, value)| (unescaped(key), (value != NULL_FOLDER).then(|| unescaped(value))))
        .collect()
}

/// A writer that escapes anything also escapes `%`. So a name with a bare one is meant as it is.
fn unescaped(name: &str) -> String {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_encoding::percent_decode_str(name).decode_utf8() {
        Ok(decoded) if name.split('%').skip(1).all(is_escape) => decoded.into_owned(),
        _ => name.to_owned(),
    }
}
