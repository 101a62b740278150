//! Puts together the buffers that a client scatters in chunks.

use bytes::Bytes;
use dashmap::DashMap;
use overhand_buffer::BufferMut;
use overhand_protocol::peer::Chunk;
use overhand_protocol::{Failure, TaskId, code};

enum Partial {
    Filling {
        buffer: BufferMut,
        missing_bytes: usize,
    },
    /// It was released before it was whole, and its other chunks are dropped.
    Abandoned,
}

/// One job's buffers whose chunks are still coming.
pub struct PartialBuffers {
    max_bytes: u64,
    buffers: DashMap<TaskId, Partial>,
}

impl PartialBuffers {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, buffers: DashMap::new() }
    }

    /// Copies a chunk to its place, and gives the buffer once it is whole.
    pub fn add(&self, chunk: &Chunk, bytes: &Bytes) -> Result<Option<Bytes>, Failure> {
        if bytes.len() as u64 == chunk.total {
            return Ok(Some(bytes.clone()));
        }
        let mut entry =
            self.buffers.entry(chunk.task).or_try_insert_with(|| self.allocate(chunk.total))?;
        let Partial::Filling { buffer, missing_bytes } = &mut *entry else { return Ok(None) };
        let rest = buffer.get_mut(chunk.offset as usize..);
        let Some(place) = rest.and_then(|rest| rest.get_mut(..bytes.len())) else {
            return Err(Failure::new(code::INTERNAL, "a chunk lies outside its buffer"));
        };
        place.copy_from_slice(bytes);
        *missing_bytes = missing_bytes.saturating_sub(bytes.len());
        drop(entry);
        let is_whole =
            |_: &_, partial: &_| matches!(partial, Partial::Filling { missing_bytes: 0, .. });
        match self.buffers.remove_if(&chunk.task, is_whole) {
            Some((_, Partial::Filling { buffer, .. })) => Ok(Some(buffer.freeze())),
            _ => Ok(None),
        }
    }

    fn allocate(&self, bytes: u64) -> Result<Partial, Failure> {
        if bytes <= self.max_bytes
            && let Ok(buffer) = BufferMut::new(bytes as usize)
        {
            return Ok(Partial::Filling { buffer, missing_bytes: bytes as usize });
        }
        let what = format!("a buffer of {bytes} bytes does not fit the worker's memory");
        Err(Failure::new(code::NO_ROOM, what))
    }

    /// Frees what has come of a task's buffer, and refuses the rest.
    pub fn abandon(&self, task: TaskId) {
        self.buffers.insert(task, Partial::Abandoned);
    }
}
