//! Puts together the buffers that a client scatters in chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use overhand_buffer::BufferMut;
use overhand_protocol::peer::Chunk;
use overhand_protocol::{Failure, TaskId, code};

use super::memory::{Charge, Memory, attach};
use super::stored::{Stored, Tier};

enum Contents {
    /// There was memory for all of it.
    Whole(BufferMut, Charge),
    /// Each chunk is kept on its own, and may be spilled. They are listed by their offsets.
    Chunks(BTreeMap<u64, Stored>),
    /// It was released before it was whole, and its other chunks are dropped.
    Abandoned,
}

struct Partial {
    contents: Contents,
    missing_bytes: u64,
}

/// One job's buffers whose chunks are still coming.
pub struct PartialBuffers {
    max_bytes: u64,
    memory: Arc<Memory>,
    buffers: DashMap<TaskId, Partial>,
}

impl PartialBuffers {
    pub fn new(max_bytes: u64, memory: Arc<Memory>) -> Self {
        Self { max_bytes, memory, buffers: DashMap::new() }
    }

    /// Copies a chunk to its place. If it says no, the caller keeps the chunk and [adds](Self::add) it.
    pub fn copy(&self, chunk: &Chunk, bytes: &Bytes) -> Result<bool, Failure> {
        let mut partial =
            self.buffers.entry(chunk.task).or_try_insert_with(|| self.begin(chunk.total))?;
        match &mut partial.contents {
            Contents::Whole(buffer, _) => {
                let place = buffer
                    .get_mut(chunk.offset as usize..)
                    .and_then(|rest| rest.get_mut(..bytes.len()));
                place
                    .ok_or_else(|| Failure::new(code::INTERNAL, "a chunk lies outside its buffer"))?
                    .copy_from_slice(bytes);
                partial.missing_bytes = partial.missing_bytes.saturating_sub(bytes.len() as u64);
                Ok(true)
            }
            Contents::Chunks(_) => Ok(false),
            Contents::Abandoned => Ok(true),
        }
    }

    pub fn add(&self, chunk: &Chunk, kept: Stored) {
        if let Some(mut partial) = self.buffers.get_mut(&chunk.task)
            && let Partial { contents: Contents::Chunks(chunks), missing_bytes } = &mut *partial
        {
            *missing_bytes = missing_bytes.saturating_sub(kept.len() as u64);
            chunks.insert(chunk.offset, kept);
        }
    }

    pub fn take_if_whole(&self, task: TaskId) -> Option<Stored> {
        match self.buffers.remove_if(&task, |_, partial| partial.missing_bytes == 0)?.1.contents {
            Contents::Whole(buffer, charge) => {
                Some(Stored(Tier::Memory(attach(buffer.freeze(), charge))))
            }
            Contents::Chunks(chunks) => Some(Stored::joined(chunks.into_values().collect())),
            Contents::Abandoned => None,
        }
    }

    fn begin(&self, bytes: u64) -> Result<Partial, Failure> {
        if bytes > self.max_bytes {
            let what = format!("a buffer of {bytes} bytes does not fit the worker's memory");
            return Err(Failure::new(code::NO_ROOM, what));
        }
        let whole = self
            .memory
            .charge(bytes)
            .and_then(|charge| Some(Contents::Whole(BufferMut::new(bytes as usize).ok()?, charge)));
        Ok(Partial {
            contents: whole.unwrap_or(Contents::Chunks(BTreeMap::new())),
            missing_bytes: bytes,
        })
    }

    /// Frees what has come of a task's buffer, and refuses the rest.
    pub fn abandon(&self, task: TaskId) {
        self.buffers
            .insert(task, Partial { contents: Contents::Abandoned, missing_bytes: u64::MAX });
    }
}
