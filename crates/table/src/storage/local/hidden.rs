//! The hidden folder beside an output, `.NAME.overhand-ID/`, in which a job works.
//!
//! | Name | What it is |
//! | --- | --- |
//! | `owner` | Which job the folder is for, and who answers for it |
//! | `attempts/` | What workers write: parts, their receipts, and findings in text |
//! | `commit-FENCE/` | The bad rows, and the [`Gathering`] |
//!
//! Whoever takes the commit over renames its folder. Any earlier holder's paths then lead nowhere, so
//! that one can move nothing and publish nothing.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gathering::Gathering;
use super::renames::rename;
use super::target::list;
use crate::storage::StorageCall;
use crate::storage::hidden_name::{FORSAKEN_AFTER, INFIX, is_id, prefix_for};
use crate::storage::interface::Owner;

const COMMIT: &str = "commit-";
const MAX_CLAIM_BYTES: u64 = 1 << 16;

/// The content of `owner`.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    /// Equal for jobs that would write the same parts.
    pub fingerprint: Option<String>,
    pub owner: Owner,
}

pub struct Hidden(pub PathBuf);

impl Hidden {
    /// The hidden folders of all jobs that have this output.
    pub fn all_for(target: &Path) -> Vec<Self> {
        let (Some(parent), Some(prefix)) = (target.parent(), prefix_for(target)) else {
            return Vec::new();
        };
        let mut names = list(parent).unwrap_or_default();
        names.retain(|name| {
            name.to_str().and_then(|name| name.strip_prefix(&prefix)).is_some_and(is_id)
        });
        names.into_iter().map(|name| Self(parent.join(name))).collect()
    }

    pub fn make(&self, claim: &Claim) -> io::Result<()> {
        StorageCall::make("make", &*self.0, || {
            fs::create_dir_all(self.attempts())?;
            fs::create_dir(self.commit(0))
        })?;
        self.set_claim(claim)
    }

    pub fn attempts(&self) -> PathBuf {
        self.0.join("attempts")
    }

    pub fn commit(&self, fence: u64) -> PathBuf {
        self.0.join(format!("{COMMIT}{fence}"))
    }

    pub fn gathering(&self, fence: u64) -> Gathering {
        Gathering(self.commit(fence).join("gathered"))
    }

    /// That of the commit's present holder.
    pub fn fence(&self) -> io::Result<u64> {
        let names = list(&self.0)?;
        let fences =
            names.iter().filter_map(|name| name.to_str()?.strip_prefix(COMMIT)?.parse().ok());
        fences.max().ok_or(io::ErrorKind::NotFound.into())
    }

    /// Takes the commit from any holder with a lower fence.
    pub fn take_commit(&self, fence: u64) -> io::Result<()> {
        let mut last_seen = None;
        loop {
            let held = self.fence()?;
            if held > fence {
                return Err(io::Error::other("its commit has been taken over"));
            }
            match rename(&self.commit(held), &self.commit(fence)) {
                // Another may have taken it between the look and the rename.
                Err(_) if last_seen != Some(held) => last_seen = Some(held),
                renamed => return renamed,
            }
        }
    }

    pub fn claim(&self) -> Option<Claim> {
        let path = self.0.join("owner");
        StorageCall::make("read", &*path, || {
            serde_json::from_reader(io::BufReader::new(
                File::open(&path).ok()?.take(MAX_CLAIM_BYTES),
            ))
            .ok()
        })
    }

    pub fn set_claim(&self, claim: &Claim) -> io::Result<()> {
        let draft = self.0.join(format!("owner.{:016x}", fastrand::u64(..)));
        StorageCall::make("write", &*draft, || fs::write(&draft, serde_json::to_vec(claim)?))?;
        rename(&draft, &self.0.join("owner"))
    }

    /// Whether it is certain that no job works here any more. Locks are no proof of that, since on
    /// some shared file systems each machine has its own.
    pub fn is_dead(&self) -> bool {
        let known = match self.claim().map(|claim| claim.owner) {
            Some(owner) => owner.has_gone(),
            // Release 0.1.0 says nothing of its jobs but by this lock.
            None => File::options()
                .write(true)
                .open(self.0.join("lock"))
                .ok()
                .map(|lock| lock.try_lock().is_ok()),
        };
        known.unwrap_or_else(|| self.idle_time().is_some_and(|idle| idle > FORSAKEN_AFTER))
    }

    fn idle_time(&self) -> Option<Duration> {
        let written = list(&self.attempts()).unwrap_or_default();
        let written = written.into_iter().map(|name| self.attempts().join(name));
        let times = written.chain([self.0.clone()]).filter_map(|path| {
            StorageCall::make("find", &*path, || path.metadata()?.modified()).ok()
        });
        times.max()?.elapsed().ok()
    }

    /// See [`Gathering::call_off`].
    pub fn call_off(&self, target: &Path) -> io::Result<()> {
        // Release 0.1.0 gathers in the hidden folder itself.
        let gathering =
            self.fence().map_or(Gathering(self.0.clone()), |fence| self.gathering(fence));
        gathering.call_off(target)
    }

    /// Removes the folder, unless it holds the only copy of an earlier result.
    pub fn clear(&self, target: &Path) {
        let _ = self.take_commit(u64::MAX);
        match self.call_off(target) {
            Ok(()) => self.remove(),
            Err(_) => tracing::warn!(
                "a commit could be neither undone nor finished, and an earlier result may be within {}",
                self.0.display()
            ),
        }
    }

    pub fn remove(&self) {
        if !self.0.file_name().is_some_and(|name| name.to_string_lossy().contains(INFIX)) {
            return;
        }
        // Once `attempts` has another name, no worker can add a file behind the removal.
        let _ = rename(&self.attempts(), &self.0.join("discarded"));
        // The owner goes last, so that a later run can finish the removal.
        for name in list(&self.0).unwrap_or_default() {
            let _ = fs::remove_dir_all(self.0.join(name));
        }
        let _ = fs::remove_dir_all(&self.0);
    }
}
