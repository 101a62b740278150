//! The calls by which a commit moves files and folders, and makes that last.

use std::fs::{self, File};
use std::io;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::storage::StorageCall;

const SYNCS_AT_ONCE: usize = 16;

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    StorageCall::make("rename", from, || fs::rename(from, to))
}

/// Swaps two folders in one step. Gives `false` on a file system that cannot.
pub fn exchange(one: &Path, other: &Path) -> io::Result<bool> {
    let swap = || renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE);
    match StorageCall::make("rename", other, swap) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => Ok(false),
        swapped => Ok(swapped.map(|()| true)?),
    }
}

pub fn sync(folder: &Path) -> io::Result<()> {
    match StorageCall::make("sync", folder, || File::open(folder)?.sync_all()) {
        // Some network file systems cannot sync a folder.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

/// Syncs several at a time, since each call mostly waits.
pub fn sync_all(folders: &[PathBuf]) -> io::Result<()> {
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for share in folders.chunks(folders.len().div_ceil(SYNCS_AT_ONCE).max(1)) {
            let thread = std::thread::Builder::new().name(StorageCall::PLANNER_THREADS.to_owned());
            threads.push(
                thread.spawn_scoped(scope, || share.iter().try_for_each(|folder| sync(folder)))?,
            );
        }
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

pub fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
