//! A part's file, whose footer is changed before it is written.

use std::io::{self, BufWriter, Write};

use parquet::errors::Result;

use crate::storage::NewFile;

const WRITE_BYTES: usize = 256 << 10;

/// Storage takes a file once, from start to end, so nothing can be patched afterwards.
pub struct PartFile {
    file: BufWriter<Box<dyn NewFile>>,
    held_back: Option<Vec<u8>>,
}

impl PartFile {
    pub fn new(file: Box<dyn NewFile>) -> Self {
        Self { file: BufWriter::with_capacity(WRITE_BYTES, file), held_back: None }
    }

    pub fn hold_back_the_rest(&mut self) {
        self.held_back = Some(Vec::new());
    }

    /// Writes what was held back, as `patch` leaves it.
    pub fn finish(
        mut self,
        patch: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Box<dyn NewFile>> {
        let mut end = self.held_back.unwrap_or_default();
        patch(&mut end)?;
        self.file.write_all(&end)?;
        Ok(self.file.into_inner().map_err(io::IntoInnerError::into_error)?)
    }
}

impl Write for PartFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.held_back {
            Some(end) => end.write(bytes),
            None => self.file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
