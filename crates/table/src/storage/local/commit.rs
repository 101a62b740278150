//! The hidden folder beside an output, and the rename that makes the output appear.
//!
//! `.NAME.overhand-ID/` holds `lock`, which the job's client keeps locked; `attempts/`, where workers
//! write; `result/`, where the accepted attempts are gathered; and for a moment `old/`, the earlier
//! result, on file systems that cannot swap two folders. `bad-rows` waits there for the commit too.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::storage::interface::{AcceptedPart, Commit, NewFile, OutputRules, bad_rows_path};
use crate::{Error, ErrorKind, Result};

const MARKER: &str = "_SUCCESS";
const BAD_ROWS: &str = "bad-rows";
const INFIX: &str = ".overhand-";
/// Leaves room for the rest of the hidden folder's name within a file system's 255 bytes.
const MAX_STEM_CHARS: usize = 48;

/// The local [`Commit`].
pub struct HiddenFolder {
    target: PathBuf,
    folder: PathBuf,
    overwrite: bool,
    is_part: fn(&Path) -> bool,
    /// The folders above the target that were made for it, innermost first.
    made: Vec<PathBuf>,
    lock: Option<File>,
}

impl HiddenFolder {
    /// Checks that `target` can be had, clears up after dead jobs, and makes the hidden folder.
    pub fn begin(target: &Path, rules: OutputRules<'_>) -> Result<Self> {
        let OutputRules { overwrite, is_part, inputs } = rules;
        let (target, missing) = resolve(target).map_err(|error| failed(target, error))?;
        let (Some(parent), Some(prefix)) = (target.parent(), hidden_prefix(&target)) else {
            return Err(ErrorKind::Output
                .at(&target, "cannot be an output: it needs a parent, and a UTF-8 path"));
        };
        reclaim(parent, &prefix, &target);
        if check_free(&target, overwrite, is_part)?
            && let Some(input) = inputs.iter().find(|input| lies_in(input, &target))
        {
            let what = format!(
                "holds the input {}, which is never overwritten; choose another --output",
                input.display()
            );
            return Err(ErrorKind::OutputExists.at(&target, what));
        }
        let folder = parent.join(format!("{prefix}{:016x}", fastrand::u64(..)));
        let make = || {
            fs::create_dir_all(attempts_in(&folder))?;
            // Locked before it has its name, so that no other run can find it free.
            let lock = File::create_new(folder.join("lock.new"))?;
            if let Err(error) = lock.try_lock() {
                tracing::debug!("the output's file system has no locks: {error}");
            }
            fs::rename(folder.join("lock.new"), folder.join("lock")).map(|()| lock)
        };
        let lock = make().map_err(|error| failed(&target, error))?;
        Ok(Self { target, folder, overwrite, is_part, made: missing, lock: Some(lock) })
    }

    /// If a job that skips bad rows has none, those of an earlier job must not pass for its own.
    fn publish_bad_rows(&self) -> Result<()> {
        let saved = self.folder.join(BAD_ROWS);
        let path = bad_rows_path(&self.target);
        let published = match saved.metadata() {
            Ok(found) if found.len() > 0 => fs::rename(saved, &path),
            Ok(_) if path.exists() => fs::remove_file(&path),
            _ => Ok(()),
        };
        published.map_err(|error| failed(&path, error))
    }

    fn gather(parts: &[AcceptedPart], result: &Path) -> io::Result<()> {
        fs::create_dir(result)?;
        for part in parts {
            fs::rename(&part.attempt, result.join(&part.name))?;
        }
        File::create_new(result.join(MARKER))?;
        sync(result)
    }

    fn replace(&self, result: &Path) -> io::Result<()> {
        use rustix::io::Errno;
        match renameat_with(CWD, result, CWD, &self.target, RenameFlags::EXCHANGE) {
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => {
                fs::rename(&self.target, self.folder.join("old"))?;
                fs::rename(result, &self.target)?;
                // A removal that is interrupted must not leave something that looks worth putting back.
                fs::rename(self.folder.join("old"), self.folder.join("replaced"))
            }
            swapped => Ok(swapped?),
        }
    }
}

impl Commit for HiddenFolder {
    fn target(&self) -> &Path {
        &self.target
    }

    fn attempts(&self) -> PathBuf {
        attempts_in(&self.folder)
    }

    fn create_bad_rows(&self) -> io::Result<Box<dyn NewFile>> {
        Ok(Box::new(File::create_new(self.folder.join(BAD_ROWS))?))
    }

    fn commit(mut self: Box<Self>, parts: &[AcceptedPart]) -> Result<()> {
        let result = self.folder.join("result");
        Self::gather(parts, &result).map_err(|error| failed(&self.target, error))?;
        // Something else may have taken the place during the job.
        let is_taken = check_free(&self.target, self.overwrite, self.is_part)?;
        self.publish_bad_rows()?;
        let moved =
            if is_taken { self.replace(&result) } else { fs::rename(&result, &self.target) };
        moved
            .and_then(|()| sync(self.target.parent().unwrap_or(&self.target)))
            .map_err(|error| failed(&self.target, error))?;
        self.made.clear();
        Ok(())
    }
}

impl Drop for HiddenFolder {
    fn drop(&mut self) {
        // NFS cannot remove a folder with an open file in it.
        self.lock = None;
        clear(&self.folder, &self.target);
        let _ = self.made.iter().try_for_each(fs::remove_dir);
    }
}

fn attempts_in(hidden: &Path) -> PathBuf {
    hidden.join("attempts")
}

/// Removes a hidden folder that no job will commit.
pub(super) fn discard(hidden: &Path) {
    if !hidden.file_name().is_some_and(|name| name.to_string_lossy().contains(INFIX)) {
        return;
    }
    // Once `attempts` has another name, no worker can add a file behind the removal.
    let _ = fs::rename(attempts_in(hidden), hidden.join("discarded"));
    // The lock goes last, so that a later run can finish the removal.
    for folder in ["discarded", "result", "replaced", "old"] {
        let _ = fs::remove_dir_all(hidden.join(folder));
    }
    let _ = fs::remove_dir_all(hidden);
}

/// Puts back a result that an interrupted swap left aside, and removes the rest.
fn clear(hidden: &Path, target: &Path) {
    let old = hidden.join("old");
    if old.exists() && !target.exists() && fs::rename(&old, target).is_err() {
        return tracing::warn!(
            "the earlier result could not be put back, and is in {}",
            old.display()
        );
    }
    discard(hidden);
}

fn reclaim(parent: &Path, prefix: &str, target: &Path) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| name.strip_prefix(prefix));
        if id.is_some_and(|id| id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
            && File::options()
                .write(true)
                .open(entry.path().join("lock"))
                .is_ok_and(|lock| lock.try_lock().is_ok())
        {
            clear(&entry.path(), target);
        }
    }
}

fn hidden_prefix(target: &Path) -> Option<String> {
    let name = target.to_str().and(target.file_name())?.to_str()?;
    let stem: String = name.chars().take(MAX_STEM_CHARS).collect();
    let rest = if stem == name {
        String::new()
    } else {
        format!("-{:08x}", crate::hash::murmur3(name.as_bytes()))
    };
    Some(format!(".{stem}{rest}{INFIX}"))
}

/// The absolute path with links resolved, and those of its parents that do not exist yet.
fn resolve(target: &Path) -> io::Result<(PathBuf, Vec<PathBuf>)> {
    let absolute = std::path::absolute(target)?;
    let existing =
        absolute.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(&absolute);
    let mut resolved = existing.canonicalize()?;
    let rest = absolute.strip_prefix(existing).unwrap_or(Path::new(""));
    // It would name one place now, and another once the missing folder has been made.
    if rest.components().any(|part| part == std::path::Component::ParentDir) {
        return Err(io::Error::other("it has `..` after a folder that does not exist"));
    }
    resolved.extend(rest);
    let missing = resolved
        .ancestors()
        .skip(1)
        .take_while(|path| !path.exists())
        .map(Path::to_owned)
        .collect();
    Ok((resolved, missing))
}

fn lies_in(input: &Path, folder: &Path) -> bool {
    input.canonicalize().is_ok_and(|input| input.starts_with(folder))
}

/// Fails unless the output may go to `target`. Says whether an earlier result is there.
fn check_free(target: &Path, overwrite: bool, is_part: fn(&Path) -> bool) -> Result<bool> {
    let taken = |why: &str| Err(ErrorKind::OutputExists.at(target, why));
    let names: Vec<_> = match target.read_dir() {
        Ok(entries) => entries
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<_>>()
            .map_err(|error| failed(target, error))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(_) if target.is_file() => return taken("is a file; --output names a folder to make"),
        Err(error) => return Err(failed(target, error)),
    };
    if is_mount_point(target) {
        return taken("is a mount point, which cannot be replaced; name a new folder inside it");
    }
    if names.is_empty() {
        return Ok(false);
    }
    let is_ours = |name: &std::ffi::OsString| name == MARKER || is_part(&target.join(name));
    if names.len() < 2 || !names.iter().any(|name| name == MARKER) || !names.iter().all(is_ours) {
        return taken(
            "is not empty, and is not just an earlier Overhand result; choose another --output",
        );
    }
    if overwrite {
        Ok(true)
    } else {
        taken("holds an earlier result; add --overwrite to replace it")
    }
}

fn is_mount_point(folder: &Path) -> bool {
    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
    let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
    match statx(CWD, folder, AtFlags::empty(), StatxFlags::empty()) {
        Ok(found) if found.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
            found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        }
        _ => device(folder) != folder.parent().and_then(device),
    }
}

fn sync(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        // Some network file systems cannot sync a folder.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

fn failed(target: &Path, error: io::Error) -> Error {
    ErrorKind::Output.at(target, format!("cannot be made: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(target: &Path) -> Result<Box<HiddenFolder>> {
        let rules = OutputRules { overwrite: false, is_part: |_| false, inputs: &[] };
        HiddenFolder::begin(target, rules).map(Box::new)
    }

    fn accepted(hidden: &HiddenFolder, attempt: &str, name: &str) -> AcceptedPart {
        AcceptedPart { attempt: hidden.attempts().join(attempt), name: name.to_owned() }
    }

    fn dead_job(parent: &Path) -> PathBuf {
        let folder = parent.join(".out.overhand-0123456789abcdef");
        fs::create_dir_all(attempts_in(&folder)).unwrap();
        fs::write(folder.join("lock"), "").unwrap();
        folder
    }

    #[test]
    fn a_dead_jobs_folder_is_reclaimed_and_a_live_ones_is_not() {
        let parent = tempfile::tempdir().unwrap();
        let live = begin(&parent.path().join("out")).unwrap();
        let dead = dead_job(parent.path());
        let _rerun = begin(&parent.path().join("out")).unwrap();
        assert!(live.folder.exists() && !dead.exists());
    }

    #[test]
    fn an_interrupted_swap_is_repaired() {
        let parent = tempfile::tempdir().unwrap();
        let old = dead_job(parent.path()).join("old");
        fs::create_dir(&old).unwrap();
        fs::write(old.join("rows"), "earlier").unwrap();
        assert_eq!(begin(&parent.path().join("out")).err().unwrap().kind, ErrorKind::OutputExists);
        assert_eq!(fs::read_to_string(parent.path().join("out/rows")).unwrap(), "earlier");
    }

    #[test]
    fn only_the_accepted_attempts_appear() {
        let parent = tempfile::tempdir().unwrap();
        let hidden = begin(&parent.path().join("new/out")).unwrap();
        for attempt in ["4", "9", "5"] {
            fs::write(hidden.attempts().join(attempt), attempt).unwrap();
        }
        let parts = [accepted(&hidden, "9", "first"), accepted(&hidden, "5", "second")];
        hidden.commit(&parts).unwrap();
        let read = |name| fs::read_to_string(parent.path().join("new/out").join(name)).unwrap();
        assert_eq!(["first", "second", MARKER].map(read), ["9", "5", ""]);
        assert_eq!(parent.path().join("new/out").read_dir().unwrap().count(), 3);
        assert_eq!(parent.path().join("new").read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_missing_part_leaves_nothing() {
        let parent = tempfile::tempdir().unwrap();
        let hidden = begin(&parent.path().join("a/b/out")).unwrap();
        let parts = [accepted(&hidden, "1", "first")];
        assert!(hidden.commit(&parts).is_err());
        assert_eq!(parent.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_mount_point_is_refused() {
        assert!(begin(Path::new("/proc")).err().unwrap().message.contains("mount point"));
    }
}
