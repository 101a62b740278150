//! The types that the parts of a lake state for its folders' columns, whose names alone are only text.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use super::text::{Spelling, parse_column};
use crate::format::METADATA_KEY;
use crate::schema::plain_type;

/// A column that a lake has in the names of its folders, as a part's metadata lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FolderColumn {
    pub name: String,
    pub r#type: String,
}

impl FolderColumn {
    pub fn of(field: &Field) -> Self {
        let data_type = match field.data_type() {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        Self { name: field.name().clone(), r#type: data_type.to_string() }
    }

    /// Those that a file lists.
    pub fn stated_by(stored: &Schema) -> Vec<Self> {
        #[derive(Deserialize)]
        struct Label {
            folders: Vec<FolderColumn>,
        }
        let label = stored.metadata().get(METADATA_KEY);
        let label = label.and_then(|label| serde_json::from_str::<Label>(label).ok());
        label.map(|label| label.folders).unwrap_or_default()
    }

    pub fn data_type(&self) -> Option<DataType> {
        // The parser recurses, and no type that a folder can have is long.
        let data_type: DataType =
            Some(&self.r#type).filter(|name| name.len() < 100)?.parse().ok()?;
        fits_a_folder(&plain_type(&data_type)).then_some(data_type)
    }
}

/// Whether the values of a plain type can be folders' names.
pub fn fits_a_folder(plain: &DataType) -> bool {
    use DataType::*;
    plain.is_numeric()
        || matches!(
            plain,
            Null | Boolean | LargeUtf8 | Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..)
        )
}

/// The value that a folder's name stands for.
pub fn parse_folder_value(text: Option<&str>, plain: &DataType) -> Option<ArrayRef> {
    parse_column([text].into_iter(), plain, Spelling::default().style(&String::new())).ok()
}

/// For each column, the type that all of its folders have stated so far, if they agree.
#[derive(Default)]
pub struct FolderTypes(HashMap<String, Option<DataType>>);

impl FolderTypes {
    /// Notes a folder's `value`, with what its file has `stated`. Other tools copy a part's metadata, so
    /// a type counts only if the value fits it.
    pub fn add(&mut self, name: &str, value: Option<&str>, stated: &[FolderColumn]) {
        let own =
            stated.iter().find(|column| column.name == name).and_then(FolderColumn::data_type);
        let own = own.filter(|own| parse_folder_value(value, &plain_type(own)).is_some());
        let known = self.0.entry(name.to_owned()).or_insert_with(|| own.clone());
        known.take_if(|known| Some(&*known) != own.as_ref());
    }

    pub fn get(&self, name: &str) -> Option<&DataType> {
        self.0.get(name)?.as_ref()
    }
}
