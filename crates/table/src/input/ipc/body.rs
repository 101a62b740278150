//! Finds the buffers of one stored batch, and reads it in batches of a bounded size.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array, new_empty_array};
use arrow_ipc::{CompressionType, FieldNode, Message, MetadataVersion};
use arrow_schema::{DataType, Field, Schema, SchemaRef, UnionMode};
use parquet::file::reader::ChunkReader;

use super::column::{Allowance, Column, OverAllowance};
use crate::error::Decoded;
use crate::piece::BatchSize;
use crate::storage::FileReader;
use crate::workspace::{Sections, Workspace, pour};

/// A smaller body is read at once, and not buffer by buffer.
const SMALL_BODY_BYTES: u64 = 256 << 10;

/// What a stored batch lists, in the order of its schema. Each column takes its own from the front.
pub struct Contents<'a> {
    rows: u64,
    stored: FileReader,
    nodes: std::vec::IntoIter<FieldNode>,
    buffers: std::vec::IntoIter<arrow_ipc::Buffer>,
    /// For each column of views, how many buffers hold its text.
    text_buffers: std::vec::IntoIter<i64>,
    codec: Option<CompressionType>,
    version: MetadataVersion,
    dictionaries: &'a HashMap<i64, ArrayRef>,
    /// Where buffers are decompressed to, if not to memory.
    temporary: Option<Sections>,
}

impl<'a> Contents<'a> {
    /// With a `workspace`, buffers are decompressed to a temporary file.
    pub fn new(
        message: &Message<'_>,
        mut stored: FileReader,
        dictionaries: &'a HashMap<i64, ArrayRef>,
        workspace: Option<&dyn Workspace>,
    ) -> Decoded<Self> {
        let batch = message.header_as_record_batch().ok_or("a batch is missing")?;
        if stored.len() <= SMALL_BODY_BYTES {
            stored = FileReader::in_memory(stored.get_bytes(0, stored.len() as usize)?);
        }
        let codec = batch.compression().map(|compression| compression.codec());
        Ok(Self {
            rows: batch.length().try_into()?,
            stored,
            nodes: Vec::from_iter(batch.nodes().into_iter().flatten().copied()).into_iter(),
            buffers: Vec::from_iter(batch.buffers().into_iter().flatten().copied()).into_iter(),
            text_buffers: Vec::from_iter(batch.variadicBufferCounts().into_iter().flatten())
                .into_iter(),
            codec,
            version: message.version(),
            dictionaries,
            temporary: workspace.filter(|_| codec.is_some()).map(Sections::new).transpose()?,
        })
    }

    /// Takes the next column. The buffers of one that is not wanted are left out.
    fn column(&mut self, field: &Field, is_wanted: bool) -> Decoded<Column> {
        use DataType::*;
        let node = self.nodes.next().ok_or("a batch lacks a column")?;
        let (buffers, children) = match field.data_type() {
            Null => (0, Vec::new()),
            Utf8 | Binary | LargeUtf8 | LargeBinary => (3, Vec::new()),
            Utf8View | BinaryView => (
                2 + u64::try_from(
                    self.text_buffers.next().ok_or("a batch lacks a count of buffers")?,
                )?,
                Vec::new(),
            ),
            List(item) | LargeList(item) | Map(item, _) => (2, vec![item]),
            ListView(item) | LargeListView(item) => (3, vec![item]),
            FixedSizeList(item, _) => (1, vec![item]),
            Struct(fields) => (1, fields.iter().collect()),
            RunEndEncoded(ends, values) => (0, vec![ends, values]),
            Union(fields, mode) => (
                1 + u64::from(*mode == UnionMode::Dense)
                    + u64::from(self.version < MetadataVersion::V5),
                fields.iter().map(|(_, field)| field).collect(),
            ),
            _ => (2, Vec::new()),
        };
        let mut column = Column::new(
            field.data_type().clone(),
            node.length().try_into()?,
            node.null_count() > 0,
        );
        for _ in 0..buffers {
            let buffer = self.buffers.next().ok_or("a batch lacks a buffer")?;
            if is_wanted {
                let stored =
                    self.stored.part(buffer.offset().try_into()?, buffer.length().try_into()?)?;
                column.buffers.push(self.decompress(stored)?);
            }
        }
        for child in children {
            column.children.push(self.column(child, is_wanted)?);
        }
        if let Dictionary(_, values) = field.data_type()
            && is_wanted
        {
            #[expect(deprecated, reason = "IPC messages name a dictionary by nothing else")]
            let known = field.dict_id().and_then(|id| self.dictionaries.get(&id));
            // A column of nulls may have none.
            column.dictionary = Some(known.cloned().unwrap_or_else(|| new_empty_array(values)));
        }
        Ok(column)
    }

    fn decompress(&mut self, stored: FileReader) -> Decoded<FileReader> {
        let Some(codec) = self.codec.filter(|_| stored.len() > 0) else { return Ok(stored) };
        let mut len = [0; 8];
        stored.read_exact_at(&mut len, 0)?;
        let stored = stored.rest(8)?;
        let len = match i64::from_le_bytes(len) {
            // It did not shrink.
            -1 => return Ok(stored),
            // Java writes a length, and no stream, for an empty buffer.
            0 => return Ok(stored.part(0, 0)?),
            len => u64::try_from(len)?,
        };
        let stream: Box<dyn Read> = match codec {
            CompressionType::LZ4_FRAME => {
                Box::new(lz4_flex::frame::FrameDecoder::new(stored.buffered()))
            }
            CompressionType::ZSTD => Box::new(zstd::Decoder::with_buffer(stored.buffered())?),
            _ => return Err("its compression is unknown".into()),
        };
        // One byte too many shows damage, and reading to the end checks the stream's own sum.
        let mut stream = stream.take(len + 1);
        let buffer = match &mut self.temporary {
            Some(file) => {
                pour(stream, &mut |bytes| Ok(file.write(bytes)?))?;
                file.finish_section()?
            }
            None => {
                let mut bytes = Vec::with_capacity(len as usize + 1);
                stream.read_to_end(&mut bytes)?;
                FileReader::in_memory(bytes.into())
            }
        };
        if buffer.len() != len {
            return Err("a buffer does not have the size that it says".into());
        }
        Ok(buffer)
    }
}

/// The wanted columns of a stored batch, and how far they have been read.
pub struct Body {
    schema: SchemaRef,
    columns: Vec<Column>,
    rows: u64,
    next_row: u64,
    size: BatchSize,
    /// The rows to try next. They are halved while they take too much, and doubled while they take little.
    step: u64,
}

impl Body {
    pub fn open(
        mut contents: Contents<'_>,
        schema: &Schema,
        wanted: &[usize],
        size: BatchSize,
    ) -> Decoded<Self> {
        let mut columns = Vec::new();
        for (place, field) in schema.fields().iter().enumerate() {
            let is_wanted = wanted.binary_search(&place).is_ok();
            let column = contents.column(field, is_wanted)?;
            if column.rows != contents.rows {
                return Err("a batch's columns differ in their rows".into());
            }
            columns.extend(is_wanted.then_some(column));
        }
        let schema = schema.project(wanted)?.into();
        Ok(Self { schema, columns, rows: contents.rows, next_row: 0, size, step: size.rows as u64 })
    }

    pub fn next_batch(
        &mut self,
        workspace: &dyn Workspace,
        path: &Path,
    ) -> Decoded<Option<RecordBatch>> {
        let mut most_bytes = 2 * self.size.bytes;
        while self.next_row < self.rows {
            let rows = self.step.min(self.rows - self.next_row);
            let mut allowance = Allowance { most_bytes, used_bytes: 0 };
            let range = self.next_row..self.next_row + rows;
            let columns = self
                .columns
                .iter()
                .map(|column| column.read(range.clone(), &mut allowance).map(make_array));
            match columns.collect::<Decoded<Vec<_>>>() {
                Err(error) if error.is::<OverAllowance>() && rows > 1 => self.step = rows / 2,
                Err(error) if error.is::<OverAllowance>() => {
                    workspace.require_row(allowance.used_bytes, path)?;
                    most_bytes = allowance.used_bytes;
                }
                columns => {
                    self.next_row += rows;
                    if allowance.used_bytes < self.size.bytes / 2 {
                        self.step = (2 * self.step).min(self.size.rows as u64);
                    }
                    let options = RecordBatchOptions::new().with_row_count(Some(rows as usize));
                    return Ok(Some(RecordBatch::try_new_with_options(
                        self.schema.clone(),
                        columns?,
                        &options,
                    )?));
                }
            }
        }
        Ok(None)
    }
}
