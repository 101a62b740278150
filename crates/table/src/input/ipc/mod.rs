//! Opens Arrow IPC files and streams, and reads their batches.
//!
//! Arrow's own readers allocate whatever a length says, so messages are found and checked here.

mod body;
mod column;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::Buffer;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::read_dictionary;
use arrow_ipc::{Message, root_as_footer, root_as_message};
use arrow_schema::{DataType, Schema, SchemaRef};

use self::body::Body;
use crate::Result;
use crate::error::{Decoded, decoding, decoding_as};
use crate::limits::MAX_EXPANSION;
use crate::piece::{BatchSize, NextRows, Rows, Unit};
use crate::storage::{Fetched, FileReader, StoredFile};
use crate::workspace::Workspace;

/// Of a remote file, the descriptions of this many blocks are fetched together.
const HEADS_AT_ONCE: usize = 32;

/// A batch, or a dictionary.
#[derive(Clone, Copy)]
struct Block {
    start: u64,
    end: u64,
    rows: u64,
    /// Once it is decompressed.
    bytes: u64,
    /// Its id, and whether it adds to the one before.
    dictionary: Option<(i64, bool)>,
}

pub struct IpcFile {
    file: StoredFile,
    pub schema: SchemaRef,
    /// Dictionaries come before the batches that use them.
    blocks: Vec<Block>,
}

fn read_at(file: &FileReader, start: u64, len: u64) -> Decoded<Buffer> {
    if start.saturating_add(len) > file.len() {
        return Err("it ends too soon".into());
    }
    let mut bytes = overhand_buffer::BufferMut::new(len as usize)?;
    file.at(start).read_exact(&mut bytes)?;
    Ok(bytes.freeze().into())
}

/// A message's description, and where its body starts. It is empty at the end of a stream.
fn head_at(file: &FileReader, start: u64) -> Decoded<(Buffer, u64)> {
    let start = start + if file.u32_at(start)? == u32::MAX { 4 } else { 0 };
    let len = file.u32_at(start)?.into();
    Ok((read_at(file, start + 4, len)?, start + 4 + len))
}

fn batch_of<'a>(message: &Message<'a>) -> Decoded<arrow_ipc::RecordBatch<'a>> {
    let batch =
        message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    Ok(batch.ok_or("a message is neither rows nor a dictionary")?)
}

fn block_at(file: &FileReader, start: u64) -> Decoded<Option<Block>> {
    let (head, body) = head_at(file, start)?;
    if head.is_empty() {
        return Ok(None);
    }
    let message = root_as_message(&head).map_err(|error| error.to_string())?;
    let (batch, mut bytes) = (batch_of(&message)?, u64::try_from(message.bodyLength())?);
    let end = Some(body + bytes).filter(|end| *end <= file.len());
    let end = end.ok_or("it ends too soon")?;
    let buffers = batch.buffers().filter(|_| batch.compression().is_some());
    for buffer in buffers.iter().flatten().filter(|buffer| buffer.length() > 0) {
        let prefix = read_at(file, body + u64::try_from(buffer.offset())?, 8)?;
        let len = i64::from_le_bytes(prefix[..].try_into()?).max(0).unsigned_abs();
        if len / MAX_EXPANSION > (end - body).min(buffer.length().unsigned_abs()) {
            return Err("a buffer claims more than it can hold".into());
        }
        bytes = bytes.saturating_add(len);
    }
    let dictionary =
        message.header_as_dictionary_batch().map(|batch| (batch.id(), batch.isDelta()));
    let rows = u32::try_from(batch.length()).map_err(|_| "a batch claims too many rows")?.into();
    Ok(Some(Block { start, end, rows, bytes, dictionary }))
}

fn native(schema: Option<arrow_ipc::Schema<'_>>) -> Decoded<Schema> {
    let schema = schema.filter(|schema| schema.endianness().equals_to_target_endianness());
    Ok(try_fb_to_schema(schema.ok_or("it has no schema, or is big-endian")?)?)
}

fn index(file: &FileReader) -> Decoded<(Schema, Vec<Block>)> {
    let (len, mut blocks) = (file.len(), Vec::new());
    if read_at(file, 0, 6)?[..] == *b"ARROW1" {
        let end = len
            .checked_sub(10)
            .filter(|end| read_at(file, end + 4, 6).is_ok_and(|magic| magic[..] == *b"ARROW1"));
        let end = end.ok_or("it has no footer")?;
        let footer_len = file.u32_at(end)?.into();
        let footer = read_at(file, end.saturating_sub(footer_len), footer_len)?;
        let footer = root_as_footer(&footer).map_err(|error| error.to_string())?;
        let batches = footer.recordBatches().ok_or("its footer lists no batches")?;
        let all = Vec::from_iter(footer.dictionaries().iter().flatten().chain(batches));
        for some in all.chunks(HEADS_AT_ONCE) {
            let file = Fetched::heads(file, || {
                some.iter().map(|listed| {
                    let start = listed.offset().unsigned_abs();
                    start..start + u64::from(listed.metaDataLength().unsigned_abs())
                })
            });
            for listed in some {
                blocks.push(
                    block_at(&file, listed.offset().try_into()?)?.ok_or("a batch is missing")?,
                );
            }
        }
        return Ok((native(footer.schema())?, blocks));
    }
    let (head, mut start) = head_at(file, 0)?;
    let schema =
        native(root_as_message(&head).map_err(|error| error.to_string())?.header_as_schema())?;
    // A stream may end without its mark, but one that was cut between two batches looks the same.
    while let Some(block) = block_at(file, start)? {
        start = block.end;
        blocks.push(block);
    }
    if len > start + 8 {
        return Err("there is more after the end of its stream".into());
    }
    Ok((schema, blocks))
}

/// The dictionaries that some columns have, at any depth.
fn dictionary_ids(columns: &Schema) -> HashSet<i64> {
    #[expect(deprecated, reason = "IPC messages name a dictionary by nothing else")]
    columns.flattened_fields().into_iter().filter_map(|field| field.dict_id()).collect()
}

impl IpcFile {
    pub fn open(file: &StoredFile) -> Result<Self> {
        let reader = file.open()?;
        let (schema, blocks) = decoding_as("Arrow", &file.path, || index(&reader))?;
        Ok(Self { file: file.clone(), schema: Arc::new(schema), blocks })
    }

    pub fn units(&self) -> Vec<Unit> {
        let dictionaries = self.blocks.iter().filter(|block| block.dictionary.is_some());
        // A dictionary hides the size of repeated values.
        let means =
            HashMap::<_, _>::from_iter(dictionaries.map(|block| {
                (block.dictionary.map(|(id, _)| id), block.bytes / block.rows.max(1))
            }));
        let hidden = means.values().fold(0, |sum: u64, mean| sum.saturating_add(*mean));
        let batches = (0..).zip(&self.blocks).filter(|(_, block)| block.dictionary.is_none());
        let units = batches.map(|(index, block)| Unit {
            span: index..index + 1,
            rows: block.rows,
            bytes: block.bytes.saturating_add(block.rows.saturating_mul(hidden)),
            held_bytes: block.bytes.saturating_mul(2),
            lines: block.rows,
            gaps: Vec::new(),
        });
        units.collect()
    }

    /// The values that a dictionary column has in turn, for as long as `take` wants more.
    pub fn dictionaries(
        &self,
        column: usize,
        mut take: impl FnMut(&ArrayRef) -> bool,
    ) -> Result<()> {
        let field = self.schema.field(column);
        #[expect(deprecated, reason = "IPC messages name a dictionary by nothing else")]
        let own = field.dict_id().filter(|_| matches!(field.data_type(), DataType::Dictionary(..)));
        let (file, mut known) = (self.file.open()?, HashMap::new());
        for block in self
            .blocks
            .iter()
            .filter(|block| block.dictionary.is_some_and(|(id, _)| Some(id) == own))
        {
            self.read_dictionary(&file, block, &mut known)?;
            if !known.values().all(&mut take) {
                break;
            }
        }
        Ok(())
    }

    /// Where some blocks lie, and the dictionaries before them.
    pub fn ranges(&self, span: &Range<u64>) -> Vec<Range<u64>> {
        let blocks = (0..span.end).zip(&self.blocks);
        let due =
            blocks.filter(|(index, block)| span.contains(index) || block.dictionary.is_some());
        due.map(|(_, block)| block.start..block.end).collect()
    }

    /// Reads some columns of some blocks.
    pub fn read(
        self: Arc<Self>,
        (file, span): (FileReader, Range<u64>),
        columns: Vec<usize>,
        size: BatchSize,
        workspace: Arc<dyn Workspace>,
    ) -> Result<NextRows> {
        let mut known = HashMap::new();
        let mut earlier = HashMap::<_, Vec<_>>::new();
        for block in self.blocks.iter().take(span.start as usize) {
            if let Some((id, is_delta)) = block.dictionary {
                let needed = earlier.entry(id).or_default();
                needed.retain(|_| is_delta);
                needed.push(*block);
            }
        }
        let mut due = Vec::from_iter(earlier.into_values().flatten());
        due.sort_by_key(|block| block.start);
        due.extend(self.blocks.iter().take(span.end as usize).skip(span.start as usize));
        let wanted = dictionary_ids(&self.schema.project(&columns)?);
        due.retain(|block| block.dictionary.is_none_or(|(id, _)| wanted.contains(&id)));
        let mut due = due.into_iter();
        let mut dictionary_bytes = HashMap::<i64, u64>::new();
        let mut body: Option<Body> = None;
        Ok(Box::new(move || {
            let path = &self.file.path;
            loop {
                if let Some(body) = &mut body
                    && let Some(batch) =
                        decoding("Arrow", path, || body.next_batch(&*workspace, path))?
                {
                    return Ok(Some(Rows { batch, ends_batch: true }));
                }
                body = None;
                let Some(block) = due.next() else { return Ok(None) };
                if let Some((id, is_delta)) = block.dictionary {
                    let own = dictionary_bytes.entry(id).or_default();
                    *own = block.bytes.saturating_add(if is_delta { *own } else { 0 });
                }
                // A dictionary is held as it is stored and in its plain type.
                let held =
                    dictionary_bytes.values().fold(0, |sum: u64, bytes| sum.saturating_add(*bytes));
                workspace.require(held.saturating_mul(2), path, || {
                    format!("a dictionary of {held} bytes")
                })?;
                if block.dictionary.is_some() {
                    self.read_dictionary(&file, &block, &mut known)?;
                    continue;
                }
                body = Some(decoding("Arrow", path, || {
                    let (head, start) = head_at(&file, block.start)?;
                    let message = root_as_message(&head).map_err(|error| error.to_string())?;
                    let stored = file.part(start, block.end.saturating_sub(start))?;
                    let fits = workspace.try_hold(block.bytes.saturating_add(2 * held));
                    let contents = body::Contents::new(
                        &message,
                        stored,
                        &known,
                        (!fits).then_some(&*workspace),
                    )?;
                    Body::open(contents, &self.schema, &columns, size)
                })?);
            }
        }))
    }

    fn read_dictionary(
        &self,
        file: &FileReader,
        block: &Block,
        known: &mut HashMap<i64, ArrayRef>,
    ) -> Result<()> {
        decoding("Arrow", &self.file.path, || {
            let (head, start) = head_at(file, block.start)?;
            let message = root_as_message(&head).map_err(|error| error.to_string())?;
            let body = read_at(file, start, block.end.saturating_sub(start))?;
            let dictionary =
                message.header_as_dictionary_batch().ok_or("a dictionary is missing")?;
            Ok(read_dictionary(&body, dictionary, &self.schema, known, &message.version())?)
        })
    }
}
