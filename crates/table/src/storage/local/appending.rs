//! Adds gathered folders to a lake, each with one rename.
//!
//! No call makes many folders appear at once. So the commit first writes down all that it will move, and
//! from then on it is never undone: whoever finds that list finishes the work. Each step fails if it has
//! been done already, so two who finish at once can do no harm.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::renames::{rename, sync};
use crate::storage::StorageCall;
use crate::storage::interface::SUCCESS;

/// The list, beside the gathered folders.
const LIST: &str = ".appending";

/// The gathered folders.
pub struct Appending(pub PathBuf);

/// Tells a folder from a later one of the same name: its inode and its time.
type Stamp = (u64, i64, i64);

#[derive(Serialize, Deserialize)]
struct Move {
    folder: PathBuf,
    /// The only folder that it may replace.
    replaces: Option<Stamp>,
}

fn stamp(path: &Path) -> io::Result<Option<Stamp>> {
    match StorageCall::make("find", path, || path.symlink_metadata()) {
        Ok(found) => Ok(Some((found.ino(), found.mtime(), found.mtime_nsec()))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

impl Appending {
    /// Takes each folder, with whether it replaces one of the lake's.
    pub fn begin(&self, folders: &[(&Path, bool)], lake: &Path) -> io::Result<()> {
        let mut moves = Vec::new();
        for &(folder, replaces) in folders {
            let replaces = if replaces { stamp(&lake.join(folder))? } else { None };
            moves.push(Move { folder: folder.to_owned(), replaces });
        }
        let draft = self.0.join(LIST).with_extension("draft");
        StorageCall::make("write", &*draft, || {
            let mut file = File::create_new(&draft)?;
            file.write_all(&serde_json::to_vec(&moves)?)?;
            file.sync_data()
        })?;
        rename(&draft, &self.0.join(LIST))?;
        sync(&self.0)
    }

    pub fn has_begun(&self) -> io::Result<bool> {
        Ok(stamp(&self.0.join(LIST))?.is_some())
    }

    /// The marker goes last.
    pub fn has_ended(&self) -> bool {
        // In this order, since both are missing once the commit has been taken over.
        matches!(stamp(&self.0.join(SUCCESS)), Ok(None)) && self.has_begun().unwrap_or(false)
    }

    /// Moves what has not been moved yet. If somebody else has changed the lake in a way that forbids
    /// that, it drops the list for good, and says why.
    pub fn finish(&self, lake: &Path) -> io::Result<Option<String>> {
        if self.has_ended() {
            return Ok(None);
        }
        let list = self.0.join(LIST);
        let moves: Vec<Move> = StorageCall::make("read", &*list, || {
            io::Result::Ok(serde_json::from_reader(BufReader::new(File::open(&list)?))?)
        })?;
        if let Some(obstacle) = self.make_moves(&moves, lake)? {
            rename(&list, &list.with_extension("dropped"))?;
            return Ok(Some(obstacle));
        }
        let changed = moves.iter().flat_map(|next| next.folder.ancestors().skip(1));
        BTreeSet::from_iter(changed).into_iter().try_for_each(|folder| sync(&lake.join(folder)))?;
        rename(&self.0.join(SUCCESS), &lake.join(SUCCESS))?;
        sync(lake)?;
        sync(lake.parent().unwrap_or(lake)).map(|()| None)
    }

    fn make_moves(&self, moves: &[Move], lake: &Path) -> io::Result<Option<String>> {
        let mut due = Vec::new();
        for (place, next) in moves.iter().enumerate() {
            if stamp(&self.0.join(&next.folder))?.is_some() {
                due.push((place, next));
            } else if stamp(&lake.join(&next.folder))?.is_none() {
                let folder = next.folder.display();
                return Ok(Some(format!(
                    "{folder} was removed meanwhile, so no more folders were added"
                )));
            }
        }
        StorageCall::make("make", lake, || fs::create_dir_all(lake))?;
        let mut obstacle = None;
        for (place, Move { folder, replaces }) in due {
            let (from, to) = (self.0.join(folder), lake.join(folder));
            if replaces.is_some() && *replaces == stamp(&to)? {
                rename(&to, &self.0.join(format!(".replaced-{place}")))?;
            }
            let parent = to.parent().unwrap_or(lake);
            StorageCall::make("make", parent, || fs::create_dir_all(parent))?;
            match rename(&from, &to) {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::DirectoryNotEmpty | io::ErrorKind::AlreadyExists
                    ) =>
                {
                    let folder = folder.display();
                    obstacle = Some(format!(
                        "somebody else wrote {folder} meanwhile, so only the other folders were added"
                    ));
                }
                moved => moved?,
            }
        }
        Ok(obstacle)
    }
}
