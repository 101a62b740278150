//! A path such as `s3://BUCKET/KEY`, and the waits for requests about it.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use overhand_s3::{Bucket, Object, Pending};

use crate::limits::{MAX_LISTED_PAGES, REQUESTS_AT_ONCE};
use crate::storage::calls::StorageCall;

pub const SCHEME: &str = "s3://";

/// An object or a folder. A key is taken as it is written: `%` and `+` mean themselves.
#[derive(Clone)]
pub struct Location {
    pub bucket: Bucket,
    bucket_name: String,
    /// With no slash at its end. It is empty for the whole bucket.
    pub key: String,
}

impl Location {
    pub fn of(path: &Path) -> io::Result<Self> {
        let rest = path.to_str().and_then(|text| text.strip_prefix(SCHEME));
        let rest = rest.ok_or_else(|| io::Error::other("a key must be UTF-8"))?;
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let key = key.trim_end_matches('/');
        if !key.is_empty() && key.split('/').any(|name| ["", ".", ".."].contains(&name)) {
            return Err(io::Error::other("a key must not have `//`, `.` or `..`"));
        }
        let bucket = StorageCall::make("open", path, || Bucket::open(name))?;
        Ok(Self { bucket, bucket_name: name.to_owned(), key: key.to_owned() })
    }

    pub fn path(&self) -> PathBuf {
        format!("{SCHEME}{}/{}", self.bucket_name, self.key).trim_end_matches('/').into()
    }

    /// Another key of the same bucket.
    pub fn at(&self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self.clone() }
    }

    /// What the keys in this folder start with.
    pub fn prefix(&self) -> String {
        if self.key.is_empty() { String::new() } else { format!("{}/", self.key) }
    }

    /// The key of a name in this folder.
    pub fn key_of(&self, name: &str) -> String {
        self.prefix() + name
    }

    /// `None` for the whole bucket.
    pub fn parent(&self) -> Option<Self> {
        let above = self.key.rsplit_once('/').map_or("", |(above, _)| above);
        (!self.key.is_empty()).then(|| self.at(above))
    }

    /// Waits for a request about this place, as a call that is listed.
    pub fn wait<T: Send + 'static>(
        &self,
        verb: &'static str,
        request: Pending<T>,
    ) -> io::Result<T> {
        StorageCall::make(verb, self.path(), || request.wait())
    }

    /// Waits for many requests, a few of which are under way at a time.
    pub fn wait_for_all<T: Send + 'static>(
        &self,
        verb: &'static str,
        mut requests: impl Iterator<Item = Pending<T>>,
    ) -> io::Result<Vec<T>> {
        let mut under_way = VecDeque::from_iter(requests.by_ref().take(REQUESTS_AT_ONCE));
        let mut answers = Vec::new();
        while let Some(oldest) = under_way.pop_front() {
            answers.push(self.wait(verb, oldest)?);
            under_way.extend(requests.next());
        }
        Ok(answers)
    }

    /// All pages of the objects and folders whose keys start with `prefix`.
    pub fn list(&self, prefix: &str, is_one_level: bool) -> io::Result<(Vec<Object>, Vec<String>)> {
        let (mut objects, mut folders, mut next) = (Vec::new(), Vec::new(), None);
        for _ in 0..MAX_LISTED_PAGES {
            let mut page = self.wait("list", self.bucket.list(prefix, is_one_level, next))?;
            objects.append(&mut page.objects);
            folders.append(&mut page.folders);
            next = page.next;
            if next.is_none() {
                return Ok((objects, folders));
            }
        }
        Err(io::Error::other(format!("it holds more than {} keys", 1000 * MAX_LISTED_PAGES)))
    }

    pub fn delete(&self, keys: &[String]) -> io::Result<()> {
        self.wait_for_all("remove", keys.chunks(1000).map(|keys| self.bucket.delete(keys)))
            .map(drop)
    }
}
