//! Inputs whose files are Arrow buffers that workers hold: the partitions of a dataset.
//!
//! The planner never sees such a buffer, only what a worker has said of it. A task that reads one has it
//! as an input, and attaches it to its copy of the plan.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Table;
use super::columns::Columns;
use super::ipc::IpcFile;
use super::source::{Input, InputFile, Kind, Source};
use super::survey::cut_pieces;
use crate::error::malformed;
use crate::limits::PIECE_BYTES;
use crate::piece::Unit;
use crate::schema::{Categories, notes, pandas};
use crate::storage::StoredFile;
use crate::{ErrorKind, Format, Result, TableSchema};

/// What the planner must know of a buffer.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Described {
    bytes: u64,
    checksum: u32,
    schema: TableSchema,
    categories: Vec<(String, Categories)>,
    units: Vec<Unit>,
}

impl Described {
    pub(crate) fn new(buffer: Bytes) -> Result<Self> {
        let bytes = buffer.len() as u64;
        let checksum = crc32fast::hash(&buffer);
        let mut stored = StoredFile::held("a partition".into(), bytes, checksum);
        stored.attach(buffer, false)?;
        let file = IpcFile::open(&stored)?;
        let categories = Categories::of(&file.schema, &|_| true, |column, into| {
            file.dictionaries(column, |values| into.add_array(values))
        })?;
        let units = file.units();
        let rows = units.iter().map(|unit| unit.rows).fold(0, u64::saturating_add);
        let schema = notes::attach(pandas::with_range_as_column((*file.schema).clone(), rows));
        Ok(Self { bytes, checksum, schema: TableSchema::new(schema), categories, units })
    }

    pub fn rows(&self) -> u64 {
        self.units.iter().map(|unit| unit.rows).fold(0, u64::saturating_add)
    }
}

impl Input {
    /// Like [`plan`](Self::plan), for these buffers in place of the table's paths.
    pub(crate) fn of_buffers(
        table: &Table,
        keys: &[String],
        buffers: Vec<Described>,
        output: Format,
    ) -> Result<Self> {
        let stored = buffers.iter().enumerate().map(|(number, buffer)| {
            let file = StoredFile::held(
                format!("partition {number}").into(),
                buffer.bytes,
                buffer.checksum,
            );
            InputFile { file, kind: Kind::Arrow, draft: None }
        });
        let files = Vec::from_iter(stored);
        let mut columns = Columns::new(table)?;
        let mut units = Vec::new();
        for (input, buffer) in files.iter().zip(buffers) {
            columns.add_typed(
                &input.file.path,
                buffer.schema.declared().clone(),
                buffer.categories,
            );
            units.push(buffer.units);
        }
        let settled = columns.settle(keys, output)?;
        let mut pieces = Vec::new();
        for (file, (units, absent)) in units.into_iter().zip(settled.absent).enumerate() {
            cut_pieces(file, units, 0, absent, PIECE_BYTES, &mut pieces);
        }
        let mut source = Source {
            files,
            root: Default::default(),
            layouts: Vec::new(),
            spelling: Arc::new(settled.spelling),
            retyped: settled.retyped,
            schema: settled.schema,
            members: Vec::new(),
            findings: None,
            buckets: None,
            footers: Default::default(),
            is_remote: Default::default(),
            doubts: table.doubts(),
            bad_rows: None,
        };
        source.add_members(keys)?;
        Ok(Self { source, pieces })
    }
}

impl Source {
    /// Whether the planner cannot read it.
    pub(crate) fn is_in_memory(&self) -> bool {
        self.files.iter().any(|input| input.file.is_held())
    }

    /// Gives one of its files its content.
    pub(crate) fn attach(&mut self, file: usize, buffer: Bytes, order_matters: bool) -> Result<()> {
        // A larger one may be read as several pieces.
        let order_matters = order_matters || buffer.len() as u64 > PIECE_BYTES;
        self.files.get_mut(file).ok_or_else(malformed)?.file.attach(buffer, order_matters)
    }

    /// Only a job with an output has a place for the rows that it leaves out.
    pub(crate) fn refuse_bad_rows(&self) -> Result<()> {
        match self.bad_rows() {
            Some(rows @ 1..) => Err(ErrorKind::Unsupported.says(format!(
                "{rows} bad rows would be skipped, and only a job with an output can save them"
            ))),
            _ => Ok(()),
        }
    }
}
