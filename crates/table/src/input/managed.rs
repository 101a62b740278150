//! Recognises *managed* tables, in which a log or a manifest decides which files count.
//!
//! Their folders also hold rows that were deleted, replaced or never committed, so reading the files
//! as they lie would give wrong rows.

use std::collections::{BTreeSet, HashSet};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use parquet::file::metadata::ParquetMetaDataReader;
use serde::Deserialize;

use super::format::extension;
use super::parquet::ParquetFile;
use crate::error::decoding_as;
use crate::storage::{self, StoredFile, exists, is_folder, names_in};
use crate::{Error, ErrorKind, Result};

/// Lies in every folder of a Hugging Face dataset.
const HUGGING_FACE_INFO: &str = "dataset_info.json";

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
        is_root: |folder| exists(&folder.join("_delta_log")),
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
        is_root: |folder| exists(&folder.join(".hoodie")),
    },
    Managed {
        name: "a Paimon table",
        reader: "pypaimon or Flink",
        holds_text: true,
        is_root: |folder| {
            is_folder(&folder.join("manifest"))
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
        is_root: |folder| is_folder(&folder.join("_spark_metadata")),
    },
    Managed {
        name: "a Hive table with a manifest in _symlink_format_manifest",
        reader: "Trino or Hive",
        holds_text: false,
        is_root: |folder| is_folder(&folder.join("_symlink_format_manifest")),
    },
    Managed {
        name: "part of a transactional (ACID) Hive table",
        reader: "Hive or Trino",
        holds_text: true,
        is_root: is_hive_transaction,
    },
];

/// Like `v3.metadata.json`, `00003-UUID.metadata.json` or `snap-1-0-UUID.avro`.
fn is_iceberg_metadata(name: &str) -> bool {
    let is_numbered =
        name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
    is_numbered && name.contains(".metadata.json")
        || name.starts_with("snap-") && name.ends_with(".avro")
        || name == "version-hint.text"
}

/// Like `00000-3-UUID.parquet` or `00000-3-UUID-0-00001.parquet`.
fn is_iceberg_data(name: &str) -> bool {
    let Some(stem) = name.strip_suffix(".parquet") else { return false };
    let groups = Vec::from_iter(stem.split('-').take(7));
    let is_hex = groups.iter().all(|group| group.bytes().all(|digit| digit.is_ascii_hexdigit()));
    is_hex
        && matches!(
            Vec::from_iter(groups.iter().map(|group| group.len()))[..],
            [5, _, 8, 4, 4, 4, 12]
        )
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
        let storage = storage::of(file)?;
        if folders.insert((file.parent(), is_text)) || storage.is_link(file) {
            paths.extend(storage.resolve(file));
        }
        // A path with `..` in it names folders that the file does not lie in.
        paths.retain(|path| !path.iter().any(|name| name == ".."));
        for folder in paths.iter().flat_map(|path| storage::folders_above(path)) {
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
        // Iceberg's metadata may be anywhere too, if the table says so.
        if is_iceberg_data(&name) {
            return Err(refusal(file, "named as a part of an Iceberg table", "pyiceberg or Spark"));
        }
        // Each `map` or `filter` of a dataset leaves its result beside the dataset's own rows.
        if name.starts_with("cache-")
            && name.ends_with(".arrow")
            && exists(&file.with_file_name(HUGGING_FACE_INFO))
        {
            return Err(refusal(file, "in the cache of a Hugging Face dataset", "datasets"));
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
    let is_open = exists(&folder.join(format!("_started_{id}")))
        && !commits.contains(&format!("_committed_{id}"));
    is_open || commits.len() > 1
}

/// Fails if a manifest in a folder above the files lists some of them, and leaves out another that
/// has rows. That one is left from an earlier write, and the manifest's own reader would skip it.
pub fn refuse_unlisted(files: &[PathBuf]) -> Result<()> {
    let folders = BTreeSet::from_iter(files.iter().flat_map(|file| storage::folders_above(file)));
    for folder in folders {
        for (name, read) in MANIFESTS {
            let manifest = folder.join(name);
            let Some(names) = read(&manifest) else { continue };
            let listed = HashSet::<PathBuf>::from_iter(names.iter().map(|name| folder.join(name)));
            if !files.iter().any(|file| listed.contains(file)) {
                continue;
            }
            let is_stale = |file: &&PathBuf| {
                file.starts_with(folder) && !listed.contains(*file) && !is_empty_parquet(file)
            };
            if let Some(file) = files.iter().find(is_stale) {
                let what = format!(
                    "is not listed in the manifest {}, and may be left from an earlier write; remove it, or read all the files with --raw-files",
                    manifest.display()
                );
                return Err(ErrorKind::Unsupported.at(file, what));
            }
        }
    }
    Ok(())
}

/// Gives the files that a manifest lists, or `None` if there is no manifest of its kind at the path.
type ReadManifest = fn(&Path) -> Option<Vec<String>>;

const MANIFESTS: [(&str, ReadManifest); 2] =
    [("_metadata", listed_by_dask), ("state.json", listed_by_hugging_face)];

fn listed_by_dask(path: &Path) -> Option<Vec<String>> {
    let file = StoredFile::find(path).ok()?.open().ok()?;
    let read = || ParquetMetaDataReader::new().parse_and_finish(&file);
    let summary = decoding_as("Parquet", path, read).ok()?;
    let chunks = summary.row_groups().iter().filter_map(|group| group.columns().first());
    Some(chunks.filter_map(|chunk| chunk.file_path().map(str::to_owned)).collect())
}

fn listed_by_hugging_face(path: &Path) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    struct State {
        _data_files: Vec<DataFile>,
    }
    #[derive(Deserialize)]
    struct DataFile {
        filename: String,
    }
    if !exists(&path.with_file_name(HUGGING_FACE_INFO)) {
        return None;
    }
    let state: State =
        serde_json::from_reader(BufReader::new(StoredFile::find(path).ok()?.open().ok()?)).ok()?;
    Some(state._data_files.into_iter().map(|file| file.filename).collect())
}

/// Dask writes a file for an empty partition, and `_metadata` has no row group to name it in.
fn is_empty_parquet(path: &Path) -> bool {
    StoredFile::find(path)
        .and_then(|file| ParquetFile::open(&file))
        .and_then(|file| file.units(&|_| false))
        .is_ok_and(|units| units.iter().all(|unit| unit.rows == 0))
}
