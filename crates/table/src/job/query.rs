//! What a user asks of tables, and what the job would do.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::{MergeOptions, Operation, Planned};
use crate::limits::{EXPLAINED_PIECES, EXPLAINED_ROWS};
use crate::{Format, Input, Result, Table, hash};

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

/// A column, for people.
#[derive(Debug, Serialize)]
pub struct ColumnInfo {
    /// Its name.
    pub name: String,
    /// Its type.
    pub r#type: String,
}

/// One input of a job.
#[derive(Debug, Serialize)]
pub struct InputInfo {
    /// Its files.
    pub files: usize,
    /// The tasks that read it.
    pub pieces: u32,
    /// Its rows.
    pub rows: u64,
    /// An estimate of its decoded size.
    pub bytes: u64,
    /// Each key, with the type that it has here.
    pub keys: Vec<ColumnInfo>,
}

/// How evenly a sample of the rows spreads.
#[derive(Debug, Serialize)]
pub struct Skew {
    /// The rows that were looked at.
    pub sampled_rows: u64,
    /// The fullest partition over the mean. A sort's parts are balanced, and a broadcast has none.
    pub largest_over_mean: Option<f64>,
    /// The values of the most frequent key, with `None` for null.
    pub top_key: Vec<Option<String>>,
    /// Its share of the rows, from 0 to 1.
    pub top_key_share: f64,
}

/// What a job would do.
#[derive(Debug, Serialize)]
pub struct Explanation {
    /// `shuffle`, `merge` or `sort`.
    pub kind: &'static str,
    /// Its steps, in words.
    pub plan: String,
    /// One, or the left and the right.
    pub inputs: Vec<InputInfo>,
    /// The keys, in the types that all inputs are cast to.
    pub keys: Vec<ColumnInfo>,
    /// The result's columns.
    pub schema: Vec<ColumnInfo>,
    /// The result's parts.
    pub partitions: u32,
    /// From a sample.
    pub skew: Skew,
}

fn info(field: &arrow_schema::Field) -> ColumnInfo {
    ColumnInfo { name: field.name().clone(), r#type: field.data_type().to_string() }
}

impl Planned {
    /// Reads a sample of the keys, and writes nothing.
    pub fn explain(&self) -> Result<Explanation> {
        let plan = &self.plan;
        let inputs = plan.sides.iter().enumerate().map(|(index, side)| InputInfo {
            files: side.source.paths().count(),
            pieces: side.pieces,
            rows: self.rows[index],
            bytes: self.bytes[index],
            keys: side
                .keys
                .iter()
                .map(|key| info(side.source.schema.declared().field(*key)))
                .collect(),
        });
        let steps = match (&plan.operation, plan.broadcast_side()) {
            (Operation::Shuffle, _) => "split by the keys' hash, exchange, write".to_owned(),
            (Operation::Sort(_), _) => {
                "sample, split by range, exchange, sort each partition, write".to_owned()
            }
            (_, None) => "split both sides by the keys' hash, exchange, join each partition, write"
                .to_owned(),
            (_, Some(side)) => format!(
                "broadcast the {} side, join the other where it is read, write",
                ["left", "right"][side]
            ),
        };
        Ok(Explanation {
            kind: plan.kind(),
            plan: steps,
            inputs: inputs.collect(),
            keys: plan.keys.fields().map(|(field, _)| info(field)).collect(),
            schema: plan
                .result_schema()?
                .declared()
                .fields()
                .iter()
                .map(|field| info(field))
                .collect(),
            partitions: plan.partitions(),
            skew: self.skew()?,
        })
    }

    /// Takes the start of pieces that are evenly spaced by rows, so that each side has its share.
    fn skew(&self) -> Result<Skew> {
        let (plan, all) = (&self.plan, self.rows[0].saturating_add(self.rows[1]) as f64);
        let (mut counts, mut sizes) = (HashMap::new(), vec![0.0; plan.partitions() as usize]);
        let (mut sampled_rows, mut passed, mut taken) = (0, 0.0, 0.0);
        for (number, piece) in (0..).zip(&self.pieces) {
            passed += piece.rows() as f64;
            let is_due = self.pieces.len() <= EXPLAINED_PIECES
                || (passed - taken) * EXPLAINED_PIECES as f64 >= all;
            if !is_due {
                continue;
            }
            let side = plan.side(plan.side_of(number))?;
            let schema = Arc::new(side.schema().project(&side.keys)?);
            let Some(batch) = side.source.read_columns(piece, schema, 1)?.next_batch()? else {
                continue;
            };
            let step = batch.num_rows().div_ceil(EXPLAINED_ROWS);
            let rows = arrow_array::UInt32Array::from_iter_values(
                (0..batch.num_rows()).step_by(step).map(|row| {
                    (row + hash::murmur3(&row.to_le_bytes()) as usize % step)
                        .min(batch.num_rows() - 1) as u32
                }),
            );
            let batch = arrow_select::take::take_record_batch(&batch, &rows)?;
            let keys = plan.keys.extract(&batch, &Vec::from_iter(0..side.keys.len()))?;
            let weight = (passed - std::mem::replace(&mut taken, passed)) / rows.len() as f64;
            let mut partitions = hash::hash_rows(&keys, rows.len())?;
            hash::bucket(&mut partitions, plan.partitions());
            partitions.into_iter().for_each(|partition| sizes[partition as usize] += weight);
            let texts = keys
                .iter()
                .map(|key| crate::preview::texts(key, key.data_type()))
                .collect::<Result<Vec<_>>>()?;
            for row in 0..rows.len() {
                *counts
                    .entry(Vec::from_iter(texts.iter().map(|key| key[row].clone())))
                    .or_insert(0.0) += weight;
            }
            sampled_rows += rows.len() as u64;
        }
        let top = counts
            .into_iter()
            .max_by(|a, b| f64::total_cmp(&a.1, &b.1).then_with(|| b.0.cmp(&a.0)));
        let (top_key, count) = top.unwrap_or_default();
        let is_hashed =
            !matches!(plan.operation, Operation::Sort(_)) && plan.broadcast_side().is_none();
        let largest = sizes.iter().copied().fold(0.0, f64::max) * sizes.len() as f64 / taken;
        Ok(Skew {
            sampled_rows,
            largest_over_mean: (is_hashed && taken > 0.0).then_some(largest),
            top_key,
            top_key_share: count / taken.max(1.0),
        })
    }
}
