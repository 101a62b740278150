//! Tells a file's format from its first bytes and its name.

use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::InputFormat;
use crate::error::unreadable;
use crate::storage::StoredFile;
use crate::{ErrorKind, Result};

/// What a text file is compressed with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    /// An archive of one file.
    Zip,
}

/// What a file's first bytes say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Table(InputFormat),
    Compressed(Codec),
    /// What it is, and what to do.
    Refused(&'static str),
    Unknown,
}

pub fn content_of(start: &[u8]) -> Content {
    match start {
        [b'P', b'A', b'R', b'1', 0x15, ..] => Content::Table(InputFormat::Parquet),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            Content::Table(InputFormat::Arrow)
        }
        [0x1f, 0x8b, ..] => Content::Compressed(Codec::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Content::Compressed(Codec::Zstd)
        }
        [b'P', b'K', 3, 4, ..] => Content::Compressed(Codec::Zip),
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, 0x26, ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => Content::Compressed(Codec::Bzip2),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Content::Compressed(Codec::Xz),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            Content::Refused("is in UTF-32; save it as UTF-8")
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Content::Refused("is a workbook; save it as CSV"),
        [4, 0x22, 0x4d, 0x18, ..] | [b'7', b'z', 0xbc, 0xaf, ..] => {
            Content::Refused("is compressed with lz4 or 7-Zip; unpack it, or use gzip or zstd")
        }
        [b'O', b'b', b'j', 1, ..]
        | [b'O', b'R', b'C', ..=8 | 0x11.., ..=8, ..]
        | [b'F', b'E', b'A', b'1', 0, ..] => {
            Content::Refused("is Avro, ORC or Feather 1; convert it to Parquet")
        }
        _ => Content::Unknown,
    }
}

pub fn content(file: &StoredFile) -> Result<Content> {
    let mut start = Vec::new();
    let read = file.open()?.take(8).read_to_end(&mut start);
    read.map(|_| content_of(&start)).map_err(|error| unreadable(&file.path, &error))
}

/// The extension in lower case, behind that of any compression.
pub fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let packed = [".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4", ".zip"];
    let name = packed.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name);
    name.rsplit_once('.').map(|(_, extension)| extension.to_owned()).unwrap_or_default()
}

/// The format, unless only the text can tell, and the compression.
pub fn detect(
    file: &StoredFile,
    chosen: Option<InputFormat>,
) -> Result<(Option<InputFormat>, Option<Codec>)> {
    let path = &file.path;
    let named = extension(path).parse().ok();
    match (content(file)?, chosen.or(named)) {
        (Content::Refused(what), _) => Err(ErrorKind::Unsupported.at(path, what)),
        (Content::Table(format), _) => Ok((chosen.or(Some(format)), None)),
        (Content::Compressed(_), Some(InputFormat::Parquet | InputFormat::Arrow)) => {
            Err(ErrorKind::Unsupported.at(path, "is compressed as a whole; unpack it first"))
        }
        (Content::Compressed(codec), format) => Ok((format, Some(codec))),
        (Content::Unknown, format) => Ok((format, None)),
    }
}
