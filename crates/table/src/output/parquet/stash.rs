//! Holds the open row group: in memory while the writer has room, and otherwise in a temporary file.
//!
//! Where a row group ends depends on its rows alone. So a worker that is short of memory cannot end it
//! early, and puts it aside here.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use overhand_buffer::BufferMut;
use parquet::column::page_store::{PageKey, PageStore, PageStoreArgs, PageStoreFactory};
use parquet::errors::{ParquetError, Result};

/// All columns of a part share one.
#[derive(Clone)]
pub struct Stash(Arc<Mutex<State>>);

struct State {
    room_bytes: usize,
    held_bytes: usize,
    new_file: Box<dyn Fn() -> io::Result<File> + Send>,
    /// It is made when the room first runs out.
    file: Option<Arc<File>>,
}

/// Bytes in the stash, which are good until it is cleared.
#[derive(Clone)]
pub enum Stashed {
    Held(Bytes),
    Filed { file: Arc<File>, offset: u64, len: usize },
}

impl Stash {
    pub fn new(
        room_bytes: usize,
        new_file: impl Fn() -> io::Result<File> + Send + 'static,
    ) -> Self {
        let state = State { room_bytes, held_bytes: 0, new_file: Box::new(new_file), file: None };
        Self(Arc::new(Mutex::new(state)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes memory for so many bytes, if there is room.
    pub fn try_hold(&self, bytes: usize) -> bool {
        let mut state = self.state();
        let fits = bytes <= state.room_bytes.saturating_sub(state.held_bytes);
        if fits {
            state.held_bytes += bytes;
        }
        fits
    }

    /// Counts memory that cannot go to the file, which leaves less room for what can.
    pub fn hold(&self, bytes: usize) {
        self.state().held_bytes += bytes;
    }

    pub fn put(&self, bytes: Bytes) -> Result<Stashed> {
        if self.try_hold(bytes.len()) {
            return Ok(Stashed::Held(bytes));
        }
        self.put_in_file(|file| Ok(file.write_all(&bytes)?))
    }

    /// Adds what `write` writes to the file.
    pub fn put_in_file(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Stashed> {
        let state = &mut *self.state();
        let file = match &state.file {
            Some(file) => file,
            None => state.file.insert(Arc::new((state.new_file)()?)),
        };
        let mut writer = BufWriter::new(&**file);
        let offset = writer.stream_position()?;
        write(&mut writer)?;
        writer.flush()?;
        let len = (writer.stream_position()? - offset) as usize;
        Ok(Stashed::Filed { file: file.clone(), offset, len })
    }

    /// Frees the room and the file for the next row group.
    pub fn clear(&self) -> io::Result<()> {
        let mut state = self.state();
        state.held_bytes = 0;
        state.file.as_mut().map_or(Ok(()), Seek::rewind)
    }
}

impl Stashed {
    pub fn load(self) -> io::Result<Bytes> {
        match self {
            Self::Held(bytes) => Ok(bytes),
            Self::Filed { file, offset, len } => {
                let mut bytes = BufferMut::new(len).map_err(io::Error::other)?;
                file.read_exact_at(&mut bytes, offset)?;
                Ok(bytes.freeze())
            }
        }
    }
}

impl std::fmt::Debug for Stash {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Stash")
    }
}

impl PageStoreFactory for Stash {
    fn create(&self, _: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>> {
        Ok(Box::new(LeafPages { stash: self.clone(), pages: Vec::new() }))
    }
}

/// The pages of a leaf that the parquet crate encodes.
struct LeafPages {
    stash: Stash,
    pages: Vec<Option<Stashed>>,
}

impl PageStore for LeafPages {
    fn put(&mut self, page: Bytes) -> Result<PageKey> {
        self.pages.push(Some(self.stash.put(page)?));
        Ok(PageKey::new(self.pages.len() as u64 - 1))
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes> {
        let page = self.pages.get_mut(key.get() as usize).and_then(Option::take);
        Ok(page
            .ok_or_else(|| ParquetError::General("a page was taken twice".to_owned()))?
            .load()?)
    }
}
