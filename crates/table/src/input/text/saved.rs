//! The files in which workers leave what they have found in text, for the job's planner.
//!
//! They lie among the output's attempts, which all can reach. Each attempt has a file of its own, since a
//! worker may be lost while it writes. What they hold depends on the text alone, so any whole one will do.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::storage::{self, Fetched, StoredFile};
use crate::{Error, ErrorKind, Result};

/// What was found from `start` on, in the text file that has this `id`.
fn subject(id: u64, start: u64) -> String {
    format!("findings-{id:016x}-{start}")
}

/// A new path for such findings.
pub fn new_path(folder: &Path, id: u64, start: u64) -> PathBuf {
    folder.join(format!("{}.{:016x}", subject(id, start), fastrand::u64(..)))
}

pub fn save(path: &Path, found: &impl Serialize) -> Result<()> {
    let encoded = rmp_serde::to_vec(found).map_err(Error::internal)?;
    let written = storage::of(path)?.create(path).and_then(|mut file| {
        file.write_all(&encoded)?;
        file.finish().map(drop)
    });
    written.map_err(|error| ErrorKind::Output.at(path, format!("cannot be written: {error}")))
}

/// The findings in a folder, by their subjects.
#[derive(Default)]
pub struct Saved(HashMap<String, Vec<StoredFile>>);

impl Saved {
    /// Those in an object store are fetched now, all at once.
    pub fn in_folder(folder: &Path) -> Self {
        let names = storage::names_in(folder).filter(|name| name.starts_with("findings-"));
        let names = Vec::from_iter(names);
        let files = storage::look_at_each(&names, storage::is_remote(folder), |name| {
            let file = StoredFile::find(&folder.join(name)).ok()?;
            if !file.is_remote() {
                return Some(file);
            }
            Some(file.read_by(Fetched::heads(&file.open().ok()?, || Some(0..file.len()))))
        });
        let mut saved = Self::default();
        for (name, file) in names.iter().zip(files) {
            let subject = name.split('.').next().unwrap_or_default();
            saved.0.entry(subject.to_owned()).or_default().extend(file);
        }
        saved
    }

    pub fn load<T: DeserializeOwned>(&self, id: u64, start: u64) -> Option<T> {
        let read = |file: &StoredFile| rmp_serde::from_read(file.open().ok()?.buffered()).ok();
        self.0.get(&subject(id, start))?.iter().find_map(read)
    }
}
