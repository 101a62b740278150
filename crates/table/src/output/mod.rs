//! A job's output: a folder of parts that appears whole or not at all.

mod arrow;
mod parquet;
mod part;
mod staging;

use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::part::{PartReceipt, PartWriter};
pub use self::staging::Staging;
use crate::{Error, ErrorKind, Result, TableSchema};

/// The version of the JSON in each part's metadata.
const FORMAT_VERSION: u32 = 1;
const METADATA_KEY: &str = "overhand";

/// The file format of the parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Format {
    /// Apache Parquet.
    #[default]
    Parquet,
    /// Arrow IPC files.
    Arrow,
}

/// The codec of the parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Compression {
    /// Parquet's default. Arrow files cannot have it.
    Snappy,
    /// Smaller and slower.
    Zstd,
    /// Quick to read.
    Lz4,
    /// Arrow's default.
    None,
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Arrow => "arrow",
        }
    }

    /// The codec to use, given the user's choice.
    pub fn compression(self, chosen: Option<Compression>) -> Result<Compression> {
        match (self, chosen) {
            (Self::Arrow, Some(Compression::Snappy)) => Err(ErrorKind::Unsupported
                .says("Arrow files cannot hold snappy; choose zstd, lz4 or none")),
            (_, Some(chosen)) => Ok(chosen),
            (Self::Parquet, None) => Ok(Compression::Snappy),
            (Self::Arrow, None) => Ok(Compression::None),
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known =
            [Self::Parquet, Self::Arrow].into_iter().find(|format| format.extension() == name);
        known.ok_or(ErrorKind::Unsupported.says("the formats are parquet and arrow"))
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "snappy" => Ok(Self::Snappy),
            "zstd" => Ok(Self::Zstd),
            "lz4" => Ok(Self::Lz4),
            "none" => Ok(Self::None),
            _ => Err(ErrorKind::Unsupported.says("the codecs are snappy, zstd, lz4 and none")),
        }
    }
}

/// What a worker needs to write any part.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutputPlan {
    /// The hidden folder that the parts are written in.
    staging: PathBuf,
    format: Format,
    compression: Compression,
    partitions: u32,
    schema: TableSchema,
    /// What every part's metadata says, as JSON.
    description: String,
    /// The order of the rows in every part. It is empty if they have none.
    sorted_by: Vec<SortedBy>,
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
        partitions: u32,
        schema: TableSchema,
        description: &Description,
        sorted_by: Vec<SortedBy>,
    ) -> Result<Self> {
        let description =
            serde_json::to_string(description).map_err(|error| ErrorKind::Internal.says(error))?;
        let (format, compression) = (staging.format, staging.compression);
        Ok(Self {
            staging: staging.folder().to_owned(),
            format,
            compression,
            partitions,
            schema,
            description,
            sorted_by,
        })
    }

    /// Proves that this machine sees the output's folder, and can write there.
    pub fn check(&self) -> Result<()> {
        let attempts = staging::attempts_in(&self.staging);
        let access = rustix::fs::access(&attempts, rustix::fs::Access::WRITE_OK);
        access.map_err(|error| {
            let what = format!("cannot be written ({error}); the output must be on a file system that all workers share");
            ErrorKind::Output.at(self.staging.parent().unwrap_or(&self.staging), what)
        })
    }

    /// Removes the parts of a job whose client has gone.
    pub fn discard(&self) {
        staging::discard(&self.staging);
    }

    fn metadata(&self, partition: u32) -> String {
        let mut fields: serde_json::Map<_, _> =
            serde_json::from_str(&self.description).unwrap_or_default();
        for (name, value) in
            [("version", FORMAT_VERSION), ("partition", partition), ("partitions", self.partitions)]
        {
            fields.insert(name.to_owned(), value.into());
        }
        serde_json::Value::Object(fields).to_string()
    }
}
