//! The folder in which a commit gathers the accepted parts, and from which they appear.
//!
//! Wherever a crash stops that, what is left says how far it came:
//!
//! | Name | What it is |
//! | --- | --- |
//! | `moves` | Each part's name as an attempt and in the output, so that it can be put back |
//! | `result/` | The parts and `_SUCCESS`. After a swap it is the earlier result |
//! | `withdrawn/` | That folder, once the commit is being undone |
//! | `stamp-TIME` | The time of that `_SUCCESS`, by which the output is known for this job's own |
//! | `old/` | The earlier result, for a moment, on file systems that cannot swap two folders |

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::appending::Appending;
use super::renames::{exchange, rename, sync, sync_all, unless_missing};
use super::target::list;
use crate::storage::StorageCall;
use crate::storage::interface::AcceptedPart;
use crate::storage::interface::SUCCESS;

const STAMP: &str = "stamp-";
/// No file system keeps times more coarsely.
const COARSEST_TIME: Duration = Duration::from_secs(2);

pub struct Gathering(pub PathBuf);

/// Whether a path stays inside the folder that it is joined to.
fn is_within(path: &str) -> bool {
    let is_name = |part| matches!(part, Component::Normal(_));
    !path.is_empty() && !path.contains('\0') && Path::new(path).components().all(is_name)
}

/// The stamp of the result in a folder, if there is one.
pub fn stamp_of(result: &Path) -> Option<String> {
    let found = StorageCall::make("open", result, || File::open(result.join(SUCCESS))?.metadata());
    found.ok().map(|found| format!("{STAMP}{}.{}", found.mtime(), found.mtime_nsec()))
}

impl Gathering {
    fn result(&self) -> PathBuf {
        self.0.join("result")
    }

    fn withdrawn(&self) -> PathBuf {
        self.0.join("withdrawn")
    }

    fn appending(&self) -> Appending {
        Appending(self.result())
    }

    fn stamp(&self) -> Option<String> {
        let names = list(&self.0).ok()?.into_iter().filter_map(|name| name.into_string().ok());
        names.into_iter().find(|name| name.starts_with(STAMP))
    }

    pub fn has_appeared_at(&self, target: &Path) -> bool {
        if self.appending().has_ended() {
            return true;
        }
        let stamp = self.stamp();
        // While the marker is still here, one in the output with the same time is another job's.
        let is_here = || [self.result(), self.withdrawn()].iter().any(|own| stamp_of(own) == stamp);
        stamp.is_some() && stamp == stamp_of(target) && !is_here()
    }

    /// Moves the parts out of the folder of `attempts`.
    pub fn gather(&self, attempts: &Path, parts: &[AcceptedPart], target: &Path) -> io::Result<()> {
        let result = self.result();
        let moves = parts.iter().map(|part| format!("{} {}\n", part.attempt, part.name));
        let moves = String::from_iter(moves);
        StorageCall::make("write", &*self.0, || {
            fs::create_dir(&self.0)?;
            fs::write(self.0.join("moves"), moves)?;
            fs::create_dir(&result)
        })?;
        let mut folders = HashSet::new();
        for part in parts {
            let above = Path::new(&part.name).ancestors().skip(1);
            let missing =
                above.take_while(|folder| *folder != Path::new("") && folders.insert(*folder));
            for folder in Vec::from_iter(missing).into_iter().rev() {
                // Where a file system takes two names for one, this fails, and no part replaces another.
                let path = result.join(folder);
                StorageCall::make("make", &*path, || fs::create_dir(&path)).map_err(|error| {
                    io::Error::new(error.kind(), format!("{}: {error}", folder.display()))
                })?;
            }
            rename(&attempts.join(&part.attempt), &result.join(&part.name))?;
        }
        StorageCall::make("write", &*result, || {
            let marker = File::create_new(result.join(SUCCESS))?;
            if stamp_of(&result) == stamp_of(target) {
                marker.set_modified(marker.metadata()?.modified()? + COARSEST_TIME)?;
            }
            File::create_new(self.0.join(stamp_of(&result).ok_or(io::ErrorKind::NotFound)?))
        })?;
        sync_all(&Vec::from_iter(folders.into_iter().map(|folder| result.join(folder))))?;
        sync(&result)
    }

    /// Makes the gathered parts appear, in one step.
    pub fn publish(&self, target: &Path, replaces_a_result: bool) -> io::Result<()> {
        if replaces_a_result {
            self.swap(target)?;
        } else {
            rename(&self.result(), target)?;
        }
        sync(target.parent().unwrap_or(target))
    }

    fn swap(&self, target: &Path) -> io::Result<()> {
        let result = self.result();
        // Were the stamp lost with the power, the earlier result's parts could pass for this job's.
        sync(&self.0)?;
        if exchange(&result, target)? {
            return Ok(());
        }
        rename(target, &self.0.join("old"))?;
        rename(&result, target)?;
        // A removal that is interrupted must not leave something that looks worth putting back.
        rename(&self.0.join("old"), &self.0.join("replaced"))
    }

    /// Adds the gathered folders to a lake. Each is given with whether it replaces one.
    pub fn append(&self, folders: &[(&Path, bool)], lake: &Path) -> io::Result<()> {
        self.appending().begin(folders, lake)?;
        self.appending().finish(lake)?.map_or(Ok(()), |obstacle| Err(io::Error::other(obstacle)))
    }

    /// Stops a commit wherever it is, and puts back an earlier result that it has left aside. An append
    /// that has begun is finished instead.
    pub fn call_off(&self, target: &Path) -> io::Result<()> {
        if self.appending().has_begun()? {
            let Some(obstacle) = self.appending().finish(target)? else { return Ok(()) };
            tracing::warn!(
                "an interrupted append to {} cannot be finished: {obstacle}",
                target.display()
            );
        }
        // A rename that is under way has found this folder already, whatever that is called now. Only
        // the loss of its source can stop it.
        unless_missing(rename(&self.result(), &self.withdrawn()))?;
        let old = self.0.join("old");
        let is_aside = StorageCall::make("find", &*old, || {
            io::Result::Ok(
                old.try_exists()? && (self.withdrawn().try_exists()? || !target.try_exists()?),
            )
        });
        if is_aside? { rename(&old, target) } else { Ok(()) }
    }

    /// Puts the parts back among the `attempts`, and removes the folder, unless the output has appeared.
    pub fn undo(&self, attempts: &Path, target: &Path) -> io::Result<()> {
        if !StorageCall::make("find", &*self.0, || self.0.try_exists())? {
            return Ok(());
        }
        self.call_off(target)?;
        if self.has_appeared_at(target) {
            return Ok(());
        }
        let withdrawn = self.withdrawn();
        let holds_own_parts = self.stamp().is_none_or(|stamp| Some(stamp) == stamp_of(&withdrawn));
        if holds_own_parts && let Ok(moves) = File::open(self.0.join("moves")) {
            for line in BufReader::new(moves).lines().map_while(io::Result::ok) {
                if let Some((attempt, name)) = line
                    .split_once(' ')
                    .filter(|(attempt, name)| is_within(attempt) && is_within(name))
                {
                    // One that is not there had not been moved yet.
                    unless_missing(rename(&withdrawn.join(name), &attempts.join(attempt)))?;
                }
            }
        }
        // Under another name first, so that a removal that is interrupted leaves nothing to undo.
        let undone = self.0.with_extension(format!("{:016x}", fastrand::u64(..)));
        rename(&self.0, &undone)?;
        fs::remove_dir_all(undone)
    }
}
