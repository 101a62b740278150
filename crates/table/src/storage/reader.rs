//! Gives an open file the forms that decoders want: a stream, and ranges.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::interface::OpenFile;

/// A file with a position. Clones share the file, and each has its own position.
#[derive(Clone)]
pub struct FileReader {
    file: Arc<dyn OpenFile>,
    len: u64,
    position: u64,
}

impl FileReader {
    pub(super) fn new(file: Arc<dyn OpenFile>, len: u64) -> Self {
        Self { file, len, position: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Another reader of the file, which starts at `position`.
    pub fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }
}

impl Read for FileReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(into, self.position)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for FileReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.len.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Length for FileReader {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for FileReader {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        // A damaged length must not be allocated.
        if start.saturating_add(len as u64) > self.len {
            return Err(ParquetError::EOF("it ends too soon".to_owned()));
        }
        let mut bytes = vec![0; len];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
