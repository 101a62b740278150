//! The hidden folder beside an output, in which a job works.
//!
//! | Name | What it is |
//! | --- | --- |
//! | `owner` | The [`Claim`]. It is written first and removed first |
//! | `attempts/` | Receipts, findings in text, and the parts that are read again before the commit |
//! | `uploads/KEY.upload` | Empty. It is written before any upload to that key is begun |
//! | `bad-rows` | What will appear beside the output |
//! | `_appeared` | Empty. The commit has been finished |
//!
//! No call shuts a writer out of a prefix. So whoever removes the folder removes the claim and then
//! lists the rest, and whoever adds to it looks for the claim afterwards. One of them sees the other.

use std::collections::HashSet;
use std::io;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use overhand_s3::{Condition, Object, Pending, Upload};
use serde::{Deserialize, Serialize};

use super::location::Location;
use crate::storage::calls::StorageCall;
use crate::storage::hidden_name::{FORSAKEN_AFTER, INFIX, is_id};
use crate::storage::interface::Owner;
use crate::storage::parallel::both;

const OWNER: &str = "owner";
pub const ATTEMPTS: &str = "attempts";
const UPLOADS: &str = "uploads/";
const UPLOAD_ENDING: &str = ".upload";
pub const BAD_ROWS: &str = "bad-rows";
pub const APPEARED: &str = "_appeared";

/// Which job a folder is for, and who answers for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    /// Equal for jobs that would write the same parts.
    pub fingerprint: Option<String>,
    pub owner: Owner,
    /// A rerun goes on in the same folder under a new number, which shuts the earlier run out.
    pub run: u64,
}

#[derive(Clone)]
pub struct Hidden(pub Location);

/// The folder of each write in this process that has yet to look for its claim.
static UNCHECKED: Mutex<Vec<String>> = Mutex::new(Vec::new());
static CHECKED: Condvar = Condvar::new();

struct UncheckedWrite(Hidden);

impl UncheckedWrite {
    fn begin(hidden: &Hidden) -> Self {
        UNCHECKED.lock().unwrap_or_else(PoisonError::into_inner).push(hidden.0.key.clone());
        Self(hidden.clone())
    }

    /// Takes the write back if the folder has been removed meanwhile. Nobody needs to wait for that.
    fn check(self, key: String, upload: Option<Upload>) {
        let _ = std::thread::Builder::new().spawn(move || {
            let place = &self.0.0;
            if let Ok(None) = self.0.find_claim().wait() {
                if let Some(upload) = upload {
                    let _ = place.bucket.abort(&upload.key, &upload.id).wait();
                }
                let _ = place.bucket.delete(&[key]).wait();
            }
            drop(self);
        });
    }
}

impl Drop for UncheckedWrite {
    fn drop(&mut self) {
        let mut unchecked = UNCHECKED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = unchecked.iter().position(|key| *key == self.0.0.key) {
            unchecked.swap_remove(place);
        }
        CHECKED.notify_all();
    }
}

impl Hidden {
    /// The hidden folder that a key lies in.
    pub fn around(place: &Location) -> Option<Self> {
        let is_hidden = |own: &Location| {
            let name = own.key.rsplit('/').next().unwrap_or_default();
            name.starts_with('.') && name.rsplit_once(INFIX).is_some_and(|(_, id)| is_id(id))
        };
        std::iter::successors(place.parent(), Location::parent).find(is_hidden).map(Self)
    }

    /// What the keys of all hidden folders of this output start with.
    fn family(&self) -> &str {
        self.0.key.trim_end_matches(|digit: char| digit.is_ascii_hexdigit())
    }

    pub fn id(&self) -> &str {
        &self.0.key[self.family().len()..]
    }

    pub fn find_claim(&self) -> Pending<Option<Object>> {
        self.0.bucket.head(&self.0.key_of(OWNER))
    }

    /// With the tag by which it can be replaced.
    pub fn claim(&self) -> io::Result<Option<(Claim, String)>> {
        let found = self.0.wait("read", self.0.bucket.get(&self.0.key_of(OWNER)))?;
        found.map(|(object, json)| Ok((serde_json::from_slice(&json)?, object.tag))).transpose()
    }

    pub fn set_claim(&self, claim: &Claim, condition: Condition) -> io::Result<()> {
        let (key, json) = (self.0.key_of(OWNER), serde_json::to_vec(claim)?);
        self.0.wait("write", self.0.bucket.put(&key, json.into(), condition, None)).map(drop)
    }

    pub fn remove_claim(&self) -> io::Result<()> {
        self.0.delete(&[self.0.key_of(OWNER)])
    }

    pub fn has(&self, name: &str) -> io::Result<bool> {
        Ok(self.0.wait("find", self.0.bucket.head(&self.0.key_of(name)))?.is_some())
    }

    pub fn objects(&self) -> io::Result<Vec<Object>> {
        Ok(self.0.list(&self.0.prefix(), false)?.0)
    }

    /// Whether it is certain that no job works here any more.
    pub fn is_dead(&self, claim: Option<&Claim>) -> bool {
        let is_forsaken = || {
            let latest = self.objects().ok()?.into_iter().map(|object| object.written).max()?;
            Some(SystemTime::now().duration_since(latest).ok()? > FORSAKEN_AFTER)
        };
        claim.is_none_or(|claim| claim.owner.has_gone().or_else(is_forsaken).unwrap_or(false))
    }

    /// Writes a small object in the folder.
    pub fn put(&self, key: &str, content: Bytes) -> io::Result<()> {
        let write = UncheckedWrite::begin(self);
        let put = self.0.wait("write", self.0.bucket.put(key, content, Condition::Always, None));
        write.check(key.to_owned(), None);
        put.map(drop)
    }

    /// Records an upload, and begins it. Its key lies in the folder that this one lies in.
    pub fn begin_upload(&self, key: &str) -> io::Result<Upload> {
        let record =
            self.0.key_of(&format!("{UPLOADS}{}{UPLOAD_ENDING}", &key[self.above().len()..]));
        let write = UncheckedWrite::begin(self);
        let bucket = &self.0.bucket;
        let upload =
            self.0.wait("write", bucket.put(&record, Bytes::new(), Condition::Always, None));
        let upload = upload.and_then(|_| self.0.wait("create", bucket.begin_upload(key)));
        write.check(record, upload.as_ref().ok().cloned());
        upload
    }

    /// Makes an object in the folder of its upload.
    pub fn complete(&self, upload: &Upload) -> io::Result<()> {
        let write = UncheckedWrite::begin(self);
        let completed = self.0.wait("complete", self.0.bucket.complete(upload));
        write.check(upload.key.clone(), None);
        completed
    }

    fn above(&self) -> String {
        self.0.parent().map(|parent| parent.prefix()).unwrap_or_default()
    }

    /// The keys that some `objects` record uploads to, as far as they are this folder's.
    fn recorded_keys(&self, objects: &[Object]) -> Vec<String> {
        let records = self.0.key_of(UPLOADS);
        let names = objects
            .iter()
            .filter_map(|object| object.key.strip_prefix(&records)?.strip_suffix(UPLOAD_ENDING));
        names.map(|name| self.above() + name).collect()
    }

    /// The keys that other jobs with this output may have uploads to.
    fn keys_of_rivals(&self) -> io::Result<HashSet<String>> {
        let objects = self.0.list(self.family(), false)?.0;
        let claimed = objects.iter().filter_map(|object| {
            let id =
                object.key.strip_prefix(self.family())?.strip_suffix(OWNER)?.strip_suffix('/')?;
            is_id(id).then(|| Self(self.0.at(format!("{}{id}", self.family()))))
        });
        Ok(claimed.flat_map(|rival| rival.recorded_keys(&objects)).collect())
    }

    /// Aborts the uploads and removes the objects of a folder that has no claim any more.
    ///
    /// S3 does not say whose an upload is, and the answer that gave its id may have been lost. So all
    /// uploads to a key are aborted, by the last job that has recorded that key.
    ///
    /// The keys of what was `listed` before are looked at while the folder is listed again.
    pub fn sweep(&self, listed: &[Object]) -> io::Result<()> {
        let bucket = &self.0.bucket;
        let uploads_to = |keys: &[String]| {
            self.0.wait_for_all("list", keys.iter().map(|key| bucket.uploads_to(key)))
        };
        let mut keys = self.recorded_keys(listed);
        let (ids, objects) = both(|| uploads_to(&keys), || self.objects());
        let (mut ids, objects) = (ids?, objects?);
        let (mut later, known) =
            (self.recorded_keys(&objects), HashSet::<&String>::from_iter(&keys));
        later.retain(|key| !known.contains(key));
        ids.extend(uploads_to(&later)?);
        keys.extend(later);
        let mut uploads = Vec::from_iter(keys.iter().zip(ids).filter(|(_, ids)| !ids.is_empty()));
        if !uploads.is_empty() {
            // Only now, since a rival records a key before it begins an upload.
            let taken = self.keys_of_rivals()?;
            uploads.retain(|(key, _)| !taken.contains(*key));
        }
        let aborts =
            uploads.iter().flat_map(|(key, ids)| ids.iter().map(|id| bucket.abort(key, id)));
        self.0.wait_for_all("remove", aborts)?;
        self.0.delete(&Vec::from_iter(objects.into_iter().map(|object| object.key)))
    }

    /// Lets this process's late writes take themselves back, since it may be about to exit.
    pub fn wait_for_late_writes(&self) {
        StorageCall::make("write", self.0.path(), || {
            let unchecked = UNCHECKED.lock().unwrap_or_else(PoisonError::into_inner);
            drop(CHECKED.wait_while(unchecked, |unchecked| unchecked.contains(&self.0.key)));
        });
    }
}
