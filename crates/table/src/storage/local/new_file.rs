//! A part's file, which goes to the disk while more of it is encoded.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Advice, fadvise};

use crate::storage::StorageCall;
use crate::storage::interface::{NewFile, Written};

/// The disk is told to start on each stretch of this size.
const STRETCH_BYTES: u64 = 4 << 20;

/// Left alone, the kernel would write nothing until the file is synced, and its writer would then wait
/// for all of it.
pub struct WrittenBehind {
    file: File,
    path: Arc<Path>,
    written: u64,
    /// What the disk has been told of.
    started: u64,
}

impl WrittenBehind {
    /// Fails if there is such a file already.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = StorageCall::make("create", path, || File::create_new(path))?;
        Ok(Self { file, path: path.into(), written: 0, started: 0 })
    }
}

impl Write for WrittenBehind {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = StorageCall::make("write", self.path.clone(), || self.file.write(bytes))?;
        self.written += len as u64;
        if let Some(due) = NonZero::new(self.written - self.written % STRETCH_BYTES - self.started)
        {
            // This advice starts the writing of dirty pages, and does not wait for it.
            let advise = || fadvise(&self.file, self.started, Some(due), Advice::DontNeed);
            _ = StorageCall::make("write", self.path.clone(), advise);
            self.started += due.get();
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for WrittenBehind {
    fn finish(self: Box<Self>) -> io::Result<Written> {
        let Self { file, path, written, .. } = *self;
        StorageCall::make("sync", path, move || file.sync_data())?;
        Ok(Written { bytes: written, upload: None })
    }
}
