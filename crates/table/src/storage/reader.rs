//! Gives an open file the forms that decoders want: a stream, and ranges.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use overhand_buffer::BufferMut;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::interface::OpenFile;

const BUFFER_BYTES: u64 = 32 << 10;

/// A file with a position. Clones share the file, and each has its own position.
#[derive(Clone)]
pub struct FileReader {
    file: Arc<dyn OpenFile>,
    len: u64,
    position: u64,
}

impl FileReader {
    pub fn new(file: Arc<dyn OpenFile>, len: u64) -> Self {
        Self { file, len, position: 0 }
    }

    pub fn in_memory(bytes: Bytes) -> Self {
        let len = bytes.len() as u64;
        Self::new(Arc::new(bytes), len)
    }

    /// So many bytes from `start` on, as a file of their own.
    pub fn part(&self, start: u64, len: u64) -> io::Result<Self> {
        if start.saturating_add(len) > self.len {
            return Err(io::Error::other("it ends too soon"));
        }
        Ok(Self::new(Arc::new(Part { whole: self.file.clone(), start, len }), len))
    }

    /// All from `start` on, as a file of its own.
    pub fn rest(&self, start: u64) -> io::Result<Self> {
        self.part(start, self.len.saturating_sub(start))
    }

    pub fn read_exact_at(&self, mut into: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !into.is_empty() {
            let len = self.file.read_at(into, offset)?;
            if len == 0 {
                return Err(io::Error::other("it ends too soon"));
            }
            into = &mut into[len..];
            offset += len as u64;
        }
        Ok(())
    }

    pub fn u32_at(&self, offset: u64) -> io::Result<u32> {
        let mut bytes = [0; 4];
        self.read_exact_at(&mut bytes, offset)?;
        Ok(u32::from_le_bytes(bytes))
    }

    /// A stream from its start, for small reads.
    pub fn buffered(&self) -> BufReader<Self> {
        BufReader::with_capacity(self.len.min(BUFFER_BYTES) as usize, self.at(0))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_remote(&self) -> bool {
        self.file.is_remote()
    }

    /// See [`OpenFile::fetch`].
    pub fn fetch<'a>(
        &'a self,
        ranges: &'a [Range<u64>],
        window_bytes: u64,
    ) -> impl Iterator<Item = io::Result<Bytes>> + 'a {
        self.file.fetch(ranges, window_bytes)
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
        let mut bytes = BufferMut::new(len).map_err(io::Error::other)?;
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.freeze())
    }
}

/// A range of another file.
struct Part {
    whole: Arc<dyn OpenFile>,
    start: u64,
    len: u64,
}

impl OpenFile for Part {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.len.saturating_sub(offset).min(into.len() as u64) as usize;
        self.whole.read_at(&mut into[..len], self.start + offset.min(self.len))
    }
}

impl OpenFile for Bytes {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        self.get(offset as usize..).unwrap_or_default().read(into)
    }
}
