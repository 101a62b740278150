//! Recognises *managed* tables, in which a log or a manifest decides which files count.
//!
//! Their folders also hold rows that were deleted, replaced or never committed, so reading the files
//! as they lie would give wrong rows.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use parquet::file::metadata::ParquetMetaDataReader;

use super::format::extension;
use crate::error::decoding_as;
use crate::{Error, ErrorKind, Result};

struct Managed {
    name: &'static str,
    /// What reads it rightly.
    reader: &'static str,
    /// Whether its files may be text. If not, text that lies in its folder is no part of it.
    holds_text: bool,
    is_root: fn(&Path) -> bool,
}

const KINDS: [Managed; 8] = [
    Managed {
        name: "a Delta table",
        reader: "deltalake or Spark",
        holds_text: false,
        is_root: |folder| folder.join("_delta_log").exists(),
    },
    Managed {
        name: "an Iceberg table",
        reader: "pyiceberg or Spark",
        holds_text: false,
        is_root: |folder| names_in(&folder.join("metadata")).any(|name| is_iceberg_metadata(&name)),
    },
    Managed {
        name: "a Hudi table",
        reader: "Spark",
        holds_text: false,
        is_root: |folder| folder.join(".hoodie").exists(),
    },
    Managed {
        name: "a Paimon table",
        reader: "pypaimon or Flink",
        holds_text: true,
        is_root: |folder| {
            folder.join("manifest").is_dir()
                && names_in(&folder.join("snapshot")).any(|name| name.starts_with("snapshot-"))
        },
    },
    Managed {
        name: "a Lance table",
        reader: "lance",
        holds_text: false,
        is_root: |folder| {
            names_in(&folder.join("_versions")).any(|name| name.ends_with(".manifest"))
        },
    },
    Managed {
        name: "the output of a Spark stream, with a log in _spark_metadata",
        reader: "Spark",
        holds_text: true,
        is_root: |folder| folder.join("_spark_metadata").is_dir(),
    },
    Managed {
        name: "a Hive table with a manifest in _symlink_format_manifest",
        reader: "Trino or Hive",
        holds_text: false,
        is_root: |folder| folder.join("_symlink_format_manifest").is_dir(),
    },
    Managed {
        name: "part of a transactional (ACID) Hive table",
        reader: "Hive or Trino",
        holds_text: true,
        is_root: is_hive_transaction,
    },
];

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}

/// Like `v3.metadata.json`, `00003-UUID.metadata.json` or `snap-1-0-UUID.avro`.
fn is_iceberg_metadata(name: &str) -> bool {
    let is_numbered =
        name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
    is_numbered && name.contains(".metadata.json")
        || name.starts_with("snap-") && name.ends_with(".avro")
        || name == "version-hint.text"
}

/// Like `base_0000005` or `delete_delta_0000006_0000006_0000`, whose numbers have seven digits.
fn is_hive_transaction(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let numbers =
        ["base_", "delta_", "delete_delta_"].iter().find_map(|start| name.strip_prefix(start));
    let first = numbers.and_then(|numbers| numbers.split('_').next()).unwrap_or_default();
    first.len() == 7 && first.bytes().all(|digit| digit.is_ascii_digit())
}

fn refusal(root: &Path, name: &str, reader: &str) -> Error {
    let what = format!(
        "is {name}, whose files may hold deleted or uncommitted rows; export it with {reader} first, or read the files as they lie with --raw-files"
    );
    ErrorKind::Unsupported.at(root, what)
}

/// Fails if any of the files lies in a managed table, however deep and through whichever links.
pub fn refuse(files: &[PathBuf]) -> Result<()> {
    let mut seen = HashSet::new();
    let mut folders = HashSet::new();
    let mut transactions = HashSet::new();
    for file in files {
        let is_text = ["csv", "tsv", "jsonl", "ndjson"].contains(&extension(file).as_str());
        let mut paths = vec![file.clone()];
        if folders.insert((file.parent(), is_text)) || file.is_symlink() {
            paths.extend(file.canonicalize());
        }
        // A path with `..` in it names folders that the file does not lie in.
        paths.retain(|path| !path.iter().any(|name| name == ".."));
        for folder in paths.iter().flat_map(|path| path.ancestors().skip(1)) {
            if !seen.insert((folder.to_owned(), is_text)) {
                continue;
            }
            let mut kinds = KINDS.iter().filter(|kind| kind.holds_text || !is_text);
            if let Some(kind) = kinds.find(|kind| (kind.is_root)(folder)) {
                return Err(refusal(folder, kind.name, kind.reader));
            }
        }
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        // Its catalog is a database that may be anywhere, so only the names give it away.
        if name.starts_with("ducklake-") && name.ends_with(".parquet") {
            return Err(refusal(file, "part of a DuckLake table", "DuckDB"));
        }
        // Databricks keeps the files that a later commit has replaced, until they are vacuumed.
        if let Some(folder) = file.parent()
            && let Some(id) = name.split_once("-tid-").and_then(|(_, rest)| rest.split('-').next())
            && transactions.insert((folder, id.to_owned()))
            && is_stale_in_databricks(folder, id)
        {
            let name = "a Databricks table, with a log in its _committed files";
            return Err(refusal(folder, name, "Databricks"));
        }
    }
    Ok(())
}

/// Whether a transaction never ended, or its folder has had another since.
fn is_stale_in_databricks(folder: &Path, id: &str) -> bool {
    let commits = Vec::from_iter(names_in(folder).filter(|name| name.starts_with("_committed_")));
    let is_open = folder.join(format!("_started_{id}")).exists()
        && !commits.contains(&format!("_committed_{id}"));
    is_open || commits.len() > 1
}

/// Fails if a folder has a `_metadata` file, as Dask writes, that leaves out some of its Parquet
/// files. They are left from an earlier write, and Dask would not read them.
pub fn refuse_unlisted(folder: &Path, files: &[PathBuf]) -> Result<()> {
    let path = folder.join("_metadata");
    let Ok(file) = File::open(&path) else { return Ok(()) };
    let read = || ParquetMetaDataReader::new().parse_and_finish(&file);
    let Ok(summary) = decoding_as("Parquet", &path, read) else { return Ok(()) };
    let chunks = summary.row_groups().iter().filter_map(|group| group.columns().first());
    let listed = HashSet::<PathBuf>::from_iter(
        chunks.filter_map(|chunk| Some(folder.join(chunk.file_path()?))),
    );
    let has_rows = |path: &Path| {
        super::parquet::ParquetFile::open(path)
            .is_ok_and(|file| file.units(&|_| false).iter().any(|unit| unit.rows > 0))
    };
    let is_in_use = files.iter().any(|file| listed.contains(file));
    match files.iter().find(|file| is_in_use && !listed.contains(*file) && has_rows(file)) {
        Some(file) => Err(ErrorKind::Unsupported.at(
            file,
            format!(
                "is not listed in the manifest {}, and may be left from an earlier write; remove it, or read all the files with --raw-files",
                path.display()
            ),
        )),
        None => Ok(()),
    }
}
