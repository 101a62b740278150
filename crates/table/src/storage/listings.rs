//! What has been listed of an object store during one step of a job.
//!
//! A planner asks thousands of questions about names, and each would be a request. Within
//! [`with_listings`], one listing answers them all. Nothing is remembered outside, so each step
//! sees the store afresh.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::interface::Entry;

/// All that one folder holds, by name.
pub type Folder = BTreeMap<String, Entry>;

#[derive(Default)]
pub struct Known {
    pub folders: HashMap<PathBuf, Folder>,
    /// The paths that were looked at singly. `None` if there is nothing.
    pub entries: HashMap<PathBuf, Option<Entry>>,
}

/// One step's knowledge, which its threads share.
#[derive(Clone, Default)]
pub struct Listings(Option<Arc<Mutex<Known>>>);

thread_local!(static CURRENT: RefCell<Listings> = RefCell::default());

/// Does a step, during which a folder of an object store is listed only once.
#[doc(hidden)]
pub fn with_listings<T>(step: impl FnOnce() -> T) -> T {
    Listings(Some(Arc::default())).during(step)
}

impl Listings {
    /// Those of the step that this thread is in.
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// Makes these this thread's for a while.
    pub fn during<T>(self, step: impl FnOnce() -> T) -> T {
        struct Restore(Listings);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(std::mem::take(&mut self.0));
            }
        }
        let _restore = Restore(CURRENT.replace(self));
        step()
    }
}

/// Looks at or adds to what is known. `None` outside any step.
pub fn known<T>(visit: impl FnOnce(&mut Known) -> T) -> Option<T> {
    let known = Listings::current().0?;
    Some(visit(&mut known.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// For a step that has itself changed the store.
pub fn forget() {
    known(|known| *known = Known::default());
}

impl Known {
    /// What is at a path, if that is known.
    pub fn entry(&self, path: &Path) -> Option<Option<Entry>> {
        if let Some(entry) = self.entries.get(path) {
            return Some(entry.clone());
        }
        let (inner, folder) =
            path.ancestors().find_map(|inner| Some((inner, self.folders.get(inner.parent()?)?)))?;
        match folder.get(inner.file_name()?.to_str()?) {
            found if inner == path => Some(found.cloned()),
            Some(Entry::Folder) => None,
            _ => Some(None),
        }
    }
}
