//! Looks into the hidden folders of an output.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use overhand_tests::peer::Rig;

/// Tells one writing of a file from another, under any name.
pub type Writing = (u64, i64, i64);

pub fn folders(rig: &Rig, output: &str) -> Vec<PathBuf> {
    let names =
        rig.sandbox.list(".").into_iter().filter(|name| name.starts_with(&format!(".{output}.")));
    names.map(|name| rig.sandbox.path(&name)).collect()
}

/// All that lies below a folder and whose name has this start.
pub fn find(folder: &Path, start: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(find(&entry.path(), start));
        }
        if entry.file_name().to_string_lossy().starts_with(start) {
            found.push(entry.path());
        }
    }
    found
}

pub fn files(rig: &Rig, output: &str, start: &str) -> Vec<PathBuf> {
    folders(rig, output).iter().flat_map(|folder| find(folder, start)).collect()
}

pub fn writings(files: Vec<PathBuf>) -> BTreeSet<Writing> {
    let found = files.into_iter().filter_map(|file| file.metadata().ok());
    found.map(|found| (found.ino(), found.mtime(), found.mtime_nsec())).collect()
}

/// How many entries the files of receipts have. Each starts with its length and its checksum.
pub fn receipts(rig: &Rig, output: &str) -> usize {
    let mut entries = 0;
    for file in files(rig, output, "receipts-") {
        let bytes = fs::read(file).unwrap_or_default();
        let mut rest = &bytes[..];
        while let Some(after) =
            rest.first_chunk().and_then(|len| rest.get(8 + u32::from_le_bytes(*len) as usize..))
        {
            entries += 1;
            rest = after;
        }
    }
    entries
}

/// The parts that have been written at some moment, finished or not.
#[derive(Debug)]
pub struct Snapshot {
    parts: BTreeSet<Writing>,
    pub receipts: usize,
}

impl Snapshot {
    /// The writers must have stopped, or else may add only to the parts.
    pub fn take(rig: &Rig, output: &str) -> Self {
        let receipts = receipts(rig, output);
        // In the order in which a commit moves them, so that one that is under way hides none.
        let mut parts = BTreeSet::new();
        for folder in folders(rig, output) {
            parts.extend(writings(find(&folder.join("attempts"), "part-")));
            parts.extend(writings(find(&folder, "part-")));
        }
        parts.extend(writings(find(&rig.sandbox.path(output), "part-")));
        Self { parts, receipts }
    }

    /// How many of an output's parts are those very files.
    pub fn kept_in(&self, rig: &Rig, output: &str) -> usize {
        writings(find(&rig.sandbox.path(output), "part-")).intersection(&self.parts).count()
    }
}
