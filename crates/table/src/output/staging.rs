//! An output from the outside: its place is claimed, its parts are checked, and they are made to appear.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::names::{PART, SEED, attempt_name, padded, result_name};
use super::receipts::{Finished, check, has_parts};
use crate::format::METADATA_KEY;
use crate::storage::{
    self, AcceptedPart, Commit, Existing, OutputPlace, OutputRules, Owner, StoredFile,
};
use crate::{Compression, Error, ErrorKind, Format, Result};

/// An output that is being made. Dropping it removes all that was written.
pub struct Staging {
    commit: Box<dyn Commit>,
    pub(super) format: Format,
    pub(super) compression: Compression,
    /// Otherwise the files are a cluster's, and outlive this.
    owns_files: bool,
}

impl Staging {
    /// Checks that `target` can be had, clears up after dead jobs, and makes the hidden folder.
    pub fn begin<'a>(
        target: &Path,
        format: Format,
        compression: Option<Compression>,
        overwrite: bool,
        inputs: impl Iterator<Item = &'a Path>,
    ) -> Result<Self> {
        let existing = Existing { overwrite, append: false };
        let staging = Self::begin_job(target, format, compression, existing, inputs, None)?;
        staging.inherit();
        Ok(staging)
    }

    /// Checks that `target` can be had, and makes the hidden folder. Jobs with the same `fingerprint`
    /// can [go on from each other](Self::inherit).
    #[doc(hidden)]
    pub fn begin_job<'a>(
        target: &Path,
        format: Format,
        compression: Option<Compression>,
        existing: Existing,
        inputs: impl Iterator<Item = &'a Path>,
        fingerprint: Option<&str>,
    ) -> Result<Self> {
        let storage = storage::of(target)?;
        let compression = format.compression(compression)?;
        let inputs = &Vec::from_iter(inputs);
        let commit =
            storage.begin_output(target, OutputRules { existing, is_part, inputs, fingerprint })?;
        Ok(Self { commit, format, compression, owns_files: true })
    }

    /// Takes an output over from its client, and from any worker with a lower `fence`.
    #[doc(hidden)]
    pub fn take_over(
        place: &OutputPlace,
        format: Format,
        compression: Option<Compression>,
        fence: u64,
    ) -> Result<Self> {
        let commit = storage::of(&place.target)?.take_over_output(place, fence, is_part)?;
        Ok(Self {
            commit,
            format,
            compression: format.compression(compression)?,
            owns_files: false,
        })
    }

    /// Takes what earlier runs of the same job have written, and clears up after other dead jobs.
    #[doc(hidden)]
    pub fn inherit(&self) {
        self.commit.inherit(has_parts);
    }

    /// Leaves the files to a cluster. Other jobs will take them for dead once their `owner` is.
    #[doc(hidden)]
    pub fn hand_over(mut self, owner: Option<Owner>) -> Result<()> {
        self.owns_files = false;
        owner.map_or(Ok(()), |owner| self.commit.set_owner(owner))
    }

    #[doc(hidden)]
    pub fn place(&self) -> &OutputPlace {
        self.commit.place()
    }

    /// The folder that workers write in.
    #[doc(hidden)]
    pub fn attempts(&self) -> PathBuf {
        self.commit.attempts()
    }

    /// Where the output will appear.
    pub fn target(&self) -> &Path {
        &self.place().target
    }

    /// Where the bad rows will appear.
    #[doc(hidden)]
    pub fn bad_rows_path(&self) -> PathBuf {
        storage::bad_rows_path(self.target())
    }

    /// Has `write` save the bad rows, which appear with the output.
    pub(crate) fn save_bad_rows<'a>(
        &self,
        mut inputs: impl Iterator<Item = &'a Path>,
        write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>,
    ) -> Result<()> {
        let path = self.bad_rows_path();
        let storage = storage::of(&path)?;
        let is_this_file = |input| storage.resolve(input).is_ok_and(|input| input == path);
        if storage::exists(&path) && inputs.any(is_this_file) {
            let what = "is an input, and is where the bad rows would go; choose another --output";
            return Err(ErrorKind::OutputExists.at(&path, what));
        }
        let save = || {
            let mut file = BufWriter::new(self.commit.create_bad_rows()?);
            write(&mut file)?;
            file.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
        };
        save().map_err(|error| ErrorKind::Output.at(&path, format!("cannot be made: {error}")))
    }

    /// Whether an earlier try at the commit has made the output appear.
    #[doc(hidden)]
    pub fn has_appeared(&self) -> bool {
        self.commit.has_appeared()
    }

    /// The seed that an earlier run of this job has chosen, or else a new one. It is small enough for
    /// any reader of JSON to get it right.
    pub(crate) fn seed(&self) -> Result<u64> {
        let names = storage::names_in(&self.attempts());
        if let Some(seed) = names.filter_map(|name| name.strip_prefix(SEED)?.parse().ok()).min() {
            return Ok(seed);
        }
        let seed = fastrand::u64(..1 << 53);
        self.save(&format!("{SEED}{seed}"), &[]).map(|()| seed)
    }

    /// Leaves a file among the attempts.
    fn save(&self, name: &str, content: &[u8]) -> Result<()> {
        let path = self.attempts().join(name);
        let storage = storage::of(&path)?;
        self.commit.remove_attempt(name);
        let save = || {
            let mut file = storage.create(&path)?;
            file.write_all(content)?;
            file.finish().map(drop)
        };
        save().map_err(|error| ErrorKind::Output.at(&path, format!("cannot be written: {error}")))
    }

    /// What has been done of a stage that has this id, and so many others before it.
    #[doc(hidden)]
    pub fn finished(&self, plan_id: u64, level: u32) -> Finished {
        Finished::read(&self.attempts(), (plan_id, level))
    }

    /// Whether parts have been finished by another plan than these were.
    #[doc(hidden)]
    pub fn has_other_parts_than(&self, finished: &Finished) -> bool {
        storage::names_in(&self.attempts()).any(|name| finished.is_of_another_plan(&name))
    }

    /// Frees the room of parts that are unfinished, repeated, or of another plan than these stages.
    #[doc(hidden)]
    pub fn remove_all_but(&self, stages: &[Finished]) {
        let files = stages.iter().flat_map(Finished::files);
        let kept = HashSet::<&String>::from_iter(files.map(|file| &file.attempt));
        for name in storage::names_in(&self.attempts()) {
            let is_of_another_plan = stages.iter().any(|stage| stage.is_of_another_plan(&name));
            if name.starts_with(PART) && !kept.contains(&name) || is_of_another_plan {
                self.commit.remove_attempt(&name);
            }
        }
    }

    /// Gathers the accepted attempt of each part, and makes the output appear.
    pub fn commit(self, attempts: &[u64]) -> Result<()> {
        let parts = (0..).zip(attempts).map(|(partition, attempt)| AcceptedPart {
            attempt: attempt_name(partition, *attempt, 0),
            name: format!(
                "{PART}{}.{}",
                padded(partition as usize, attempts.len()),
                self.format.extension()
            ),
            upload: None,
        });
        self.commit.commit(&Vec::from_iter(parts), &|| true)
    }

    /// Makes parts appear, if `may_publish` agrees at the last moment. Nothing is removed, whatever
    /// happens. Each has so many bytes, and the job's `report` is kept for [`report`](Self::report).
    pub(super) fn publish(
        &self,
        plan_id: u64,
        parts: Vec<(AcceptedPart, u64)>,
        report: &str,
        may_publish: &dyn Fn() -> bool,
    ) -> Result<()> {
        let sizes = Vec::from_iter(parts.iter().map(|(part, bytes)| (&part.name, bytes)));
        let result = rmp_serde::to_vec(&(report, sizes)).map_err(Error::internal)?;
        let parts = Vec::from_iter(parts.into_iter().map(|(part, _)| part));
        let saved = OnceLock::new();
        let save = || saved.get_or_init(|| self.save(&result_name(plan_id), &result)).clone();
        if !storage::is_remote(self.target()) {
            return save().and_then(|()| self.commit.commit(&parts, may_publish));
        }
        // It is needed only once the commit is decided, so its request goes beside the first ones.
        let (committed, saved) =
            storage::both(|| self.commit.commit(&parts, &|| save().is_ok() && may_publish()), save);
        saved.and(committed)
    }

    /// The report of a plan's result that has appeared, if its files are still as they were.
    #[doc(hidden)]
    pub fn report(&self, plan_id: u64) -> Option<String> {
        let file =
            StoredFile::find(&self.attempts().join(result_name(plan_id))).ok()?.open().ok()?;
        let (report, sizes): (String, Vec<(String, u64)>) =
            rmp_serde::from_read(file.buffered()).ok()?;
        let is_unchanged =
            |(name, bytes): &(String, u64)| check(&self.target().join(name), *bytes).is_ok();
        let are_unchanged =
            storage::look_at_each(&sizes, storage::is_remote(self.target()), is_unchanged);
        are_unchanged.into_iter().all(|is_unchanged| is_unchanged).then_some(report)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.owns_files {
            self.commit.discard();
        }
    }
}

/// The end of a job's hold on its output's place. Nothing of that job can appear afterwards.
impl OutputPlace {
    /// Removes all that was written and has not appeared.
    pub fn discard(&self) {
        if let Ok(storage) = storage::of(&self.target) {
            storage.discard_output(self);
        }
    }

    /// Leaves the finished parts to the next run of the same job, and says whether there are any.
    pub fn release(&self) -> bool {
        let Ok(storage) = storage::of(&self.target) else { return false };
        let is_worth_keeping = has_parts(&storage.attempts_of(self));
        if is_worth_keeping {
            storage.release_output(self);
        } else {
            storage.discard_output(self);
        }
        is_worth_keeping
    }

    /// Fails if the job would add a `folder` to a lake that has it, and may not replace that.
    pub(super) fn check_room_for(&self, folder: &str) -> Result<()> {
        let path = self.target.join(folder);
        if self.append && !self.overwrite && storage::names_in(&path).next().is_some() {
            return Err(storage::folder_exists(&path));
        }
        Ok(())
    }

    /// Gives a call that says whether a result has appeared at the target since this one.
    pub fn watch_for_result(&self) -> impl Fn() -> bool + use<> {
        let place = self.clone();
        let stamp = move || storage::of(&place.target).ok()?.result_stamp(&place);
        // In an object store only this job's own has a stamp, which spares a request.
        let earlier = if storage::is_remote(&self.target) { None } else { stamp() };
        move || stamp() != earlier
    }
}

fn is_part(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PART))
        && crate::input::stored_schema(path)
            .is_ok_and(|schema| schema.metadata().contains_key(METADATA_KEY))
}
