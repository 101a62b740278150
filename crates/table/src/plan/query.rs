//! What a user asks of tables, before any file is read.

use super::planner::Planned;
use crate::error::malformed;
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
        let tables = self.tables();
        let inputs = tables.iter().map(|(table, keys)| Input::plan(table, keys, output));
        self.plan_inputs(inputs.collect::<Result<_>>()?, partitions)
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
                let (left_keys, right_keys) = options.on.iter().cloned().unzip();
                vec![(left, left_keys), (right, right_keys)]
            }
        }
    }

    /// Takes an input for each of its [tables](Self::tables).
    pub(super) fn plan_inputs(
        &self,
        inputs: Vec<Input>,
        partitions: Option<u32>,
    ) -> Result<Planned> {
        let mut inputs = inputs.into_iter();
        let mut next = || inputs.next().ok_or_else(malformed);
        match self {
            Self::Shuffle(_, on) => Planned::shuffle(next()?, on, partitions),
            Self::Sort(_, by) => Planned::sort(next()?, by, partitions),
            Self::Merge(tables, options) => {
                let sides = [next()?, next()?];
                let is_known =
                    |name: &str| sides.iter().any(|side| side.source.schema.find(name).is_ok());
                if let Some((name, _)) = tables[0].types.iter().find(|(name, _)| !is_known(name)) {
                    sides[0].source.schema.find(name)?;
                }
                let [left, right] = sides;
                Planned::merge(left, right, options, partitions)
            }
        }
    }
}
