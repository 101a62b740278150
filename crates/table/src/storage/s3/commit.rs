//! The [`Commit`] for S3: workers leave their uploads unfinished, and the commit completes those that count.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use overhand_process::ProcessIdentity;
use overhand_s3::{Condition, Upload};

use super::ending::{discard, release, warn_of};
use super::folders::{entry_at, remember_tree};
use super::hidden::{APPEARED, ATTEMPTS, BAD_ROWS, Claim, Hidden};
use super::location::Location;
use super::marker::{Content, Marker, Steps, is_of_run};
use super::new_object::NewObject;
use super::staged::{bad_rows_upload, copy_to_upload};
use super::target::{check_folders, check_free};
use crate::storage::hidden_name::{is_id, prefix_for, with_new_id};
use crate::storage::interface::{
    AcceptedPart, Commit, Existing, NewFile, OutputPlace, OutputRules, Owner, SUCCESS,
};
use crate::storage::parallel::{both, in_parallel};
use crate::storage::refusals::{cannot_be_made, holds_an_input, is_a_file, note_changed_job};
use crate::{Error, ErrorKind, Result};

/// The hidden folder of another job with the same output.
struct Other {
    hidden: Hidden,
    /// With its tag.
    claim: Option<(Claim, String)>,
    is_dead: bool,
}

impl Other {
    fn all_for(parent: &Location, prefix: &str) -> io::Result<Vec<Self>> {
        let family = parent.key_of(prefix);
        let mut folders = parent.list(&family, true)?.1;
        folders.retain(|key| key.strip_prefix(&family).is_some_and(is_id));
        let other = |key| {
            let hidden = Hidden(parent.at(key));
            let claim = hidden.claim()?;
            Ok(Self {
                is_dead: hidden.is_dead(claim.as_ref().map(|(claim, _)| claim)),
                hidden,
                claim,
            })
        };
        folders.into_iter().map(other).collect()
    }

    fn is_for(&self, fingerprint: Option<&str>) -> bool {
        fingerprint.is_some()
            && self
                .claim
                .as_ref()
                .is_some_and(|(claim, _)| claim.fingerprint.as_deref() == fingerprint)
    }

    /// Whether it is a run of the same job, of which nobody here can tell if it is dead.
    fn is_unseen_twin(&self, fingerprint: Option<&str>) -> bool {
        self.is_for(fingerprint)
            && self.claim.as_ref().is_some_and(|(claim, _)| claim.owner.has_gone().is_none())
    }

    fn discard(&self, target: &Location) {
        let run = self.claim.as_ref().map_or(0, |(claim, _)| claim.run);
        warn_of(&self.hidden, discard(target, &self.hidden, run));
    }
}

/// Whether the output is what the commit of a job in this folder has made. A lake's `_SUCCESS` is that of
/// its latest append.
fn is_output_of(hidden: &Hidden, target: &Location, append: bool) -> io::Result<bool> {
    let success = target.wait("find", target.bucket.head(&target.key_of(SUCCESS)))?;
    Ok(success.is_some_and(|found| append || found.label.as_deref() == Some(hidden.id())))
}

pub struct S3Commit {
    place: OutputPlace,
    target: Location,
    hidden: Hidden,
    fence: u64,
    is_part: fn(&Path) -> bool,
    has_appeared: bool,
    /// As the job's client has found them.
    others: Vec<Other>,
    /// The folder is an earlier run's, and stays so unless this one gets to [inherit](Commit::inherit).
    is_borrowed: AtomicBool,
}

// The bucket's client has no state that a panic elsewhere could leave half changed.
impl std::panic::UnwindSafe for S3Commit {}
impl std::panic::RefUnwindSafe for S3Commit {}

impl S3Commit {
    /// Finishes any interrupted commit, checks that the place can be had, and claims a hidden folder: that
    /// of a dead run of the same job, or a new one.
    pub fn begin(path: &Path, rules: OutputRules<'_>) -> Result<Self> {
        let OutputRules { existing: Existing { overwrite, append }, is_part, inputs, fingerprint } =
            rules;
        let failed = |error| cannot_be_made(path, error);
        let target = Location::of(path).map_err(failed)?;
        let path = &target.path();
        let (Some(parent), Some(prefix)) = (target.parent(), prefix_for(path)) else {
            return Err(
                ErrorKind::OutputExists.at(path, "is a whole bucket; name a new folder inside it")
            );
        };
        let may_replace = || -> Result<bool> {
            if append {
                Ok(overwrite)
            } else {
                Ok(check_free(&target, overwrite, is_part)?.is_some())
            }
        };
        let object = target.bucket.head(&target.key);
        let ((marker, others), mut replaces) = both(
            || both(|| Marker::find(&target), || Other::all_for(&parent, &prefix)),
            may_replace,
        );
        let (marker, mut others) = (marker.map_err(failed)?, others.map_err(failed)?);
        if target.wait("find", object).map_err(failed)?.is_some_and(|object| object.len > 0) {
            return Err(is_a_file(path));
        }
        if marker.is_some() {
            // Another run of this job would commit the same, so it need not be known to be dead.
            let is_twin = |content: &Content| {
                Ok(others
                    .iter()
                    .any(|other| other.hidden.0.key == content.folder && other.is_for(fingerprint)))
            };
            Marker::clear_away(&target, marker, is_twin).map_err(failed)?;
            (replaces, others) = (may_replace(), Other::all_for(&parent, &prefix).map_err(failed)?);
        }

        let mut earlier = None;
        for (place, other) in others.iter().enumerate() {
            if !other.is_dead && !other.is_unseen_twin(fingerprint) {
                continue;
            }
            let has_committed = other.hidden.has(APPEARED).map_err(failed)?;
            let has_appeared =
                has_committed && is_output_of(&other.hidden, &target, append).map_err(failed)?;
            if other.is_for(fingerprint) && (has_appeared || other.is_dead && !has_committed) {
                earlier = earlier.filter(|(_, is_done)| *is_done).or(Some((place, has_appeared)));
            } else if has_committed {
                other.discard(&target);
            }
        }
        // An earlier run may have been stopped after its commit. This one then only has to say so.
        let has_appeared = earlier.is_some_and(|(_, has_appeared)| has_appeared);
        if !has_appeared
            && replaces?
            && let Some(input) = inputs.iter().find(|input| input.starts_with(path))
        {
            return Err(holds_an_input(path, input));
        }

        let claim = Claim {
            fingerprint: fingerprint.map(str::to_owned),
            owner: Owner::Process(ProcessIdentity::own()),
            run: fastrand::u64(..),
        };
        // Of two reruns that start at once, the condition lets one have the folder.
        let borrowed = earlier.map(|(place, _)| others.swap_remove(place)).and_then(|other| {
            other.hidden.set_claim(&claim, Condition::Unchanged(other.claim?.1)).ok()?;
            Some(other.hidden)
        });
        let is_borrowed = borrowed.is_some();
        let hidden =
            borrowed.unwrap_or_else(|| Hidden(parent.at(parent.key_of(&with_new_id(&prefix)))));
        if !is_borrowed {
            hidden.set_claim(&claim, Condition::Absent).map_err(failed)?;
        }
        let Claim { fingerprint, run, .. } = claim;
        let (folder, made) = (hidden.0.path(), Vec::new());
        Ok(Self {
            place: OutputPlace {
                target: path.clone(),
                folder,
                overwrite,
                append,
                made,
                fingerprint,
                run,
            },
            target,
            hidden,
            fence: 0,
            is_part,
            has_appeared: has_appeared && is_borrowed,
            others,
            is_borrowed: is_borrowed.into(),
        })
    }

    /// Settles what a holder with a lower `fence` has left half done, and lists the hidden folder for the
    /// present step. That holder can publish nothing more, since the scheduler would not agree.
    pub fn take_over(place: &OutputPlace, fence: u64, is_part: fn(&Path) -> bool) -> Result<Self> {
        let take = || {
            let (target, hidden) =
                (Location::of(&place.target)?, Hidden(Location::of(&place.folder)?));
            let (claim, (marker, listed)) = both(
                || hidden.claim(),
                || both(|| Marker::find(&target), || remember_tree(&hidden.0)),
            );
            check_claim(claim?, place.run)?;
            listed?;
            if let Some(marker) = marker?
                && is_of_run(&marker.content, &hidden, place.run, fence)?
            {
                Marker::settle_for(&target, &hidden, Some(marker))?;
            }
            let has_appeared = entry_at(&place.folder.join(APPEARED))?.is_some()
                && is_output_of(&hidden, &target, place.append)?;
            let (others, is_borrowed) = (Vec::new(), false.into());
            Ok(Self {
                place: place.clone(),
                target,
                hidden,
                fence,
                is_part,
                has_appeared,
                others,
                is_borrowed,
            })
        };
        take().map_err(|error| cannot_be_made(&place.target, error))
    }

    fn failed(&self, error: io::Error) -> Error {
        cannot_be_made(&self.place.target, error)
    }

    /// Each part as an unfinished upload to its place in the output.
    fn uploads_of(&self, parts: &[AcceptedPart]) -> Result<Vec<Upload>> {
        let upload_of = |part: &AcceptedPart| {
            let key = self.target.key_of(&part.name);
            match &part.upload {
                Some(upload) if upload.key == key => Ok(upload.clone()),
                Some(upload) => {
                    Err(Error::internal(format!("{key} was uploaded as {}", upload.key)))
                }
                None => copy_to_upload(&self.hidden, &self.attempts().join(&part.attempt), &key)
                    .map_err(|error| self.failed(error)),
            }
        };
        match parts.iter().all(|part| part.upload.is_some()) {
            true => parts.iter().map(upload_of).collect(),
            false => in_parallel(parts, true, |part, _| upload_of(part)),
        }
    }

    /// Waits for the output to be this commit's alone.
    fn put_marker(&self) -> io::Result<Marker> {
        let Self { target, hidden, fence, place: OutputPlace { run, .. }, .. } = self;
        loop {
            if let Some(marker) = Marker::put(target, hidden, *run, *fence)? {
                return Ok(marker);
            }
            let is_own = |content: &_| is_of_run(content, hidden, *run, *fence);
            Marker::clear_away(target, Marker::find(target)?, is_own)?;
        }
    }

    /// What it takes to make the `uploads` the output, as that is now.
    fn steps(
        &self,
        parts: &[AcceptedPart],
        mut uploads: Vec<Upload>,
        has_bad_rows: bool,
    ) -> Result<Steps> {
        let OutputPlace { overwrite, append, run, .. } = self.place;
        let check_place = || match append {
            true => check_folders(&self.target, parts, overwrite, self.is_part).map(Some),
            false => check_free(&self.target, overwrite, self.is_part),
        };
        let (claim, earlier) = both(|| self.hidden.claim(), check_place);
        let earlier = earlier?;
        claim.and_then(|claim| check_claim(claim, run)).map_err(|error| self.failed(error))?;
        let withdraws_success = earlier.is_some();
        let own = HashSet::<PathBuf>::from_iter(
            parts.iter().map(|part| self.place.target.join(&part.name)),
        );
        let (replaced, stale): (Vec<_>, Vec<_>) =
            earlier.into_iter().flatten().partition(|(file, _)| own.contains(file));
        if !replaced.is_empty() {
            let checks = uploads.iter().map(|upload| self.target.bucket.can_complete(upload));
            if self
                .target
                .wait_for_all("list", checks)
                .map_err(|error| self.failed(error))?
                .contains(&false)
            {
                return Err(self.failed(io::Error::other("another job has just replaced it")));
            }
        }
        let key_of = |file: &Path| {
            Some(self.target.key_of(file.strip_prefix(&self.place.target).ok()?.to_str()?))
        };
        let mut remove =
            Vec::from_iter(stale.into_iter().filter_map(|(file, tag)| Some((key_of(&file)?, tag))));
        if has_bad_rows {
            let (upload, stale) = bad_rows_upload(&self.hidden, &self.target, append)
                .map_err(|error| self.failed(error))?;
            uploads.extend(upload);
            remove.extend(stale);
        }
        Ok(Steps { complete: uploads, remove, withdraws_success })
    }

    /// Other runs of this job whose owners cannot be seen. Once it has committed they have nothing left to
    /// do, dead or not.
    fn unseen_twins(&self) -> Vec<Other> {
        let beside = self.target.parent().zip(prefix_for(&self.place.target));
        let others = beside.and_then(|(parent, prefix)| Other::all_for(&parent, &prefix).ok());
        let is_twin = |other: &Other| {
            other.hidden.0.key != self.hidden.0.key
                && other.is_unseen_twin(self.place.fingerprint.as_deref())
        };
        others.into_iter().flatten().filter(is_twin).collect()
    }
}

fn check_claim(claim: Option<(Claim, String)>, run: u64) -> io::Result<()> {
    match claim {
        Some((claim, _)) if claim.run == run && !matches!(claim.owner, Owner::Nobody) => Ok(()),
        Some(_) => Err(io::Error::other("its commit has been taken over")),
        None => Err(io::Error::other(
            "its hidden folder is gone: another run of the job has finished, or this worker has another server",
        )),
    }
}

impl Commit for S3Commit {
    fn place(&self) -> &OutputPlace {
        &self.place
    }

    fn attempts(&self) -> PathBuf {
        self.place.folder.join(ATTEMPTS)
    }

    fn inherit(&self, has_parts: fn(&Path) -> bool) {
        self.is_borrowed.store(false, Ordering::Relaxed);
        for other in &self.others {
            let is_same_job = other.is_for(self.place.fingerprint.as_deref());
            if other.is_dead {
                if !is_same_job && has_parts(&other.hidden.0.path().join(ATTEMPTS)) {
                    note_changed_job();
                }
                other.discard(&self.target);
            }
        }
    }

    fn set_owner(&self, owner: Owner) -> Result<()> {
        let claim =
            Claim { fingerprint: self.place.fingerprint.clone(), owner, run: self.place.run };
        self.hidden.set_claim(&claim, Condition::Always).map_err(|error| self.failed(error))
    }

    fn create_bad_rows(&self) -> io::Result<Box<dyn NewFile>> {
        let place = self.target.at(self.hidden.0.key_of(BAD_ROWS));
        Ok(Box::new(NewObject::new(place, self.hidden.clone(), false)?))
    }

    /// No call can be made on condition that the commit is still this one's, and a late removal could take
    /// a part that a later holder counts on. So all attempts stay until the job ends.
    fn remove_attempt(&self, _: &str) {}

    fn has_appeared(&self) -> bool {
        self.has_appeared
    }

    fn commit(&self, parts: &[AcceptedPart], may_publish: &dyn Fn() -> bool) -> Result<()> {
        let uploads = self.uploads_of(parts)?;
        let bad_rows = self.target.bucket.head(&self.hidden.0.key_of(BAD_ROWS));
        let mut marker = self.put_marker().map_err(|error| self.failed(error))?;
        let bad_rows = self.target.wait("find", bad_rows).map_err(|error| self.failed(error));
        let steps = bad_rows
            .and_then(|found| self.steps(parts, uploads, found.is_some()))
            .and_then(|steps| {
                let called_off = || self.failed(io::Error::other("the commit has been called off"));
                may_publish().then_some(steps).ok_or_else(called_off)
            });
        match steps {
            Ok(steps) => {
                let (committed, twins) = both(|| marker.commit(steps), || self.unseen_twins());
                committed.map_err(|error| self.failed(error))?;
                twins.iter().for_each(|twin| twin.discard(&self.target));
                Ok(())
            }
            Err(error) => {
                let _ = marker.settle();
                // An earlier holder may have finished just as this one took over.
                is_output_of(&self.hidden, &self.target, false)
                    .ok()
                    .filter(|is_own| *is_own)
                    .map(drop)
                    .ok_or(error)
            }
        }
    }

    fn discard(&self) {
        let end = if self.is_borrowed.load(Ordering::Relaxed) { release } else { discard };
        warn_of(&self.hidden, end(&self.target, &self.hidden, self.place.run));
    }
}
