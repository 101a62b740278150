//! Members of structs as keys, such as `meta.domain`.
//!
//! A source gives each such member as one more column, after all the real ones. So a job treats it as it
//! does any key, and only leaves it out of its result.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use arrow_select::nullif::nullif;

use super::source::{MemberPath, Source};
use super::table::readings;
use crate::error::malformed;
use crate::schema::{convert, find_name};
use crate::{ErrorKind, Result, TableSchema, coded};

/// The path of a name, and its field with the whole name. A name with a dot of its own comes first.
fn resolve(fields: &Fields, name: &str) -> Result<(Vec<usize>, Field), String> {
    let find = |name| find_name(&fields.iter().map(|field| field.name()).collect(), name);
    let mut fault = match find(name) {
        Ok(place) => return Ok((vec![place], Field::clone(&fields[place]))),
        Err(fault) => fault,
    };
    for (outer, inner) in readings(name) {
        let Ok(place) = find(outer) else { continue };
        let outer = fields[place].name();
        let DataType::Struct(members) = fields[place].data_type() else {
            fault = format!("there is no column {name:?}, and {outer:?} is no struct");
            continue;
        };
        match resolve(members, inner) {
            Ok((path, member)) => {
                let name = format!("{outer}.{}", member.name());
                return Ok((
                    [vec![place], path].concat(),
                    member.with_name(name).with_nullable(true),
                ));
            }
            Err(within) => fault = format!("in the struct {outer:?}, {within}"),
        }
    }
    Err(fault)
}

impl Source {
    /// Adds a column for each of the `keys` that is a member.
    pub(crate) fn add_members(&mut self, keys: &[String]) -> Result<()> {
        for key in keys.iter().filter(|key| key.contains('.')) {
            let declared = self.schema.declared();
            let (path, field) =
                resolve(declared.fields(), key).map_err(|fault| ErrorKind::Key.says(fault))?;
            if path.len() > 1 {
                let fields =
                    Fields::from_iter(declared.fields().iter().cloned().chain([field.into()]));
                self.schema = TableSchema::new(Schema::new_with_metadata(
                    fields,
                    declared.metadata().clone(),
                ));
                self.members.push(MemberPath(path));
            }
        }
        Ok(())
    }

    /// How many of its columns are real ones.
    pub(crate) fn real_columns(&self) -> usize {
        self.schema.plain().fields().len().saturating_sub(self.members.len())
    }

    /// If the `wanted` columns include members: the real ones to read, and how to get from those to these.
    pub(super) fn extraction(&self, wanted: &SchemaRef) -> Result<Option<(SchemaRef, Extraction)>> {
        if self.members.is_empty() {
            return Ok(None);
        }
        let plain = self.schema.plain();
        let mut read = indexmap::IndexSet::new();
        let mut paths = Vec::new();
        let names =
            indexmap::IndexSet::<_>::from_iter(plain.fields().iter().map(|field| field.name()));
        for field in wanted.fields() {
            let column = names.get_index_of(field.name()).ok_or_else(malformed)?;
            let mut path = match column.checked_sub(self.real_columns()) {
                Some(member) => self.members[member].0.clone(),
                None => vec![column],
            };
            path[0] = read.insert_full(path[0]).0;
            paths.push(MemberPath(path));
        }
        let read = Arc::new(plain.project(&Vec::from_iter(read))?);
        Ok(Some((read, Extraction { schema: wanted.clone(), paths })))
    }
}

/// Makes the wanted columns of those that have been read.
pub struct Extraction {
    schema: SchemaRef,
    paths: Vec<MemberPath>,
}

impl Extraction {
    /// `tidy` is applied to each member.
    pub fn apply(
        &self,
        read: &RecordBatch,
        tidy: fn(ArrayRef) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (MemberPath(path), field) in self.paths.iter().zip(self.schema.fields()) {
            let mut column = read.column(path[0]).clone();
            for place in &path[1..] {
                let outer = column.as_struct_opt().ok_or_else(malformed)?;
                // A member of a null struct is null, whatever it holds.
                column = match outer.nulls() {
                    Some(nulls) => nullif(outer.column(*place), &(!nulls.inner()).into())?,
                    None => outer.column(*place).clone(),
                };
            }
            if path.len() > 1 {
                column = tidy(convert(&column, field.data_type())?)?;
            }
            columns.push(column);
        }
        Ok(coded::batch(&self.schema, columns, read.num_rows())?)
    }
}
