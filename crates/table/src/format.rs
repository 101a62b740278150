//! The formats and codecs that parts can have.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

/// The key under which each part's metadata describes its job.
pub const METADATA_KEY: &str = "overhand";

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

/// How large the row groups of Parquet parts are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RowGroupSize {
    /// Exactly so many rows, but at the end of a file.
    Rows(u64),
    /// About so many bytes of the file.
    Bytes(u64),
}

/// What a user may choose of the files, besides their format and codec.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileOptions {
    pub file_bytes: Option<u64>,
    pub row_group: Option<RowGroupSize>,
    /// Of zstd.
    pub compression_level: Option<i32>,
    /// The files are added to a lake.
    pub append: bool,
}

impl Format {
    pub(crate) fn extension(self) -> &'static str {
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
