//! A table as a user names it, with what they say about reading it.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

/// The format of an input file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum InputFormat {
    /// Apache Parquet.
    Parquet,
    /// Arrow IPC files and streams.
    Arrow,
    /// Delimited text.
    Csv,
    /// Text that tabs delimit.
    Tsv,
    /// One JSON object on each line.
    JsonLines,
}

/// How a quote inside a quoted value is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Quotes {
    /// Twice, as spreadsheets do.
    Double,
    /// After a backslash, as Spark does.
    Backslash,
    /// No value is quoted, and a quote is a character like any other.
    None,
}

/// Files, folders and globs that hold one table. What is `None` is detected.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Table {
    /// In the order of their rows.
    pub paths: Vec<PathBuf>,
    /// The columns to read, in this order. Keys that are not listed follow them.
    pub columns: Option<Vec<String>>,
    /// Columns and their types, such as `string`, `int32` or `decimal(12,2)`.
    pub types: Vec<(String, String)>,
    /// The format of every file.
    pub format: Option<InputFormat>,
    /// The encoding of text, such as `windows-1252`.
    pub encoding: Option<String>,
    /// An ASCII character.
    pub delimiter: Option<u8>,
    /// How values are quoted.
    pub quotes: Option<Quotes>,
    /// The lines above the header.
    pub skip_rows: Option<u64>,
    /// There is no header, and the columns are `column1`, `column2` and so on.
    pub no_header: bool,
    /// A row with too few values ends with nulls, and is no error.
    pub pad_rows: bool,
    /// The values that mean null. If there are none, an empty value does.
    pub nulls: Vec<String>,
    /// Whether numbers have a decimal comma, or a point.
    pub decimal_comma: Option<bool>,
    /// Whether the day of `01/02/2024` comes first, or the month.
    pub day_first: Option<bool>,
    /// The lines to leave out at the end of each text file. Empty ones at the very end do not count.
    pub skip_footer: u64,
    /// An ASCII character that starts the lines to leave out.
    pub comment: Option<u8>,
    /// Only the first file has a header.
    pub header_in_first_file: bool,
    /// Each row starts with a value that the header has no name for, as R writes them.
    pub row_names: bool,
    /// A row of delimited text that has no values is a row of nulls, and is not skipped.
    pub keep_empty_rows: bool,
    /// Rows of text that cannot be read are left out, counted, and saved beside the output.
    pub skip_bad_rows: bool,
    /// A skipped file or a doubtful guess is an error, and no warning.
    pub strict: bool,
    /// Reads the files of a Delta, Iceberg or similar table as they lie, deleted rows included.
    pub raw_files: bool,
    /// The zone of the Spark session that wrote times before 1900, for files that do not state it.
    pub spark_zone: Option<String>,
    /// Those of `types` that the other side of a merge has too, and may be meant for it alone.
    pub(crate) shared_types: Vec<(String, String)>,
}

impl Table {
    /// A table whose form is all detected.
    pub fn new(paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        Self {
            paths: paths.into_iter().map(|path| path.as_ref().to_owned()).collect(),
            ..Self::default()
        }
    }

    pub(super) fn doubts(&self) -> super::doubts::Doubts {
        super::doubts::Doubts { strict: self.strict }
    }

    /// Whether a column may be among those to read. Which it is, only all the files can tell.
    pub(super) fn wanted(&self, keys: &[String]) -> impl Fn(&str) -> bool + Sync + use<> {
        let names: Option<std::collections::HashSet<_>> = self.columns.as_ref().map(|columns| {
            let structs = keys.iter().flat_map(|key| readings(key)).map(|(outer, _)| outer);
            let names = columns.iter().chain(keys).map(String::as_str).chain(structs);
            names.map(crate::schema::folded).collect()
        });
        move |name| names.as_ref().is_none_or(|names| names.contains(&crate::schema::folded(name)))
    }
}

/// Each way to read a key as a column and a member of it.
pub fn readings(key: &str) -> impl Iterator<Item = (&str, &str)> {
    key.match_indices('.').map(|(dot, _)| (&key[..dot], &key[dot + 1..]))
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Table {
    fn from(path: &P) -> Self {
        Self::new([path])
    }
}

impl From<PathBuf> for Table {
    fn from(path: PathBuf) -> Self {
        Self::new([path])
    }
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "parquet" | "parq" | "pq" => Self::Parquet,
            "arrow" | "arrows" | "feather" | "ipc" => Self::Arrow,
            "csv" | "psv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            _ => {
                return Err(ErrorKind::Unsupported
                    .says("the formats are parquet, arrow, csv, tsv and jsonl"));
            }
        })
    }
}

impl FromStr for Quotes {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "double" => Ok(Self::Double),
            "backslash" => Ok(Self::Backslash),
            "none" => Ok(Self::None),
            _ => Err(ErrorKind::Unsupported.says("expected double, backslash or none")),
        }
    }
}

/// Reads a type's name.
pub fn parse_type(name: &str) -> Result<DataType> {
    use DataType::*;
    let lower = name.to_ascii_lowercase().replace(' ', "");
    let decimal = || {
        let (precision, scale) =
            lower.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.parse::<u8>().ok()?, scale.parse::<u8>().ok()?);
        ((1..=38).contains(&precision) && scale <= precision)
            .then_some(Decimal128(precision, scale as i8))
    };
    Ok(match lower.as_str() {
        "string" | "str" | "text" | "utf8" | "varchar" => Utf8,
        "bool" | "boolean" => Boolean,
        "int8" => Int8,
        "int16" => Int16,
        "int32" => Int32,
        "int64" | "int" | "integer" | "bigint" => Int64,
        "uint8" => UInt8,
        "uint16" => UInt16,
        "uint32" => UInt32,
        "uint64" => UInt64,
        "float32" => Float32,
        "float64" | "float" | "double" => Float64,
        "date" | "date32" => Date32,
        "time" => Time64(TimeUnit::Microsecond),
        "timestamp" | "datetime" => Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => decimal().ok_or_else(|| {
            ErrorKind::Unsupported.says(format!(
                "{name:?} is not a type; there are string, bool, int8 to int64, uint8 to uint64, float32, float64, decimal(P,S), date, time, timestamp and timestamptz"
            ))
        })?,
    })
}
