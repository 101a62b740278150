//! What a user asks of tables, before any file is read.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::unreadable;
use crate::{MergeOptions, Result, Table, storage};

/// A job before it is planned.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// With its keys.
    Shuffle(Table, Vec<String>),
    /// With its keys, each descending or not.
    Sort(Table, Vec<(String, bool)>),
    /// The left side and the right.
    Merge(Box<[Table; 2]>, MergeOptions),
}

impl Query {
    /// `shuffle`, `merge` or `sort`.
    #[doc(hidden)]
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Shuffle(..) => "shuffle",
            Self::Sort(..) => "sort",
            Self::Merge(..) => "merge",
        }
    }

    /// The files, folders and globs that it names.
    #[doc(hidden)]
    pub fn paths(&self) -> Vec<PathBuf> {
        self.tables().into_iter().flat_map(|(table, _)| table.paths).collect()
    }

    /// The same query, as it must be put on another machine.
    #[doc(hidden)]
    pub fn absolute(mut self) -> Result<Self> {
        let tables = match &mut self {
            Self::Shuffle(table, _) | Self::Sort(table, _) => std::slice::from_mut(table),
            Self::Merge(tables, _) => &mut tables[..],
        };
        for path in tables.iter_mut().flat_map(|table| &mut table.paths) {
            let absolute =
                storage::of(path)?.absolute(path).map_err(|error| unreadable(path, &error))?;
            // After a glob, a slash says that only folders match.
            let is_glob = absolute.to_string_lossy().contains(['*', '?', '[']);
            *path = if is_glob { absolute } else { storage::without_end_slash(&absolute) };
        }
        Ok(self)
    }

    /// Each side's table, with its keys.
    pub(super) fn tables(&self) -> Vec<(Table, Vec<String>)> {
        match self {
            Self::Shuffle(table, on) => vec![(table.clone(), on.clone())],
            Self::Sort(table, by) => {
                vec![(table.clone(), by.iter().map(|(name, _)| name.clone()).collect())]
            }
            Self::Merge(tables, options) => {
                let [mut left, mut right] = (**tables).clone();
                left.shared_types = left.types.clone();
                left.shared_types.retain(|given| right.types.contains(given));
                right.shared_types = left.shared_types.clone();
                if options.how.only_filters() {
                    right.columns = Some(Vec::new());
                }
                let (left_keys, right_keys) = options.on.iter().cloned().unzip();
                vec![(left, left_keys), (right, right_keys)]
            }
        }
    }
}
