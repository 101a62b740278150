//! `_UNFINISHED`, the object that lies in an output while a commit changes that.
//!
//! It is put on condition that there is none, so one job commits at a time. At first it only holds the
//! place, and anyone may take it away. Once it has been replaced, on condition that it is unchanged, by one
//! with the [`Steps`], the commit is never undone: whoever finds it takes those steps, each of which is
//! safe to repeat.

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use overhand_process::ProcessIdentity;
use overhand_s3::{Condition, Object, Upload};
use serde::{Deserialize, Serialize};

use super::hidden::{APPEARED, Hidden};
use super::location::Location;
use crate::storage::interface::{BAD_ROWS_ENDING, SUCCESS, UNFINISHED};
use crate::storage::listings;
use crate::storage::parallel::both;

/// Another job's commit is left alone for this long, unless that job is known to be dead. No
/// request is tried for as long.
const PATIENCE: Duration = Duration::from_secs(120);
const REMOVED_BETWEEN_LOOKS: usize = 256;
const POLL: Duration = Duration::from_millis(200);

/// All that a commit does.
#[derive(Serialize, Deserialize)]
pub struct Steps {
    pub complete: Vec<Upload>,
    /// The objects of an earlier result that no new part replaces: each one's key and tag.
    pub remove: Vec<(String, String)>,
    /// The output has a `_SUCCESS`, which must be gone while it changes.
    pub withdraws_success: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Content {
    /// The key of the job's hidden folder.
    pub folder: String,
    pub run: u64,
    pub fence: u64,
    holder: ProcessIdentity,
    /// No two markers are the same, so neither are their tags.
    nonce: u64,
    steps: Option<Steps>,
}

/// A marker as it was read or written.
pub struct Marker {
    target: Location,
    tag: String,
    pub content: Content,
}

fn taken_over() -> io::Error {
    io::Error::new(io::ErrorKind::AlreadyExists, "its commit has been taken over")
}

impl Marker {
    pub fn find(target: &Location) -> io::Result<Option<Self>> {
        let Some((object, json)) =
            target.wait("read", target.bucket.get(&target.key_of(UNFINISHED)))?
        else {
            return Ok(None);
        };
        let content = serde_json::from_slice(&json).map_err(|_| {
            io::Error::other(format!("it holds an {UNFINISHED} that is not Overhand's"))
        })?;
        Ok(Some(Self { target: target.clone(), tag: object.tag, content }))
    }

    /// `None` if there is one already.
    pub fn put(
        target: &Location,
        hidden: &Hidden,
        run: u64,
        fence: u64,
    ) -> io::Result<Option<Self>> {
        let (folder, holder) = (hidden.0.key.clone(), ProcessIdentity::own());
        let content = Content { folder, run, fence, holder, nonce: 0, steps: None };
        let mut marker = Self { target: target.clone(), tag: String::new(), content };
        Ok(marker.write(Condition::Absent)?.then_some(marker))
    }

    /// Says whether the condition has held.
    fn write(&mut self, condition: Condition) -> io::Result<bool> {
        self.content.nonce = fastrand::u64(..);
        let (key, json) = (self.target.key_of(UNFINISHED), serde_json::to_vec(&self.content)?);
        match self.target.wait("write", self.target.bucket.put(&key, json.into(), condition, None))
        {
            Ok(tag) => self.tag = tag,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn hidden(&self) -> Hidden {
        Hidden(self.target.at(&self.content.folder))
    }

    /// Decides the commit, and makes it.
    pub fn commit(mut self, steps: Steps) -> io::Result<()> {
        self.content.steps = Some(steps);
        if !self.write(Condition::Unchanged(self.tag.clone()))? {
            return Err(taken_over());
        }
        let hidden = self.hidden();
        while !self.settle()? && !hidden.has(APPEARED)? {
            // Nobody has finished it. A server that ignores conditions has let a late removal take the marker.
            if self.target.wait("find", hidden.find_claim())?.is_none()
                || !self.write(Condition::Absent)?
            {
                return Err(taken_over());
            }
        }
        Ok(())
    }

    fn is_still_there(&self) -> io::Result<bool> {
        let found =
            self.target.wait("find", self.target.bucket.head(&self.target.key_of(UNFINISHED)))?;
        Ok(found.is_some_and(|found| found.tag == self.tag))
    }

    /// Finishes a commit that has been decided, or calls one off that has not. It does nothing more once it
    /// finds that another has changed the marker, and says whether it has come to its end.
    pub fn settle(&mut self) -> io::Result<bool> {
        listings::forget();
        let is_due = match &self.content.steps {
            Some(steps) => self.take(steps)?,
            // Its holder can then decide nothing behind the removal.
            None => self.write(Condition::Unchanged(self.tag.clone()))?,
        };
        if is_due {
            let key = self.target.key_of(UNFINISHED);
            self.target.wait("remove", self.target.bucket.delete_if(&key, &self.tag))?;
        }
        Ok(is_due)
    }

    /// Says whether the marker is still to be removed.
    fn take(&self, Steps { complete, remove, withdraws_success }: &Steps) -> io::Result<bool> {
        let (target, bucket) = (&self.target, &self.target.bucket);
        let (prefix, bad_rows) = (target.prefix(), format!("{}{BAD_ROWS_ENDING}", target.key));
        let mut keys =
            complete.iter().map(|upload| &upload.key).chain(remove.iter().map(|(key, _)| key));
        if keys.any(|key| !key.starts_with(&prefix) && *key != bad_rows) {
            return Err(io::Error::other(format!("its {UNFINISHED} is that of another output")));
        }
        if *withdraws_success {
            if !self.is_still_there()? {
                return Ok(false);
            }
            target.delete(&[target.key_of(SUCCESS)])?;
        }
        let completed =
            target.wait_for_all("complete", complete.iter().map(|own| bucket.complete(own)));
        let look = || target.wait_for_all("find", complete.iter().map(|own| bucket.head(&own.key)));
        let (found, is_still_there) =
            both(|| completed.and_then(|_| look()), || self.is_still_there());
        if !is_still_there? {
            return Ok(false);
        }
        // AWS answers with success even where it lets a later write or removal take precedence.
        let is_own = |(found, own): (&Option<Object>, &Upload)| {
            found.as_ref().and_then(|found| found.label.as_ref()) == Some(&own.label)
        };
        match found {
            Ok(found) if found.iter().zip(complete).all(is_own) => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {
                return Err(io::Error::other(format!(
                    "its commit cannot be finished, since the server has dropped an upload; remove {UNFINISHED} and the keys that it lists, and run the job again"
                )));
            }
        }
        for some in remove.chunks(REMOVED_BETWEEN_LOOKS) {
            target
                .wait_for_all("remove", some.iter().map(|(key, tag)| bucket.delete_if(key, tag)))?;
            if !self.is_still_there()? {
                return Ok(false);
            }
        }
        let hidden = self.hidden();
        let label = Some(hidden.id().to_owned());
        let success = bucket.put(&target.key_of(SUCCESS), Bytes::new(), Condition::Always, label);
        hidden.put(&hidden.0.key_of(APPEARED), Bytes::new())?;
        target.wait("write", success).map(|_| true)
    }

    fn is_abandoned(&self) -> bool {
        let hidden = self.hidden();
        self.content.holder.has_ended() == Some(true)
            || hidden
                .claim()
                .is_ok_and(|claim| hidden.is_dead(claim.as_ref().map(|(claim, _)| claim)))
    }

    /// Returns once the output has no marker. One that `is_own` is settled at once.
    pub fn clear_away(
        target: &Location,
        mut found: Option<Self>,
        is_own: impl Fn(&Content) -> io::Result<bool>,
    ) -> io::Result<()> {
        let (mut tag, mut since) = (String::new(), Instant::now());
        while let Some(mut marker) = found {
            if marker.tag != tag {
                (tag, since) = (marker.tag.clone(), Instant::now());
            }
            if is_own(&marker.content)? || since.elapsed() > PATIENCE || marker.is_abandoned() {
                marker.settle()?;
            } else {
                std::thread::sleep(POLL);
            }
            listings::forget();
            found = Self::find(target)?;
        }
        Ok(())
    }

    /// Settles the marker of one job, if the output has that.
    pub fn settle_for(
        target: &Location,
        hidden: &Hidden,
        mut found: Option<Self>,
    ) -> io::Result<()> {
        while let Some(mut marker) = found.filter(|marker| marker.content.folder == hidden.0.key) {
            marker.settle()?;
            found = Self::find(target)?;
        }
        Ok(())
    }
}

/// Whether a marker is of a job's own run, for one who holds its commit with this `fence`.
pub fn is_of_run(content: &Content, hidden: &Hidden, run: u64, fence: u64) -> io::Result<bool> {
    let is_own = content.folder == hidden.0.key && content.run == run;
    if is_own && content.fence > fence { Err(taken_over()) } else { Ok(is_own) }
}
