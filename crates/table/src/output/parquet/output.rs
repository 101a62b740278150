//! A part's file, and its footer.
//!
//! The parquet crate keeps the description of every column of every row group until a file ends, which
//! for a wide table is a good part of its size. So a part is written in *segments*. The crate ends each
//! as it would a file, and only the encoded descriptions of its row groups are kept for the real footer.

use std::io::{self, BufWriter, Write};

use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use super::floats;
use crate::storage::NewFile;
use crate::thrift::{self, Fields};

const WRITE_BYTES: usize = 256 << 10;
/// A segment ends once it has this many column chunks, each of which takes about a kilobyte.
const SEGMENT_CHUNKS: usize = 4096;
/// The last field of a row group: its number, which starts again in each segment and is optional.
const ORDINAL_FIELD: i64 = 7;

pub struct PartFile {
    segment: SerializedFileWriter<Output>,
    earlier: RowGroups,
}

/// Row groups, as a footer lists them.
#[derive(Default)]
struct RowGroups {
    count: u64,
    rows: u64,
    encoded: Vec<u8>,
}

impl PartFile {
    pub fn new(
        file: Box<dyn NewFile>,
        schema: TypePtr,
        properties: WriterPropertiesPtr,
    ) -> Result<Self> {
        let output =
            Output { file: Some(BufWriter::with_capacity(WRITE_BYTES, file)), ..Output::default() };
        Ok(Self {
            segment: SerializedFileWriter::new(output, schema, properties)?,
            earlier: RowGroups::default(),
        })
    }

    pub fn schema(&self) -> &SchemaDescriptor {
        self.segment.schema_descr()
    }

    pub fn properties(&self) -> &WriterPropertiesPtr {
        self.segment.properties()
    }

    pub fn bytes_written(&self) -> usize {
        self.segment.bytes_written()
    }

    pub fn next_row_group(&mut self) -> Result<SerializedRowGroupWriter<'_, Output>> {
        if self.segment.flushed_row_groups().len() * self.schema().num_columns() >= SEGMENT_CHUNKS {
            let (mut output, footer) = self.end_segment()?;
            self.earlier.take_from(&footer)?;
            // The next segment must count its offsets from the start of the file.
            let written = output.written;
            output.to_ignore = written;
            self.segment = SerializedFileWriter::new(
                output,
                self.schema().root_schema_ptr(),
                self.properties().clone(),
            )?;
            let filler = vec![0; WRITE_BYTES];
            while self.segment.bytes_written() < written {
                let len = filler.len().min(written - self.segment.bytes_written());
                self.segment.write_all(&filler[..len])?;
            }
        }
        self.segment.next_row_group()
    }

    pub fn finish(mut self) -> Result<Box<dyn NewFile>> {
        let (mut output, footer) = self.end_segment()?;
        let start = output.written;
        if self.earlier.count == 0 {
            output.write_all(&footer)?;
        } else {
            let (before, after) = self.earlier.take_from(&footer)?;
            let mut head = before.to_vec();
            thrift::put_varint(&mut head, self.earlier.rows << 1);
            // The list is the next field.
            head.push(1 << 4 | thrift::LIST);
            thrift::put_list(&mut head, self.earlier.count);
            for part in [&head, &self.earlier.encoded, after] {
                output.write_all(part)?;
            }
        }
        output.write_all(&u32::try_from(output.written - start)?.to_le_bytes())?;
        output.write_all(b"PAR1")?;
        let file = output.file.ok_or_else(no_file)?;
        Ok(file.into_inner().map_err(io::IntoInnerError::into_error)?)
    }

    /// Writes the segment's page indexes, and gives the file and the segment's footer.
    fn end_segment(&mut self) -> Result<(Output, Vec<u8>)> {
        self.segment.inner_mut().held_back = Some(Vec::new());
        self.segment.finish()?;
        let mut output = std::mem::take(self.segment.inner_mut());
        let mut end = output.held_back.take().unwrap_or_default();
        floats::declare_type_defined_order(&mut end, self.schema().num_columns())?;
        let trailer = end.split_off(end.len() - 8);
        let footer =
            end.split_off(end.len() - u32::from_le_bytes(trailer.as_chunks().0[0]) as usize);
        output.write_all(&end)?;
        Ok((output, footer))
    }
}

impl RowGroups {
    /// Adds those of a footer. Gives what that has before its count of rows, and after its row groups.
    fn take_from<'a>(&mut self, footer: &'a [u8]) -> io::Result<(&'a [u8], &'a [u8])> {
        let mut rest = footer;
        let mut fields = Fields::default();
        while let Some((id, field_type)) = fields.next(&mut rest)?
            && id != thrift::ROWS_FIELD
        {
            thrift::skip(&mut rest, field_type)?;
        }
        let before = &footer[..footer.len() - rest.len()];
        self.rows += thrift::read_signed(&mut rest)?.unsigned_abs();
        if fields.next(&mut rest)? != Some((thrift::ROW_GROUPS_FIELD, thrift::LIST)) {
            return Err(io::Error::other("the footer's row groups do not follow its rows"));
        }
        for _ in 0..thrift::read_list(&mut rest)?.0 {
            let group = rest;
            let mut kept = 0;
            let mut fields = Fields::default();
            while let Some((id, field_type)) = fields.next(&mut rest)? {
                thrift::skip(&mut rest, field_type)?;
                if id < ORDINAL_FIELD {
                    kept = group.len() - rest.len();
                }
            }
            self.encoded.extend_from_slice(&group[..kept]);
            self.encoded.push(0);
            self.count += 1;
        }
        Ok((before, rest))
    }
}

/// Storage takes a file once, from start to end, so nothing can be patched afterwards.
#[derive(Default)]
pub struct Output {
    /// `None` once its segment has ended.
    file: Option<BufWriter<Box<dyn NewFile>>>,
    written: usize,
    /// So many of the next bytes only stand for what earlier segments have written.
    to_ignore: usize,
    /// The end of a segment, which is changed before it is written.
    held_back: Option<Vec<u8>>,
}

fn no_file() -> io::Error {
    io::Error::other("its segment has ended")
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.to_ignore > 0 {
            let len = self.to_ignore.min(bytes.len());
            self.to_ignore -= len;
            return Ok(len);
        }
        if let Some(end) = &mut self.held_back {
            return end.write(bytes);
        }
        let len = self.file.as_mut().ok_or_else(no_file)?.write(bytes)?;
        self.written += len;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
