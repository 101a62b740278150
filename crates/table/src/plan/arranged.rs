//! Chooses the stages of a shuffle that does more than bring equal keys together.
//!
//! | The result is by | Partitioner | Each partition is ordered by |
//! | --- | --- | --- |
//! | Folders | Folders | Folder and bucket, then as below |
//! | A random order | Random | Rank |
//! | Keys | Hash | `--sort-by`, or the keys if files must end between them |
//! | Whole rows, for `--distinct` | WholeRow | `--sort-by` |
//! | `--sort-by` alone | Range | That |
//! | Nothing | InOrder | |
//!
//! Duplicates can be dropped only where they meet. If the result's partitioner would part them, a first
//! stage drops them, and leaves its rows in files for the second.

use std::collections::HashSet;

use super::added::Added;
use super::folders::folder_columns;
use super::planner::{Planned, StageInput, choose_partitions, partitions_for_files};
use super::stage::{StageSource, with_added};
use super::work::Work;
use crate::keys::KeyColumns;
use crate::limits::MIN_LAKE_PARTITIONS;
use crate::operator::{Arrange, Distinct, Operator};
use crate::output::Folders;
use crate::partitioner::{Partitioner, RandomPartitioner};
use crate::{ErrorKind, Input, Result, TableSchema};

/// The columns that a shuffle goes by, as places in its input.
struct Chosen {
    /// How many of the input's columns are no members of structs.
    real: usize,
    on: Vec<usize>,
    folders: Vec<usize>,
    /// Each with whether it is descending.
    sort_by: Vec<(usize, bool)>,
    rows: u64,
    bytes: u64,
    /// An estimate.
    folder_count: u64,
}

/// A stage's columns, while it is being planned.
struct Columns {
    schema: TableSchema,
    added: Vec<Added>,
}

impl Columns {
    fn of(input: &StageInput) -> Self {
        Self { schema: input.source.schema().clone(), added: Vec::new() }
    }

    /// Gives the new column's place.
    fn add(&mut self, added: Added) -> usize {
        self.schema = with_added(&self.schema, &added);
        self.added.push(added);
        self.schema.plain().fields().len() - 1
    }

    fn keys(&self, columns: &[usize]) -> KeyColumns {
        KeyColumns::of(&self.schema, columns)
    }

    fn distinct(&mut self, chosen: &Chosen) -> Distinct {
        let all = Vec::from_iter(0..chosen.real);
        let keys = self.keys(if chosen.on.is_empty() { &all } else { &chosen.on });
        Distinct { keys, weights: self.add(Added::Weight) }
    }

    fn plan(
        self,
        input: StageInput,
        (partitioner, KeyColumns { keys, columns }): (Partitioner, KeyColumns),
        partitions: u32,
        operator: Arrange,
    ) -> Planned {
        let operator = match operator {
            Arrange { distinct: None, order: None } => Operator::Concatenate,
            arrange => Operator::Arrange(arrange),
        };
        let mut planned =
            Planned::new(vec![(input, columns)], keys, partitioner, partitions, operator);
        let side = &mut planned.plan.stage.sides[0];
        side.widened = (!self.added.is_empty()).then_some(self.schema);
        side.added = self.added;
        planned
    }
}

/// The partitioner that brings duplicates together.
fn by_keys_of(distinct: &Distinct, chosen: &Chosen) -> (Partitioner, KeyColumns) {
    let partitioner = if chosen.on.is_empty() { Partitioner::WholeRow } else { Partitioner::Hash };
    (partitioner, distinct.keys.clone())
}

impl Work {
    pub(super) fn plan_arranged(&self, input: Input, on: &[String]) -> Result<Planned> {
        let asked = &self.arrangement;
        let is_lake = !asked.partition_by.is_empty();
        if on.is_empty() && !is_lake && !asked.distinct && !asked.random {
            let mut planned = match self.files.file_bytes {
                Some(file_bytes) if asked.sort_by.is_empty() => Planned::compact(input, file_bytes),
                _ => Planned::sort(input, &asked.sort_by, self.partitions)?,
            };
            planned.set_files(self.files, true);
            return Ok(planned);
        }
        let chosen = self.choose(&input, on)?;
        let parts_duplicates = if is_lake { !on.is_empty() } else { asked.random };
        let mut planned = if asked.distinct && parts_duplicates {
            self.in_two_stages(input.into(), &chosen)?
        } else {
            self.last_stage(input.into(), &chosen, None)?
        };
        planned.plan.stage.seed = asked.seed;
        Ok(planned)
    }

    fn choose(&self, input: &Input, on: &[String]) -> Result<Chosen> {
        let Input { source, pieces } = input;
        let find = |name| source.schema.key(name);
        let on = on.iter().map(|name| find(name)).collect::<Result<_>>()?;
        let mut sort_by = Vec::new();
        for (name, descending) in &self.arrangement.sort_by {
            sort_by.push((find(name)?, *descending));
            source.doubt_order(pieces, find(name)?)?;
        }
        let folders = self.arrangement.partition_by.iter().map(|name| find(name));
        let folders = folders.collect::<Result<Vec<_>>>()?;
        if HashSet::<&usize>::from_iter(&folders).len() < folders.len() {
            return Err(ErrorKind::Key.says("--partition-by names a column twice"));
        }
        if (0..source.real_columns()).all(|column| folders.contains(&column)) {
            return Err(ErrorKind::Key.says("--partition-by leaves no column for the files"));
        }
        folder_columns(&source.schema, &folders)?;
        Ok(Chosen {
            real: source.real_columns(),
            on,
            sort_by,
            rows: input.rows(),
            bytes: input.bytes(),
            folder_count: input.sample_folders(&folders)?,
            folders,
        })
    }

    /// The first stage's rows take along their place in the result's order.
    fn in_two_stages(&self, input: StageInput, chosen: &Chosen) -> Result<Planned> {
        let mut columns = Columns::of(&input);
        let place =
            columns.add(if self.arrangement.random { Added::Rank } else { Added::Position });
        let between =
            StageInput { source: StageSource::Held(columns.schema.clone()), pieces: Vec::new() };
        let second = self.last_stage(between, chosen, Some(place))?;

        let distinct = columns.distinct(chosen);
        let partitioner = by_keys_of(&distinct, chosen);
        let operator = Arrange { distinct: Some(distinct), order: None };
        let mut first =
            columns.plan(input, partitioner, choose_partitions(None, chosen.bytes)?, operator);
        first.plan.stage.layout.kept = Some((0..=place).collect());
        first.plan.stage.layout.is_intermediate = true;
        first.plan.second = Some(Box::new(second.plan.stage));
        Ok(first)
    }

    /// After a first stage, the input has a column with each row's `place` in the result's order.
    fn last_stage(
        &self,
        input: StageInput,
        chosen: &Chosen,
        place: Option<usize>,
    ) -> Result<Planned> {
        let asked = &self.arrangement;
        let is_lake = !chosen.folders.is_empty();
        let mut columns = Columns::of(&input);
        let drops_duplicates = asked.distinct && place.is_none();
        let all_rows = place.is_none().then_some(chosen.rows);
        let place = place.or_else(|| asked.random.then(|| columns.add(Added::Rank)));
        let distinct = drops_duplicates.then(|| columns.distinct(chosen));

        // Files of a given size keep keys together by ending between them, unless the user wants
        // buckets or another order.
        let on = if asked.random { &[][..] } else { &chosen.on };
        let may_join_files = self.partitions.is_none() && chosen.sort_by.is_empty();
        let ends_between_keys = self.files.file_bytes.is_some() && may_join_files && !on.is_empty();
        let bytes = chosen.bytes / chosen.folder_count.max(1);
        let mut partitions = match self.files.file_bytes.filter(|_| !may_join_files) {
            Some(size) => {
                choose_partitions(self.partitions.or(Some(partitions_for_files(bytes, size))), 0)?
            }
            None => choose_partitions(self.partitions, bytes)?,
        };

        let mut order = Vec::new();
        let mut folders = None;
        let partitioner = if is_lake {
            let buckets = (!on.is_empty() && !ends_between_keys).then_some(partitions);
            let mut by = chosen.folders.clone();
            by.extend(buckets.map(|count| columns.add(Added::Bucket(columns.keys(on), count))));
            order.extend(by.iter().map(|column| (*column, false)));
            let keys = columns.keys(&by);
            let named = folder_columns(&columns.schema, &chosen.folders)?;
            folders = Some(Folders { columns: named, keys: keys.clone(), buckets });
            partitions = choose_partitions(None, chosen.bytes)?.max(MIN_LAKE_PARTITIONS);
            (Partitioner::Folders, keys)
        } else if let Some(rank) = place {
            (Partitioner::Random(RandomPartitioner::new(all_rows)), columns.keys(&[rank]))
        } else if let Some(distinct) = &distinct {
            by_keys_of(distinct, chosen)
        } else {
            (Partitioner::Hash, columns.keys(on))
        };
        let is_in_files = |column: &usize| !chosen.folders.contains(column);
        let unbroken =
            Vec::from_iter(on.iter().copied().filter(is_in_files).filter(|_| ends_between_keys));
        // Distinct keys have one row each, so a file may end anywhere.
        let unbroken = (!unbroken.is_empty() && !asked.distinct).then(|| columns.keys(&unbroken));
        order.extend(unbroken.iter().flat_map(|keys| &keys.columns).map(|column| (*column, false)));
        order.extend(chosen.sort_by.iter().copied().chain(place.map(|column| (column, false))));
        let order = (!order.is_empty()).then(|| KeyColumns::ordered(&columns.schema, &order));

        let mut planned = columns.plan(input, partitioner, partitions, Arrange { distinct, order });
        planned.set_files(self.files, may_join_files);
        let stage = &mut planned.plan.stage;
        stage.sort_by = Vec::from_iter(
            chosen.sort_by.iter().copied().filter(|(column, _)| is_in_files(column)),
        );
        stage.layout.kept = Some((0..chosen.real).filter(is_in_files).collect());
        stage.layout.folders = folders;
        stage.layout.unbroken = unbroken;
        Ok(planned)
    }
}
