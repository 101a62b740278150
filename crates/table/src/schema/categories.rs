//! Keeps the categories of a dictionary column, whose parts would otherwise each have their own.
//!
//! They travel in the column's metadata, and writers take them out.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field, Schema};
use indexmap::IndexSet;

use super::plain_type;
use crate::Result;
use crate::limits::MAX_CATEGORY_BYTES;

pub const KEY: &str = "overhand:categories";

/// The values of a column's dictionaries.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Categories {
    values: IndexSet<String>,
    bytes: usize,
    /// No one order holds for all the dictionaries.
    disagree: bool,
    /// They are too many, or were not all seen.
    unknown: bool,
}

/// With more values than its indices can count, or in another order, such a column would be wrong.
fn needs_them(field: &Field) -> bool {
    let DataType::Dictionary(index, _) = field.data_type() else { return false };
    field.dict_is_ordered() == Some(true) || index.primitive_width() < Some(4)
}

impl Categories {
    /// Has `read` add the dictionaries of each column that needs them.
    pub fn of(
        schema: &Schema,
        wanted: &dyn Fn(&str) -> bool,
        read: impl Fn(usize, &mut Self) -> Result<()>,
    ) -> Result<Vec<(String, Self)>> {
        let fields = schema
            .fields()
            .iter()
            .enumerate()
            .filter(|(_, field)| needs_them(field) && wanted(field.name()));
        let found = fields.map(|(column, field)| {
            let mut found = Self {
                unknown: plain_type(field.data_type()) != DataType::LargeUtf8,
                ..Self::default()
            };
            if !found.unknown {
                read(column, &mut found)?;
            }
            Ok((field.name().clone(), found))
        });
        found.collect()
    }

    /// Takes a dictionary, or `None` for one that cannot be read. Says whether more are of use.
    pub fn add(&mut self, values: Option<IndexSet<String>>) -> bool {
        let in_order = |part: &IndexSet<String>, whole: &IndexSet<String>| {
            part.iter()
                .map(|value| whole.get_index_of(value))
                .collect::<Option<Vec<_>>>()
                .is_some_and(|places| places.is_sorted())
        };
        match values.filter(|_| !self.unknown) {
            None => self.unknown = true,
            Some(values) if in_order(&values, &self.values) => return true,
            Some(values) if in_order(&self.values, &values) => self.values = values,
            Some(values) => {
                self.values.extend(values);
                self.disagree = true;
            }
        }
        self.bytes = self.values.iter().map(|value| 4 + value.len()).sum();
        if self.unknown || self.bytes > MAX_CATEGORY_BYTES {
            *self = Self { unknown: true, ..Self::default() };
        }
        !self.unknown
    }

    pub fn add_array(&mut self, values: &ArrayRef) -> bool {
        let texts = (values.len() <= MAX_CATEGORY_BYTES)
            .then(|| arrow_cast::cast(values, &DataType::LargeUtf8).ok())
            .flatten();
        self.add(
            texts.map(|texts| {
                texts.as_string::<i64>().iter().flatten().map(str::to_owned).collect()
            }),
        )
    }

    pub fn merge(&mut self, later: Self) {
        self.disagree |= later.disagree;
        self.add((!later.unknown).then_some(later.values));
    }

    /// Gives the column its categories, or else a type that is true without them.
    pub fn apply(categories: Option<&Self>, mut field: Field) -> Field {
        let (DataType::Dictionary(index, _), true) =
            (field.data_type().clone(), needs_them(&field))
        else {
            return field;
        };
        let known = categories.filter(|known| !known.unknown);
        // Polars keeps its own list of an enum's values, and its indices are wide enough for that.
        let is_enum = field.metadata().iter().any(|(key, _)| key.starts_with("_PL_ENUM"));
        if field.dict_is_ordered() == Some(true)
            && !is_enum
            && known.is_none_or(|known| known.disagree)
        {
            tracing::warn!(
                "the column {:?} keeps its values, but not the order of its categories",
                field.name()
            );
            field = field.with_dict_is_ordered(false);
        }
        let bits =
            8 * index.primitive_width().unwrap_or(4) - usize::from(index.is_signed_integer());
        if !is_enum && known.is_none_or(|known| bits < 31 && known.values.len() >= 1 << bits) {
            field = with_wide_indices(field);
        }
        if let Some(known) = known {
            field.metadata_mut().insert(
                KEY,
                serde_json::Value::from_iter(known.values.iter().cloned()).to_string(),
            );
        }
        field
    }
}

pub fn with_wide_indices(field: Field) -> Field {
    match field.data_type().clone() {
        DataType::Dictionary(index, values) if index.primitive_width() < Some(4) => {
            field.with_data_type(DataType::Dictionary(Box::new(DataType::Int32), values))
        }
        _ => field,
    }
}

/// The schema as files declare it, and the categories of each column.
pub fn take_out(schema: &Schema) -> (Schema, Vec<Vec<String>>) {
    let (fields, categories): (Vec<_>, _) = schema
        .fields()
        .iter()
        .map(|field| {
            let mut field = Field::clone(field);
            let listed =
                field.metadata_mut().remove(KEY).and_then(|list| serde_json::from_str(&list).ok());
            (field, listed.unwrap_or_default())
        })
        .unzip();
    (Schema::new_with_metadata(fields, schema.metadata().clone()), categories)
}
