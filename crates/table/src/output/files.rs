//! The files of a result.

use serde::{Deserialize, Serialize};

use super::layout::Series;
use crate::limits::MAX_FOLDERS;
use crate::storage::Upload;
use crate::{Error, ErrorKind, Result};

/// A file among the attempts that is safe on disk.
#[doc(hidden)]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WrittenFile {
    /// Its name there.
    pub attempt: String,
    pub series: Series,
    pub rows: u64,
    pub bytes: u64,
    /// What its writer took its size for.
    pub estimated_bytes: u64,
    /// Set if it waits in an upload to its place in the output, and not among the attempts.
    #[serde(default)]
    pub(super) upload: Option<Upload>,
}

/// Puts files in the order of their series. A series keeps an empty file only if it has no other.
pub fn in_series(mut files: Vec<WrittenFile>) -> Vec<WrittenFile> {
    files.sort_by(|a, b| (&a.series, a.rows == 0).cmp(&(&b.series, b.rows == 0)));
    files.dedup_by(|later, earlier| later.rows == 0 && later.series == earlier.series);
    files
}

pub fn too_many_folders() -> Error {
    ErrorKind::Unsupported.says(format!(
        "--partition-by would make more than {MAX_FOLDERS} folders; choose columns with fewer values, or use --on"
    ))
}

/// How many folders hold these files, which are in the order of their series.
#[doc(hidden)]
pub fn count_folders(files: &[WrittenFile]) -> Result<usize> {
    let folders = files.chunk_by(|a, b| a.series.folder == b.series.folder).count();
    if folders > MAX_FOLDERS { Err(too_many_folders()) } else { Ok(folders) }
}
