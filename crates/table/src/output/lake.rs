//! Checks that what `--append` adds to a lake fits what is there, so that it can still be read as one table.

use std::path::{Path, PathBuf};

use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::hive;
use super::plan::OutputPlan;
use crate::input::{FolderColumn, stored_schema};
use crate::schema::{plain_type, rewrite};
use crate::{ErrorKind, Result, storage};

/// What readers look at in a folder, in order.
fn visible_names(folder: &Path) -> Vec<String> {
    let mut names = Vec::from_iter(storage::names_in(folder));
    names.retain(|name| !name.starts_with(['.', '_']));
    names.sort();
    names
}

/// One file of the lake, if it has any. Fails if the folders on the way are not by these columns.
fn any_file(folder: &Path, columns: &[FolderColumn]) -> Result<Option<PathBuf>, String> {
    let names = visible_names(folder);
    let Some((column, inner)) = columns.split_first() else {
        return match names.iter().find(|name| storage::is_folder(&folder.join(name))) {
            Some(name) => Err(format!("it has more levels of folders, such as {name:?}")),
            None => {
                let is_table =
                    |name: &&String| name.ends_with(".parquet") || name.ends_with(".arrow");
                Ok(names.iter().find(is_table).or(names.first()).map(|name| folder.join(name)))
            }
        };
    };
    if let Some(other) = names.iter().find(|name| !name.starts_with(&hive::prefix(&column.name))) {
        return Err(format!("it has {other:?} where the folders of {:?} would be", column.name));
    }
    names.iter().find_map(|name| any_file(&folder.join(name), inner).transpose()).transpose()
}

/// The first way in which the columns of a lake's file differ from the new ones.
fn difference(stored: &Schema, new: &Schema) -> Option<String> {
    for field in new.fields() {
        let (name, own) = (field.name(), field.data_type());
        let Ok(other) = stored.field_with_name(name).map(|other| other.data_type()) else {
            return Some(format!("it has no column {name:?}; choose the same with --columns"));
        };
        if !ignoring_nulls(own).equals_datatype(&ignoring_nulls(other)) {
            return Some(format!(
                "its column {name:?} is {other}, and the input's is {own}; see --types"
            ));
        }
    }
    let missing =
        stored.fields().iter().find(|field| new.field_with_name(field.name()).is_err())?;
    Some(format!("the input lacks its column {:?}", missing.name()))
}

/// A type as far as it decides how values are stored.
fn ignoring_nulls(declared: &DataType) -> DataType {
    use DataType::{LargeList, List, Struct};
    let nullable = |field: &FieldRef| FieldRef::new(field.as_ref().clone().with_nullable(true));
    rewrite(&plain_type(declared), &|part| match part {
        List(item) | LargeList(item) => List(nullable(&item)),
        Struct(members) => Struct(members.iter().map(nullable).collect()),
        other => other,
    })
}

impl OutputPlan {
    /// Fails unless the lake at the target, if there is one, has the same folders, format and columns.
    pub(crate) fn check_lake(&self) -> Result<()> {
        let Some(folders) = self.layout.folders.as_ref().filter(|_| self.place().append) else {
            return Ok(());
        };
        let target = &self.place().target;
        let refuse =
            |kind: ErrorKind, why| kind.at(target, format!("cannot be appended to: {why}"));
        let found = storage::with_listings(|| any_file(target, &folders.columns));
        let Some(file) = found.map_err(|why| refuse(ErrorKind::OutputExists, why))? else {
            return Ok(());
        };
        if file.extension().is_none_or(|extension| extension != self.format.extension()) {
            let why =
                format!("{} is no {} file; see --format", file.display(), self.format.extension());
            return Err(refuse(ErrorKind::OutputExists, why));
        }
        let stored = stored_schema(&file)?;
        let as_fields = |columns: &[FolderColumn]| {
            let field =
                |column: &FolderColumn| Some(Field::new(&column.name, column.data_type()?, true));
            Schema::new(Vec::from_iter(columns.iter().filter_map(field)))
        };
        let stated = Some(FolderColumn::stated_by(&stored)).filter(|stated| !stated.is_empty());
        let fault = difference(&stored, self.schema.declared())
            .or_else(|| difference(&as_fields(&stated?), &as_fields(&folders.columns)));
        fault.map_or(Ok(()), |why| Err(refuse(ErrorKind::Schema, why)))
    }
}
