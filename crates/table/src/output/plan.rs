//! What the writers of a job's parts are told.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::files::WrittenFile;
use super::layout::{Layout, Series};
use super::names::{PART, padded};
use super::receipts::{self, Receipt, Receipts};
use super::staging::Staging;
use crate::input::FolderColumn;
use crate::storage::{AcceptedPart, OutputPlace};
use crate::{Compression, ErrorKind, Format, Result, TableSchema, storage};

/// The version of the JSON in each part's metadata.
const FORMAT_VERSION: u32 = 1;

/// What a worker needs to write any part.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutputPlan {
    place: OutputPlace,
    /// Its plan's id and level, which name the receipts.
    pub(super) id: (u64, u32),
    /// The folder that the attempts at parts are written in.
    pub(super) attempts: PathBuf,
    pub(crate) format: Format,
    pub(super) compression: Compression,
    /// How many partitions the files' names and metadata count.
    pub(super) partitions: u32,
    /// How many the work is shared out in, which differs in a lake.
    pub(super) stage_partitions: u32,
    pub(super) layout: Layout,
    pub(super) schema: TableSchema,
    /// What every part's metadata says, as JSON.
    description: String,
    /// The order of the rows in every part. It is empty if they have none.
    pub(super) sorted_by: Vec<SortedBy>,
}

/// A column that rows are sorted by, with nulls last.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SortedBy {
    pub column: usize,
    pub descending: bool,
}

/// What the parts say of the job that made them.
#[derive(Serialize)]
pub(crate) struct Description {
    pub kind: &'static str,
    pub keys: Vec<KeyDescription>,
    pub hash: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<FolderColumn>,
}

#[derive(Serialize)]
pub(crate) struct KeyDescription {
    name: String,
    r#type: String,
    /// A sort's.
    #[serde(skip_serializing_if = "Option::is_none")]
    descending: Option<bool>,
}

impl KeyDescription {
    pub fn new(field: &arrow_schema::Field, descending: Option<bool>) -> Self {
        Self { name: field.name().clone(), r#type: field.data_type().to_string(), descending }
    }
}

impl OutputPlan {
    pub(crate) fn new(
        staging: &Staging,
        id: (u64, u32),
        stage_partitions: u32,
        (mut schema, sorted_by): (TableSchema, Vec<SortedBy>),
        description: &Description,
        layout: &Layout,
    ) -> Result<Self> {
        let description =
            serde_json::to_string(description).map_err(|error| ErrorKind::Internal.says(error))?;
        let (mut format, mut compression) = (staging.format, staging.compression);
        if layout.is_intermediate {
            // Plain types come back from Arrow's files exactly as they were.
            (format, compression) = (Format::Arrow, Compression::Lz4);
            schema = TableSchema::new(arrow_schema::Schema::clone(schema.plain()));
        }
        let buckets = layout.folders.as_ref().and_then(|folders| folders.buckets);
        Ok(Self {
            place: staging.place().clone(),
            id,
            attempts: staging.attempts(),
            format,
            compression,
            partitions: buckets.unwrap_or(stage_partitions),
            stage_partitions,
            layout: layout.clone(),
            schema,
            description,
            sorted_by,
        })
    }

    /// The same files, for a later stage that writes some of them again.
    pub(crate) fn for_recut(&self, level: u32, layout: &Layout) -> Self {
        Self { id: (self.id.0, level), layout: layout.clone(), ..self.clone() }
    }

    pub(crate) fn schema(&self) -> &TableSchema {
        &self.schema
    }

    pub(crate) fn attempts(&self) -> &Path {
        &self.attempts
    }

    /// Proves that this machine sees the output's folder, and can write there.
    pub fn check(&self) -> Result<()> {
        storage::of(&self.attempts)?.check_attempts(&self.attempts)
    }

    /// Removes the parts of a job that nobody will commit.
    pub fn discard(&self) {
        self.place.discard();
    }

    #[doc(hidden)]
    pub fn place(&self) -> &OutputPlace {
        &self.place
    }

    /// Starts an attempt at a task that writes parts.
    #[doc(hidden)]
    pub fn new_attempt(&self) -> Receipts {
        Receipts::new(&self.attempts, self.id)
    }

    /// For each finished part of a broadcast merge, the rows of the small side that it has matched.
    #[doc(hidden)]
    pub fn matched_rows(&self) -> impl Iterator<Item = Result<Bytes>> {
        receipts::read(&self.attempts, self.id).filter_map(|receipt| match receipt {
            Ok(Receipt::Part { matched, .. }) => Some(Ok(matched)),
            Ok(Receipt::Tally(_)) => None,
            Err(error) => Some(Err(error)),
        })
    }

    /// Names the result's `files`, which are in the order of their series, and makes them appear if
    /// `may_publish` agrees. The `report` is kept for [`Staging::report`].
    #[doc(hidden)]
    pub fn publish(
        &self,
        staging: &Staging,
        files: &[WrittenFile],
        report: &str,
        may_publish: &dyn Fn() -> bool,
    ) -> Result<()> {
        let mut parts = Vec::new();
        for series in files.chunk_by(|a, b| a.series == b.series) {
            for (place, file) in series.iter().enumerate() {
                let name = self.file_name(&file.series, place, series.len());
                let (attempt, upload) = (file.attempt.clone(), file.upload.clone());
                parts.push((AcceptedPart { attempt, name, upload }, file.bytes));
            }
        }
        staging.publish(self.id.0, parts, report, may_publish)
    }

    /// The path within the output of the file at a `place` in a series of so many `files`.
    fn file_name(
        &self,
        Series { folder, partition }: &Series,
        place: usize,
        files: usize,
    ) -> String {
        let partition = partition.map(|number| padded(number as usize, self.partitions as usize));
        let is_counted = partition.is_none() || self.layout.options.file_bytes.is_some();
        let place = is_counted.then(|| padded(place, files));
        let numbers = Vec::from_iter(partition.into_iter().chain(place)).join("-");
        let slash = if folder.is_empty() { "" } else { "/" };
        format!("{folder}{slash}{PART}{numbers}.{}", self.format.extension())
    }

    /// Where the file of a series will appear, if that is certain and no later stage reads it. Files of a
    /// size may be cut anew, and are numbered only then.
    pub(super) fn destination(&self, series: &Series) -> Option<PathBuf> {
        let is_final = self.layout.options.file_bytes.is_none() && !self.layout.is_intermediate;
        is_final.then(|| self.place.target.join(self.file_name(series, 0, 1)))
    }

    /// The JSON for one part, which may be of one partition.
    pub(super) fn metadata(&self, partition: Option<u32>) -> String {
        let mut fields: serde_json::Map<_, _> =
            serde_json::from_str(&self.description).unwrap_or_default();
        fields.insert("version".to_owned(), FORMAT_VERSION.into());
        if let Some(partition) = partition {
            fields.insert("partition".to_owned(), partition.into());
            fields.insert("partitions".to_owned(), self.partitions.into());
        }
        serde_json::Value::Object(fields).to_string()
    }
}
