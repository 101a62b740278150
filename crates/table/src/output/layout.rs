//! How the rows that an operator gives become files: which columns those have, and where each ends.

use serde::{Deserialize, Serialize};

use crate::format::FileOptions;
use crate::input::FolderColumn;
use crate::keys::KeyColumns;

/// By default, each partition is one file with all columns.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    pub options: FileOptions,
    /// The columns that files have, if not all.
    pub kept: Option<Vec<usize>>,
    /// Set for a lake.
    pub folders: Option<Folders>,
    /// The partitions only share out the work, and all files are one [`Series`].
    pub is_one_series: bool,
    /// Rows that are equal in these keys come together, and stay in one file.
    pub unbroken: Option<KeyColumns>,
    /// The files are only for the job's next stage.
    pub is_intermediate: bool,
}

/// The rows of a partition come folder by folder, and in each of those bucket by bucket.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Folders {
    /// From the outermost inwards.
    pub columns: Vec<FolderColumn>,
    /// Those columns, and then that of the buckets if there are any.
    pub keys: KeyColumns,
    pub buckets: Option<u32>,
}

/// Files that continue each other. Without `--file-size`, each series has one.
#[doc(hidden)]
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series {
    /// Within the output. It is empty but in a lake.
    pub folder: String,
    /// The number that their names start with, if readers can tell anything from one.
    pub partition: Option<u32>,
}
