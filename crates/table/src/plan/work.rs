//! All that a user asks of a job, which of that goes together, and the plan for it.

use serde::{Deserialize, Serialize};

use super::planner::{Planned, partitions_for_files};
use super::query::Query;
use crate::error::malformed;
use crate::format::FileOptions;
use crate::limits::MIN_FILE_BYTES;
use crate::{Compression, ErrorKind, Format, Input, Result, RowGroupSize, Table};

/// What a shuffle does besides bringing equal keys together.
#[doc(hidden)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Arrangement {
    pub distinct: bool,
    pub random: bool,
    pub seed: Option<u64>,
    pub partition_by: Vec<String>,
    /// Each column, with whether it is descending.
    pub sort_by: Vec<(String, bool)>,
}

/// All that decides a job's files, but for the content of its inputs. A scheduler's state directory holds
/// it as JSON, so a field is never renamed, and a new one has a default.
#[doc(hidden)]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Work {
    pub query: Query,
    pub partitions: Option<u32>,
    pub format: Format,
    pub compression: Option<Compression>,
    #[serde(default)]
    pub arrangement: Arrangement,
    #[serde(default)]
    pub files: FileOptions,
}

impl Work {
    /// A query with no other wishes.
    pub fn new(query: Query, partitions: Option<u32>, format: Format) -> Self {
        let (arrangement, files) = Default::default();
        Self { query, partitions, format, compression: None, arrangement, files }
    }

    /// Fails if it asks for things that have no meaning together. It reads no file.
    pub fn check(&self) -> Result<()> {
        let compression = self.format.compression(self.compression)?;
        let Arrangement { distinct, random, seed, partition_by, sort_by } = &self.arrangement;
        let FileOptions { file_bytes, row_group, compression_level, append } = self.files;
        let has_keys = match &self.query {
            Query::Shuffle(_, on) => !on.is_empty(),
            Query::Merge(..) => true,
            Query::Sort(..) => false,
        };
        let counts_no_buckets = self.partitions.is_some() && (!has_keys || *random);
        let chooses_unused_columns = matches!(&self.query, Query::Merge(tables, options)
            if options.how.only_filters() && tables[1].columns.is_some());
        let faults = [
            (
                *random && has_keys && !distinct,
                "--random spreads rows over all parts, so --on cannot keep keys together; with --distinct, --on says which rows are duplicates",
            ),
            (
                *random && !sort_by.is_empty(),
                "--random and --sort-by each decide the order of rows; give one of them",
            ),
            (seed.is_some() && !random, "--seed chooses the order of --random, which is not given"),
            (
                append && partition_by.is_empty(),
                "--append adds folders to a lake, so it needs shuffle's --partition-by",
            ),
            (
                counts_no_buckets && !partition_by.is_empty(),
                "with --partition-by, --partitions counts the buckets of --on in each folder, and there are none; for more files, give --file-size",
            ),
            (
                counts_no_buckets && file_bytes.is_some(),
                "--partitions and --file-size each decide how many files there are; give one of them",
            ),
            (
                file_bytes.is_some_and(|bytes| bytes < MIN_FILE_BYTES),
                "--file-size must be at least 4KiB; give a unit, as in 128MiB",
            ),
            (
                row_group.is_some() && self.format != Format::Parquet,
                "only Parquet has row groups, so --row-group-size needs that format",
            ),
            (
                matches!(row_group, Some(RowGroupSize::Rows(0) | RowGroupSize::Bytes(0))),
                "--row-group-size must be above 0",
            ),
            (
                compression_level.is_some() && compression != Compression::Zstd,
                "only zstd has levels, so --compression-level needs --compression zstd",
            ),
            (
                compression_level.is_some_and(|level| !(1..=22).contains(&level)),
                "zstd's levels are 1 to 22",
            ),
            (
                chooses_unused_columns,
                "a semi or anti merge reads only the keys of its right side, so --right-columns has no meaning",
            ),
        ];
        let fault = faults.into_iter().find(|(is_so, _)| *is_so);
        fault.map_or(Ok(()), |(_, why)| Err(ErrorKind::Unsupported.says(why)))
    }

    /// Whether it asks for no more than its query does, and for one file for each partition.
    pub(super) fn is_plain(&self) -> bool {
        self.arrangement == Arrangement::default() && self.files.file_bytes.is_none()
    }

    /// Reads the inputs' footers, and all of their text.
    pub fn plan(&self) -> Result<Planned> {
        let tables = self.tables();
        let inputs = tables.iter().map(|(table, keys)| Input::plan(table, keys, self.format));
        self.plan_inputs(inputs.collect::<Result<_>>()?)
    }

    /// Each side's table, with the columns that the job goes by.
    pub(super) fn tables(&self) -> Vec<(Table, Vec<String>)> {
        let Arrangement { partition_by, sort_by, .. } = &self.arrangement;
        let mut tables = self.query.tables();
        tables[0]
            .1
            .extend(partition_by.iter().chain(sort_by.iter().map(|(name, _)| name)).cloned());
        tables
    }

    /// Takes an input for each of its [tables](Self::tables).
    pub(super) fn plan_inputs(&self, inputs: Vec<Input>) -> Result<Planned> {
        let bytes = inputs.iter().map(Input::bytes).fold(0, u64::saturating_add);
        let mut inputs = inputs.into_iter();
        let mut next = || inputs.next().ok_or_else(malformed);
        let mut planned = match &self.query {
            Query::Shuffle(_, on) if self.is_plain() => {
                Planned::shuffle(next()?, on, self.partitions)?
            }
            Query::Shuffle(_, on) => return self.plan_arranged(next()?, on),
            Query::Sort(_, by) => Planned::sort(next()?, by, self.partitions)?,
            Query::Merge(tables, options) => {
                let sides = [next()?, next()?];
                let is_known =
                    |name: &str| sides.iter().any(|side| side.source.schema.find(name).is_ok());
                if let Some((name, _)) = tables[0].types.iter().find(|(name, _)| !is_known(name)) {
                    sides[0].source.schema.find(name)?;
                }
                let [left, right] = sides;
                let for_files = self.files.file_bytes.map(|size| partitions_for_files(bytes, size));
                Planned::merge(left, right, options, self.partitions.or(for_files))?
            }
        };
        let may_join_files = !planned.plan.is_hashed() && self.partitions.is_none();
        planned.set_files(self.files, may_join_files);
        Ok(planned)
    }
}

impl Query {
    /// Reads the inputs' footers, and all of their text.
    pub fn plan(self, partitions: Option<u32>, output: Format) -> Result<Planned> {
        Work::new(self, partitions, output).plan()
    }
}
