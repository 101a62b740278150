//! Writes rows as an Arrow file in memory.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use bytes::Bytes;

use super::arrow::ArrowPart;
use crate::cut::Cutter;
use crate::format::FileOptions;
use crate::limits::MIN_BATCH_BYTES;
use crate::storage::{NewFile, Written};
use crate::{Compression, Result, Sink, TableSchema};

#[derive(Clone, Default)]
struct InMemory(Arc<Mutex<Vec<u8>>>);

impl Write for InMemory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for InMemory {
    fn finish(self: Box<Self>) -> io::Result<Written> {
        let bytes = self.0.lock().unwrap_or_else(PoisonError::into_inner).len() as u64;
        Ok(Written { bytes, upload: None })
    }
}

/// The rows that `produce` gives, with their declared types. Any columns after the schema's are left out.
pub fn to_buffer(
    schema: &TableSchema,
    produce: impl FnOnce(Sink<'_>) -> Result<()>,
) -> Result<Bytes> {
    let file = InMemory::default();
    let codec = (Compression::None, FileOptions::default());
    let mut part = ArrowPart::new(
        Box::new(file.clone()),
        tempfile::tempfile,
        schema.as_written(),
        schema.plain().clone(),
        codec,
    )?;
    let mut cutter = Cutter::new(MIN_BATCH_BYTES as usize);
    let mut write = |group: &[RecordBatch]| Ok(part.write(group)?);
    produce(&mut |batch| cutter.push(batch, &mut write))?;
    cutter.flush(&mut write)?;
    part.finish()?;
    let mut bytes = std::mem::take(&mut *file.0.lock().unwrap_or_else(PoisonError::into_inner));
    bytes.shrink_to_fit();
    Ok(bytes.into())
}
