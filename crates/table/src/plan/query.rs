//! What a user asks of tables, before any file is read.

use super::planner::Planned;
use crate::{Format, Input, MergeOptions, Result, Table};

/// A job before it is planned.
#[derive(Debug, Clone)]
pub enum Query {
    /// With its keys.
    Shuffle(Table, Vec<String>),
    /// With its keys, each descending or not.
    Sort(Table, Vec<(String, bool)>),
    /// The left side and the right.
    Merge(Box<[Table; 2]>, MergeOptions),
}

impl Query {
    /// Reads the inputs' footers, and all of their text.
    pub fn plan(self, partitions: Option<u32>, output: Format) -> Result<Planned> {
        match self {
            Self::Shuffle(table, on) => {
                Planned::shuffle(Input::plan(&table, &on, output)?, &on, partitions)
            }
            Self::Sort(table, by) => {
                let keys = Vec::from_iter(by.iter().map(|(name, _)| name.clone()));
                Planned::sort(Input::plan(&table, &keys, output)?, &by, partitions)
            }
            Self::Merge(tables, options) => {
                let ([mut left, mut right], keys): (_, (Vec<_>, Vec<_>)) =
                    (*tables, options.on.iter().cloned().unzip());
                left.shared_types = left.types.clone();
                left.shared_types.retain(|given| right.types.contains(given));
                right.shared_types = left.shared_types.clone();
                let sides =
                    [Input::plan(&left, &keys.0, output)?, Input::plan(&right, &keys.1, output)?];
                let is_known =
                    |name: &str| sides.iter().any(|side| side.source.schema.find(name).is_ok());
                if let Some((name, _)) = left.types.iter().find(|(name, _)| !is_known(name)) {
                    sides[0].source.schema.find(name)?;
                }
                let [left, right] = sides;
                Planned::merge(left, right, &options, partitions)
            }
        }
    }
}
