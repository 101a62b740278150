//! Gives the bytes of a file that may be compressed.

use std::io::{self, BufReader, Read};

use flate2::CrcReader;
use zip::{CompressionMethod, ZipArchive};

use crate::input::format::Codec;
use crate::limits::MAX_XZ_KIB;
use crate::storage::{FileReader, StoredFile};

pub type Stream = Box<dyn Read + Send>;

pub fn unpacked(file: &StoredFile, codec: Option<Codec>) -> io::Result<Stream> {
    let file = file.try_open()?;
    Ok(match codec {
        None => Box::new(file),
        Some(Codec::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Some(Codec::Zstd) => Box::new(zstd::Decoder::new(file)?),
        Some(Codec::Bzip2) => Box::new(bzip2::read::MultiBzDecoder::new(file)),
        Some(Codec::Xz) => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(BufReader::new(file), true, MAX_XZ_KIB))
        }
        Some(Codec::Zip) => Box::new(ZipMember::open(file)?),
    })
}

fn unsupported(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, what)
}

/// The one file in a zip archive. The zip crate's own reader borrows its archive, and so cannot be
/// kept from one batch to the next.
struct ZipMember {
    bytes: CrcReader<Stream>,
    checksum: u32,
}

impl ZipMember {
    fn open(file: FileReader) -> io::Result<Self> {
        let mut archive = ZipArchive::new(file.clone()).map_err(|error| {
            io::Error::other(format!("it starts as a zip archive or a workbook does, but: {error}"))
        })?;
        let mut members = Vec::new();
        for (index, name) in archive.file_names().enumerate() {
            if name == "[Content_Types].xml" || name == "mimetype" {
                return Err(unsupported("it is a workbook; save it as CSV"));
            }
            // macOS adds a hidden twin of each file.
            let last = name.rsplit('/').next().unwrap_or_default();
            if !last.is_empty() && !last.starts_with('.') {
                members.push(index);
            }
        }
        let [index] = members[..] else {
            let what = format!("it is a zip archive of {} files; unpack it", members.len());
            return Err(unsupported(&what));
        };
        let member = archive.by_index_raw(index)?;
        let (method, len, checksum) =
            (member.compression(), member.compressed_size(), member.crc32());
        let start = member.data_start().filter(|_| !member.encrypted());
        let start = start.ok_or(unsupported("it is an encrypted zip archive; unpack it"))?;
        drop(member);
        let file = file.at(start);
        let bytes: Stream = if method == CompressionMethod::STORE {
            Box::new(file.take(len))
        } else if method == CompressionMethod::DEFLATE {
            Box::new(flate2::read::DeflateDecoder::new(file.take(len)))
        } else {
            return Err(unsupported("it is a zip archive that does not use deflate; unpack it"));
        };
        Ok(Self { bytes: CrcReader::new(bytes), checksum })
    }
}

impl Read for ZipMember {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(into)?;
        if len == 0 && !into.is_empty() && self.bytes.crc().sum() != self.checksum {
            return Err(io::Error::other("the checksum in its zip archive does not match"));
        }
        Ok(len)
    }
}

/// Why a file cannot be read on. Some decoders say only that a buffer was not filled.
pub fn cause(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "it ends too soon".to_owned(),
        _ => error.to_string(),
    }
}
