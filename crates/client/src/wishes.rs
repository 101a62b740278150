//! What a user can choose of a table job's result.

use std::path::PathBuf;

use overhand_table::{
    Arrangement, Compression, FileOptions, Format, Query, RowGroupSize, Table, Work,
};

/// Where and how a table job writes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// The folder to make.
    pub path: PathBuf,
    /// By default the least power of two that gives a part about 128 MiB of input, or less.
    pub partitions: Option<u32>,
    /// Parquet by default.
    pub format: Format,
    /// By default Snappy for Parquet, and none for Arrow.
    pub compression: Option<Compression>,
    /// Whether an earlier result may be replaced, once the new one is complete.
    pub overwrite: bool,
    /// Whether a shuffle adds its [folders](ShuffleOptions::partition_by) to those at the path. One that
    /// is there already is an error, unless it may be overwritten.
    pub append: bool,
    /// Has each file end at about this size.
    pub file_bytes: Option<u64>,
    /// By default 524,288 rows or 32 MiB, whichever comes first.
    pub row_group_size: Option<RowGroupSize>,
    /// zstd's, from 1 to 22.
    pub compression_level: Option<i32>,
}

impl Output {
    /// The defaults.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            partitions: None,
            format: Format::Parquet,
            compression: None,
            overwrite: false,
            append: false,
            file_bytes: None,
            row_group_size: None,
            compression_level: None,
        }
    }

    /// All that a job needs to know to write a query's result in this way.
    #[doc(hidden)]
    pub fn work(&self, query: Query) -> Work {
        let Self { append, file_bytes, compression_level, compression, .. } = *self;
        let files =
            FileOptions { file_bytes, row_group: self.row_group_size, compression_level, append };
        Work { compression, files, ..Work::new(query, self.partitions, self.format) }
    }
}

/// A column to sort by. Nulls come last in either direction.
#[derive(Debug, Clone)]
pub struct SortKey(String, bool);

impl SortKey {
    /// From the least to the greatest.
    pub fn ascending(column: &str) -> Self {
        Self(column.to_owned(), false)
    }

    /// From the greatest to the least.
    pub fn descending(column: &str) -> Self {
        Self(column.to_owned(), true)
    }

    /// Each column, with whether it is descending.
    #[doc(hidden)]
    pub fn pairs(keys: &[Self]) -> Vec<(String, bool)> {
        keys.iter().map(|Self(column, descending)| (column.clone(), *descending)).collect()
    }
}

/// What a shuffle does. The default asks for nothing, which with [`Output::file_bytes`] compacts files.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ShuffleOptions {
    /// The keys. Rows that are equal in them share a part, unless the order is random.
    pub on: Vec<String>,
    /// Keeps only the first row of each key, or with no keys, of each whole row. Nulls equal each other.
    pub distinct: bool,
    /// Puts all rows in a random order.
    pub random: bool,
    /// Repeats such an order. By default a new one is chosen, which the summary gives.
    pub seed: Option<u64>,
    /// Writes a Hive folder for each value of these columns, which the files leave out.
    pub partition_by: Vec<String>,
    /// Sorts the rows of each part, stably.
    pub sort_by: Vec<SortKey>,
}

impl ShuffleOptions {
    /// All that a job needs to know to do such a shuffle.
    #[doc(hidden)]
    pub fn work(self, input: Table, output: &Output) -> Work {
        let Self { on, distinct, random, seed, partition_by, sort_by } = self;
        let arrangement =
            Arrangement { distinct, random, seed, partition_by, sort_by: SortKey::pairs(&sort_by) };
        Work { arrangement, ..output.work(Query::Shuffle(input, on)) }
    }
}
