//! The receipts that workers leave beside their parts, from which a job can go on after any crash.
//!
//! Each attempt at a task has a file, to which it adds an entry once a part is safe on disk. A part's
//! bytes depend on the plan alone, so any whole attempt will do. The file is not synced: an entry that
//! is lost only has its part written again. An object cannot grow, so in an object store each entry is one.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::files::WrittenFile;
use super::names::{RECEIPTS, receipts_name, stage_receipts_name};
use crate::error::unreadable;
use crate::limits::REQUESTS_AT_ONCE;
use crate::storage::{self, Entry, Fetched, FileReader, NewFile, Requests, StoredFile};
use crate::{Counts, Error, ErrorKind, Result};

/// What is known of a partition whose files are all safe on disk.
#[doc(hidden)]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FinishedPart {
    pub files: Vec<WrittenFile>,
    /// The rows that it was made from.
    pub counts: Counts,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Receipt {
    Part {
        partition: u32,
        part: FinishedPart,
        /// In a broadcast merge, a bit for each row of the small side that has found a partner.
        matched: Bytes,
    },
    /// The counts of a broadcast merge's small side.
    Tally(Counts),
}

/// One attempt's file of receipts, which its first entry makes.
#[doc(hidden)]
pub struct Receipts {
    pub(super) attempt: u64,
    path: PathBuf,
    file: Mutex<Option<Box<dyn NewFile>>>,
}

impl Receipts {
    /// For a new attempt. Its number is random, since a folder may outlive any count of attempts.
    pub(super) fn new(attempts: &Path, id: (u64, u32)) -> Self {
        let attempt = fastrand::u64(..);
        let path = attempts.join(format!("{}{attempt}", stage_receipts_name(id)));
        Self { attempt, path, file: Mutex::default() }
    }

    pub fn add_tally(&self, counts: Counts) -> Result<()> {
        self.add(&Receipt::Tally(counts))
    }

    /// An entry is its length and its checksum, in four bytes each, and then the receipt.
    pub(super) fn add(&self, receipt: &Receipt) -> Result<()> {
        let body = rmp_serde::to_vec(receipt).map_err(Error::internal)?;
        let [len, checksum] = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes);
        let storage = storage::of(&self.path)?;
        let entry = [&len, &checksum, &body[..]].concat();
        let append = || {
            if storage::is_remote(&self.path) {
                let mut own =
                    storage.create(&self.path.with_extension(fastrand::u64(..).to_string()))?;
                own.write_all(&entry)?;
                return own.finish().map(drop);
            }
            let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
            let file = match &mut *file {
                Some(file) => file,
                None => file.insert(storage.create(&self.path)?),
            };
            file.write_all(&entry)?;
            file.flush()
        };
        append().map_err(|error| {
            ErrorKind::Output.at(&self.path, format!("cannot be written: {error}"))
        })
    }
}

fn next_entry(file: &mut impl Read) -> Option<Receipt> {
    let mut head = [[0; 4]; 2];
    file.read_exact(head.as_flattened_mut()).ok()?;
    let [len, checksum] = head.map(u32::from_le_bytes);
    let mut body = Vec::new();
    file.take(len.into()).read_to_end(&mut body).ok()?;
    let is_whole = body.len() == len as usize && crc32fast::hash(&body) == checksum;
    rmp_serde::from_slice(&body).ok().filter(|_| is_whole)
}

/// A file of receipts, which is all here if it is remote.
fn open(path: &Path) -> Result<FileReader> {
    let file = StoredFile::find(path)?.open()?;
    if !file.is_remote() {
        return Ok(file);
    }
    let all = Requests::new(Some(0..file.len()), file.len());
    Fetched::in_memory(&file, &all, ()).map_err(|error| unreadable(path, &error))
}

/// All receipts of a plan, and an error for what cannot be read. Each file counts up to its first torn entry.
pub(crate) fn read(attempts: &Path, id: (u64, u32)) -> impl Iterator<Item = Result<Receipt>> {
    let listed = storage::of(attempts)
        .and_then(|storage| storage.list(attempts).map_err(|error| unreadable(attempts, &error)));
    let (own, unlisted) = (stage_receipts_name(id), listed.as_ref().err().cloned());
    let mut names =
        listed.into_iter().flatten().filter(move |name| name.to_string_lossy().starts_with(&own));
    let are_remote = storage::is_remote(attempts);
    let some_files = std::iter::from_fn(move || {
        let names =
            Vec::from_iter(names.by_ref().take(if are_remote { REQUESTS_AT_ONCE } else { 1 }));
        (!names.is_empty())
            .then(|| storage::look_at_each(&names, are_remote, |name| open(&attempts.join(name))))
    });
    some_files.flatten().chain(unlisted.map(Err)).flat_map(|file| {
        let unread = file.as_ref().err().cloned();
        let mut file = file.ok().map(|file| file.buffered());
        std::iter::from_fn(move || next_entry(file.as_mut()?)).map(Ok).chain(unread.map(Err))
    })
}

/// Whether any part in a folder of attempts has been finished. One that cannot be listed may have some.
pub(super) fn has_parts(attempts: &Path) -> bool {
    storage::of(attempts).is_ok_and(|storage| match storage.list(attempts) {
        Ok(names) => names.iter().any(|name| name.to_string_lossy().starts_with(RECEIPTS)),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    })
}

/// What the receipts of a plan say has been done.
#[doc(hidden)]
#[derive(Default)]
pub struct Finished {
    /// By partition.
    pub parts: BTreeMap<u32, FinishedPart>,
    pub tally: Option<Counts>,
    /// The partitions whose files do not fit their receipts, each with what is wrong.
    pub damaged: BTreeMap<u32, String>,
    plan_id: u64,
}

impl Finished {
    /// Checks each part of a plan with this `id` and level against its receipt.
    pub(super) fn read(attempts: &Path, id: (u64, u32)) -> Self {
        let mut finished = Self { plan_id: id.0, ..Self::default() };
        let mut parts = Vec::new();
        // A part whose receipt cannot be read is written again.
        for receipt in read(attempts, id).flatten() {
            match receipt {
                // One that has missed a part's receipt has found too many rows unmatched.
                Receipt::Tally(counts) => {
                    finished.tally = finished
                        .tally
                        .into_iter()
                        .chain([counts])
                        .min_by_key(|tally| tally.unmatched);
                }
                Receipt::Part { partition, part, .. } => parts.push((partition, part)),
            }
        }
        let files = Vec::from_iter(parts.iter().flat_map(|(_, part)| &part.files));
        let checks = storage::look_at_each(&files, storage::is_remote(attempts), |file| {
            check_written(attempts, file)
        });
        let mut checks = checks.into_iter();
        for (partition, part) in parts {
            let own = Vec::from_iter(checks.by_ref().take(part.files.len()));
            if finished.parts.contains_key(&partition) {
                continue;
            }
            if let Some(fault) = own.into_iter().find_map(Result::err) {
                finished.damaged.insert(partition, fault);
            } else {
                finished.parts.insert(partition, part);
                finished.damaged.remove(&partition);
            }
        }
        finished
    }

    pub fn files(&self) -> impl Iterator<Item = &WrittenFile> {
        self.parts.values().flat_map(|part| &part.files)
    }

    pub fn rows(&self) -> u64 {
        self.files().map(|file| file.rows).fold(0, u64::saturating_add)
    }

    pub fn counts(&self) -> Counts {
        self.parts.values().map(|part| part.counts).chain(self.tally).sum()
    }

    /// Whether a file among the attempts is a receipt of another plan.
    pub(super) fn is_of_another_plan(&self, name: &str) -> bool {
        name.starts_with(RECEIPTS) && !name.starts_with(&receipts_name(self.plan_id))
    }
}

/// Fails with what is wrong, unless a file is as its receipt says. A server may drop an old upload.
fn check_written(attempts: &Path, file: &WrittenFile) -> Result<(), String> {
    let Some(upload) = &file.upload else {
        return check(&attempts.join(&file.attempt), file.bytes);
    };
    let storage = storage::of(attempts).map_err(|error| error.message)?;
    match storage.has_upload(attempts, upload) {
        Ok(true) => Ok(()),
        Ok(false) => Err(format!("the upload to {} has been dropped or overtaken", upload.key)),
        Err(error) => Err(format!("the uploads to {} cannot be listed: {error}", upload.key)),
    }
}

/// Fails with what is wrong, unless there is a file of this size.
pub(super) fn check(path: &Path, bytes: u64) -> Result<(), String> {
    let name = path.display();
    match storage::stat(path) {
        Ok(Entry::File(found)) if found.len == bytes => Ok(()),
        Ok(Entry::File(found)) => {
            Err(format!("{name} has {} bytes, and its receipt says {bytes}", found.len))
        }
        _ => Err(format!("{name} has a receipt, and is not there")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_entries_of_whole_parts_of_the_plan_count() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let receipts = Receipts::new(folder, (7, 0));
        for (partition, content) in [(0, "four"), (1, "cut"), (2, "four")] {
            let attempt = super::super::names::attempt_name(partition, 1, 0);
            std::fs::write(folder.join(&attempt), content).unwrap();
            let files = vec![WrittenFile { attempt, bytes: 4, ..WrittenFile::default() }];
            let part = FinishedPart { files, counts: Counts::default() };
            receipts.add(&Receipt::Part { partition, part, matched: Bytes::new() }).unwrap();
        }
        let found =
            |plan_id| Vec::from_iter(Finished::read(folder, (plan_id, 0)).parts.into_keys());
        assert_eq!((found(7), found(8)), (vec![0, 2], vec![]));
        assert!(Finished::read(folder, (7, 1)).parts.is_empty());
        assert!(Finished::read(folder, (7, 0)).damaged[&1].contains("has 3 bytes"));

        let whole = std::fs::read(&receipts.path).unwrap();
        for place in whole.len() * 2 / 3..whole.len() {
            let mut flipped = whole.clone();
            flipped[place] ^= 0x80;
            for damaged in [&whole[..place], &flipped] {
                std::fs::write(&receipts.path, damaged).unwrap();
                assert_eq!(found(7), [0]);
            }
        }
    }
}
