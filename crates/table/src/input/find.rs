//! Turns paths, folders and globs into an ordered list of files.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::format::{Content, content, extension};
use super::{InputFormat, Table, managed};
use crate::error::unreadable;
use crate::limits::MAX_FOLDER_DEPTH;
use crate::storage::{self, BAD_ROWS_ENDING, Entry, SUCCESS, StoredFile, UNFINISHED, in_parallel};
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

impl Found {
    pub fn is_remote(&self) -> bool {
        self.paths.iter().any(|path| storage::is_remote(path))
    }
}

pub fn find_files(table: &Table) -> Result<Found> {
    let (mut paths, mut root) = (Vec::new(), None::<PathBuf>);
    for pattern in &table.paths {
        let storage = storage::of(pattern)?;
        let absolute = storage.absolute(pattern).map_err(|error| unreadable(pattern, &error))?;
        let mut listed = Vec::new();
        let mut base = storage::without_end_slash(&absolute);
        let mut is_named = false;
        match storage.look_around(&absolute).and_then(|()| storage.stat(&absolute)) {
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
                let folder = storage::folders_above(&base).find(|above| storage::is_folder(above));
                base = folder.map(Path::to_owned).unwrap_or_default();
            }
        }
        let took_long = storage::is_remote(pattern)
            && (listed.len() > 900 || is_glob(&pattern.to_string_lossy()));
        refuse_unfinished(listed.iter().chain([&base.join(UNFINISHED)]), took_long)?;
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

/// Fails if any of the files lies in an output of which a commit has made only some appear.
/// Finding them `took_long` if that was more than one request.
fn refuse_unfinished<'a>(files: impl Iterator<Item = &'a PathBuf>, took_long: bool) -> Result<()> {
    let folders = BTreeSet::from_iter(files.flat_map(|file| storage::folders_above(file)));
    let has = |folder: &Path, name| storage::exists(&folder.join(name));
    // A copy of such an output on a disk is no more whole.
    let mut unfinished = folders.iter().copied().find(|folder| has(folder, UNFINISHED));
    if took_long {
        // A commit may have begun since these were seen whole.
        let outputs = Vec::from_iter(folders.into_iter().filter(|folder| has(folder, SUCCESS)));
        let have_changed = storage::with_listings(|| {
            storage::look_at_each(&outputs, true, |folder| has(folder, UNFINISHED))
        });
        unfinished = unfinished.or(outputs
            .into_iter()
            .zip(have_changed)
            .find_map(|(folder, has_changed)| has_changed.then_some(folder)));
    }
    match unfinished {
        Some(folder) => {
            let what = format!(
                "holds {UNFINISHED}: a job's commit is under way, or was interrupted; wait, or run that job again"
            );
            Err(ErrorKind::InputChanged.at(folder, what))
        }
        None => Ok(()),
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
        if depth > 0 && has(SUCCESS) && has("part-00000.parquet") {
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

fn is_litter(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let starts_as_litter =
        |start: &&str| name.starts_with(start) && (*start == "~$" || !is_named_as_table(path));
    LITTER_ENDS.iter().any(|end| name.ends_with(end)) || LITTER_STARTS.iter().any(starts_as_litter)
}

/// A table is known by its name or by its content, so that a damaged one is never skipped.
fn tables(mut files: Vec<PathBuf>, table: &Table) -> Result<Vec<PathBuf>> {
    // If the user has said what the format is, no extension is needed.
    let any_name = table.format.is_some();
    let (mut sure, mut doubtful, mut others) = (Vec::new(), Vec::new(), Vec::new());
    files.retain(|path| !is_litter(path));
    let are_remote = files.first().is_some_and(|path| storage::is_remote(path));
    let are_tables = in_parallel(&files, are_remote, |path, _| {
        Ok(is_named_as_table(path)
            || matches!(content(&StoredFile::find(path)?)?, Content::Table(_)))
    })?;
    for (path, is_table) in files.into_iter().zip(are_tables) {
        if is_table {
            sure.push(path);
        } else if any_name || DOUBTFUL_EXTENSIONS.contains(&extension(&path).as_str()) {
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
