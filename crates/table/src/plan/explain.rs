//! Says what a planned job would do, without running it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::planner::Planned;
use super::stage::Stage;
use crate::limits::{EXPLAINED_PIECES, EXPLAINED_ROWS, MIN_BATCH_BYTES};
use crate::partitioner::Partitioner;
use crate::{Result, Workspace, hash, preview, workspace};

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
#[derive(Debug, Default, Serialize)]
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
    /// The result's parts, or those of each of its folders, before any are cut to a size.
    pub partitions: u32,
    /// From a sample.
    pub skew: Skew,
}

fn info(field: &arrow_schema::Field) -> ColumnInfo {
    ColumnInfo { name: field.name().clone(), r#type: field.data_type().to_string() }
}

impl Stage {
    /// How many of its keys, from the first on, the user has named.
    fn users_keys(&self) -> usize {
        match (&self.partitioner, &self.layout.folders) {
            (Partitioner::WholeRow | Partitioner::Random(_), _) => 0,
            (Partitioner::Folders, Some(folders)) => folders.columns.len(),
            _ => self.keys.fields().count(),
        }
    }
}

fn in_words(stage: &Stage) -> String {
    let split = match stage.partitioner {
        Partitioner::Hash if stage.sides.len() > 1 => "split both sides by the keys' hash",
        Partitioner::Hash => "split by the keys' hash",
        Partitioner::Range(_) => "sample, split by range",
        Partitioner::Folders => "split by folder",
        Partitioner::WholeRow => "split by the hash of whole rows",
        Partitioner::Random(_) => "split by random rank",
        Partitioner::InOrder(_) => return "no exchange: copy the rows in order, write".to_owned(),
        Partitioner::Bucketed => {
            return "no exchange, since both sides are bucketed by the keys: join each bucket where it is read, write".to_owned();
        }
        Partitioner::Broadcast { small_side } => {
            let side = if small_side == 0 { "left" } else { "right" };
            return format!("broadcast the {side} side, join the other where it is read, write");
        }
    };
    let steps = [Some(split), Some("exchange"), stage.operator.description(), Some("write")];
    Vec::from_iter(steps.into_iter().flatten()).join(", ")
}

impl Planned {
    /// Reads a sample of the keys, and writes nothing.
    pub fn explain(&self) -> Result<Explanation> {
        let stage = &self.plan.stage;
        let shown = stage.users_keys();
        let last = self.plan.second.as_deref().unwrap_or(stage);
        let inputs = stage.sides.iter().enumerate().map(|(index, side)| {
            let columns = side.schema().declared();
            InputInfo {
                files: side.source.files().map_or(0, |source| source.paths().count()),
                pieces: side.pieces,
                rows: self.rows[index],
                bytes: self.bytes[index],
                keys: side.key_columns[..shown]
                    .iter()
                    .map(|key| info(columns.field(*key)))
                    .collect(),
            }
        });
        let result = last.result_schema()?;
        let mut steps = Vec::from_iter(
            [Some(stage), self.plan.second.as_deref()].into_iter().flatten().map(in_words),
        );
        if last.layout.options.file_bytes.is_some() {
            steps.push("cut anew any files that are far from the size".to_owned());
        }
        Ok(Explanation {
            kind: self.plan.kind(),
            plan: steps.join("; then "),
            inputs: inputs.collect(),
            keys: stage.keys.fields().take(shown).map(|(field, _)| info(field)).collect(),
            schema: result.declared().fields().iter().map(|field| info(field)).collect(),
            partitions: last
                .layout
                .folders
                .as_ref()
                .map_or(last.partitions, |folders| folders.buckets.unwrap_or(1)),
            skew: self.skew(&workspace::unlimited())?,
        })
    }

    /// Takes the start of pieces that are evenly spaced by rows, so that each side has its share.
    #[doc(hidden)]
    pub fn skew(&self, workspace: &Arc<dyn Workspace>) -> Result<Skew> {
        let plan = &self.plan;
        if plan.stage.users_keys() < plan.stage.keys.fields().count().max(1) {
            return Ok(Skew::default());
        }
        let all = self.rows[0].saturating_add(self.rows[1]) as f64;
        // By the keys' digests, since keys may be long.
        let mut counts = HashMap::<u64, f64>::new();
        let (mut top_key, mut top_count) = (Vec::new(), 0.0);
        let mut sizes = vec![0.0; plan.partitions() as usize];
        let mut sampled_rows = 0;
        // The rows of the pieces so far, and those that the samples so far stand for.
        let mut passed = 0.0;
        let mut taken = 0.0;
        for (number, piece) in (0..).zip(&self.pieces) {
            passed += piece.rows() as f64;
            let is_due = self.pieces.len() <= EXPLAINED_PIECES
                || (passed - taken) * EXPLAINED_PIECES as f64 >= all;
            if !is_due {
                continue;
            }
            let side = plan.stage.side(plan.side_of(number))?;
            let Some(batch) =
                side.read_keys(piece, MIN_BATCH_BYTES, workspace.clone())?.next_batch()?
            else {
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
            let keys = plan.stage.keys.extract_all(&batch)?;
            let weight = (passed - std::mem::replace(&mut taken, passed)) / rows.len() as f64;
            let mut partitions = hash::hash_rows(&keys, rows.len())?;
            hash::bucket(&mut partitions, plan.partitions());
            for partition in partitions {
                sizes[partition as usize] += weight;
            }
            let mut top_row = None;
            for (row, key) in plan.stage.keys.encode(&keys)?.iter().enumerate() {
                let count = counts.entry(hash::digest(key.as_ref())).or_default();
                *count += weight;
                if *count > top_count {
                    (top_row, top_count) = (Some(row), *count);
                }
            }
            if let Some(row) = top_row {
                top_key = preview::key_text(&keys, row)?;
            }
            sampled_rows += rows.len() as u64;
        }
        let largest = sizes.iter().copied().fold(0.0, f64::max) * sizes.len() as f64 / taken;
        Ok(Skew {
            sampled_rows,
            largest_over_mean: (plan.is_hashed() && taken > 0.0).then_some(largest),
            top_key,
            top_key_share: top_count / taken.max(1.0),
        })
    }
}
