//! The local [`Commit`]: parts are written in a hidden folder, and one rename makes the output appear.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use overhand_process::ProcessIdentity;

use super::hidden::{Claim, Hidden};
use super::new_file::WrittenBehind;
use super::renames::{rename, unless_missing};
use super::target::{check_folder, check_free, check_lake, lies_in, list, refreshed, resolve};
use crate::storage::StorageCall;
use crate::storage::hidden_name::{prefix_for, with_new_id};
use crate::storage::interface::{
    AcceptedPart, Commit, Existing, NewFile, OutputPlace, OutputRules, Owner, bad_rows_path,
};
use crate::storage::refusals::{cannot_be_made, holds_an_input, note_changed_job};
use crate::{ErrorKind, Result};

const BAD_ROWS: &str = "bad-rows";

pub struct LocalCommit {
    place: OutputPlace,
    hidden: Hidden,
    fence: u64,
    is_part: fn(&Path) -> bool,
}

impl LocalCommit {
    /// Checks that `target` can be had, and makes the hidden folder.
    pub fn begin(target: &Path, rules: OutputRules<'_>) -> Result<Self> {
        let OutputRules { existing: Existing { overwrite, append }, is_part, inputs, fingerprint } =
            rules;
        let resolved = StorageCall::make("find", target, || resolve(target));
        let (target, made) = resolved.map_err(|error| cannot_be_made(target, error))?;
        let (Some(parent), Some(prefix)) = (target.parent(), prefix_for(&target)) else {
            return Err(ErrorKind::Output
                .at(&target, "cannot be an output: it needs a parent, and a UTF-8 path"));
        };
        let mut has_appeared = false;
        for dead in Hidden::all_for(&target).into_iter().filter(Hidden::is_dead) {
            let _ = dead.call_off(&target);
            let appeared =
                dead.fence().is_ok_and(|fence| dead.gathering(fence).has_appeared_at(&target));
            if is_for(&dead, fingerprint) {
                has_appeared |= appeared;
            } else if appeared {
                dead.remove();
            }
        }
        let may_replace = || match append {
            true => Ok(check_lake(&target)? && overwrite),
            false => check_free(&target, overwrite, is_part),
        };
        // An earlier run may have been stopped after its rename. This one then only has to say so.
        if !has_appeared
            && may_replace()?
            && let Some(input) = inputs.iter().find(|input| lies_in(input, &target))
        {
            return Err(holds_an_input(&target, input));
        }
        let folder = parent.join(with_new_id(&prefix));
        let fingerprint = fingerprint.map(str::to_owned);
        let commit = Self::new(
            OutputPlace { target, folder, overwrite, append, made, fingerprint, run: 0 },
            0,
            is_part,
        );
        if let Err(error) =
            commit.hidden.make(&commit.claim(Owner::Process(ProcessIdentity::own())))
        {
            commit.discard();
            return Err(cannot_be_made(&commit.place.target, error));
        }
        Ok(commit)
    }

    fn new(place: OutputPlace, fence: u64, is_part: fn(&Path) -> bool) -> Self {
        Self { hidden: Hidden(place.folder.clone()), place, fence, is_part }
    }

    /// Shuts out those with a lower `fence`, and undoes what they have left half done.
    pub fn take_over(place: &OutputPlace, fence: u64, is_part: fn(&Path) -> bool) -> Result<Self> {
        let commit = Self::new(place.clone(), fence, is_part);
        let attempts = commit.attempts();
        check_attempts(&attempts)?;
        let take = || {
            commit.hidden.take_commit(fence)?;
            commit.hidden.gathering(fence).undo(&attempts, &place.target)
        };
        take().map_err(|error| cannot_be_made(&place.target, error))?;
        Ok(commit)
    }

    fn claim(&self, owner: Owner) -> Claim {
        Claim { fingerprint: self.place.fingerprint.clone(), owner }
    }

    /// Takes all that a dead job has written, unless this one has something already.
    fn take_from(&self, dead: &Hidden) -> io::Result<()> {
        dead.take_commit(u64::MAX)?;
        let gathering = dead.gathering(u64::MAX);
        gathering.undo(&dead.attempts(), &self.place.target)?;
        rename(&dead.attempts(), &self.attempts())?;
        // It is still there only if the output has appeared.
        unless_missing(rename(&gathering.0, &self.hidden.gathering(self.fence).0))
    }

    /// Gives what another job has written a second name here. Finished files never change, and that job
    /// loses nothing.
    fn link_from(&self, other: &Hidden) {
        for name in list(&other.attempts()).unwrap_or_default() {
            let path = other.attempts().join(&name);
            let _ = StorageCall::make("link", &*path, || {
                fs::hard_link(&path, self.attempts().join(name))
            });
        }
    }

    /// If a job that skips bad rows has none, those of an earlier job must not pass for its own. But a
    /// lake keeps those of all its appends.
    fn publish_bad_rows(&self) -> Result<()> {
        let saved = self.hidden.commit(self.fence).join(BAD_ROWS);
        let path = bad_rows_path(&self.place.target);
        let published = StorageCall::make("rename", &*path, || match saved.metadata() {
            Ok(found) if self.place.append && found.len() > 0 => {
                let mut all = fs::File::options().create(true).append(true).open(&path)?;
                io::copy(&mut fs::File::open(&saved)?, &mut all)?;
                all.sync_data()?;
                fs::remove_file(saved)
            }
            Ok(_) if self.place.append => Ok(()),
            Ok(found) if found.len() > 0 => fs::rename(saved, &path),
            Ok(_) if path.exists() => fs::remove_file(&path),
            _ => Ok(()),
        });
        published.map_err(|error| cannot_be_made(&path, error))
    }
}

fn is_for(hidden: &Hidden, fingerprint: Option<&str>) -> bool {
    fingerprint.is_some()
        && hidden.claim().is_some_and(|claim| claim.fingerprint.as_deref() == fingerprint)
}

/// Proves that this machine can write in a hidden folder's `attempts`.
pub fn check_attempts(attempts: &Path) -> Result<()> {
    let check = || {
        refreshed(attempts, Path::read_dir)?;
        io::Result::Ok(rustix::fs::access(attempts, rustix::fs::Access::WRITE_OK)?)
    };
    StorageCall::make("open", attempts, check).map_err(|error| {
        let what = format!(
            "cannot be written ({error}); the output must be on a file system that all workers share"
        );
        // The user knows the output's parent, and nothing of the hidden folder in it.
        ErrorKind::Output.at(attempts.ancestors().nth(2).unwrap_or(attempts), what)
    })
}

/// Removes the hidden folder of an output, and the folders above it that were made for it alone.
pub fn discard(place: &OutputPlace) {
    Hidden(place.folder.clone()).clear(&place.target);
    let _ = place.made.iter().try_for_each(fs::remove_dir);
}

/// Ends the job's right to publish, and leaves its files to the next run.
pub fn release(place: &OutputPlace) {
    let hidden = Hidden(place.folder.clone());
    if hidden.take_commit(u64::MAX).is_ok() {
        let _ = hidden.call_off(&place.target);
        let _ = hidden
            .set_claim(&Claim { fingerprint: place.fingerprint.clone(), owner: Owner::Nobody });
    }
}

impl Commit for LocalCommit {
    fn place(&self) -> &OutputPlace {
        &self.place
    }

    fn attempts(&self) -> PathBuf {
        self.hidden.attempts()
    }

    fn inherit(&self, has_parts: fn(&Path) -> bool) {
        let mut others = Hidden::all_for(&self.place.target);
        others.retain(|other| other.0 != self.hidden.0);
        let (dead, live): (Vec<_>, Vec<_>) = others.into_iter().partition(Hidden::is_dead);
        let is_same_job = |other: &Hidden| is_for(other, self.place.fingerprint.as_deref());
        for dead in dead {
            if is_same_job(&dead) {
                if self.take_from(&dead).is_err() {
                    self.link_from(&dead);
                }
            } else if has_parts(&dead.attempts()) {
                note_changed_job();
            }
            dead.clear(&self.place.target);
        }
        for other in live.iter().filter(|other| is_same_job(other) && has_parts(&other.attempts()))
        {
            self.link_from(other);
            let owner = other.claim().map(|claim| claim.owner.to_string()).unwrap_or_default();
            tracing::warn!(
                "{} belongs to {owner}, whose job may still be running; if it is not, remove that folder",
                other.0.display()
            );
        }
    }

    fn set_owner(&self, owner: Owner) -> Result<()> {
        self.hidden
            .set_claim(&self.claim(owner))
            .map_err(|error| cannot_be_made(&self.place.target, error))
    }

    fn create_bad_rows(&self) -> io::Result<Box<dyn NewFile>> {
        let path = self.hidden.commit(self.fence).join(BAD_ROWS);
        let _ = StorageCall::make("remove", &*path, || fs::remove_file(&path));
        Ok(Box::new(WrittenBehind::create(&path)?))
    }

    fn remove_attempt(&self, name: &str) {
        // By way of the commit's folder, so that nobody who has lost the commit can remove anything.
        let removed = self.hidden.commit(self.fence).join("removed");
        if rename(&self.attempts().join(name), &removed).is_ok() {
            let _ = StorageCall::make("remove", &*removed, || fs::remove_file(&removed));
        }
    }

    fn has_appeared(&self) -> bool {
        self.hidden.gathering(self.fence).has_appeared_at(&self.place.target)
    }

    fn commit(&self, parts: &[AcceptedPart], may_publish: &dyn Fn() -> bool) -> Result<()> {
        let OutputPlace { target, overwrite, append, .. } = &self.place;
        let gathering = self.hidden.gathering(self.fence);
        gathering
            .gather(&self.attempts(), parts, target)
            .map_err(|error| cannot_be_made(target, error))?;
        // Something else may have taken the place during the job.
        let is_taken = !append && check_free(target, *overwrite, self.is_part)?;
        let mut folders = Vec::new();
        if *append {
            let own = parts.iter().filter_map(|part| Path::new(&part.name).parent());
            for folder in BTreeSet::from_iter(own) {
                folders
                    .push((folder, check_folder(&target.join(folder), *overwrite, self.is_part)?));
            }
        }
        if !may_publish() {
            return Err(cannot_be_made(target, io::Error::other("the commit has been called off")));
        }
        self.publish_bad_rows()?;
        let published = if *append {
            gathering.append(&folders, target)
        } else {
            gathering.publish(target, is_taken)
        };
        published.map_err(|error| cannot_be_made(target, error))
    }

    fn discard(&self) {
        discard(&self.place);
    }
}

#[cfg(test)]
mod tests;
