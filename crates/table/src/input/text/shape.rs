//! The *shape* of a column of text: what its values have been, at every depth, and so its type.

use std::sync::Arc;

use arrow_schema::{DataType, Field};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::json::{items, members, text};
use super::time::moment;
use crate::limits::{MAX_COLUMNS, MAX_NESTING, MAX_SPARSE_MEMBERS, MAX_STRUCT_FIELDS};

/// What a column's values have been. One of CSV has only `cells`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Shape {
    pub cells: Evidence,
    item: Option<Box<Shape>>,
    pub members: Option<Box<IndexMap<String, Shape>>>,
    /// In place of `members`, once the objects are known to be maps: the shape of all their values.
    values: Option<Box<Shape>>,
    /// The objects, and the members that they have in all.
    objects: u64,
    filled: u64,
    /// The object that last had this member.
    last_object: u64,
}

/// What is counted while shapes are found.
#[derive(Default)]
pub struct Tally {
    pub line: u64,
    /// The top member that is being looked at.
    pub column: Option<String>,
    objects: u64,
    plain: String,
}

impl Shape {
    pub fn of_cells(cells: Evidence) -> Self {
        Self { cells, ..Self::default() }
    }

    /// The value in a `key=value` folder above a file.
    pub fn of_folder(value: Option<&str>, file: &std::path::Path) -> Self {
        let mut cells = Evidence::default();
        match value {
            Some(value) if is_written_by_a_program(value) => {
                cells.add(value, 0, &mut String::new())
            }
            Some(value) => cells.add_text(value, 0),
            None => {}
        }
        cells.settle(Some(false), false);
        cells.first_odd.iter_mut().for_each(|odd| odd.path = file.display().to_string());
        Self::of_cells(cells)
    }

    /// Takes a line. Of its members that are not `wanted`, only the names are kept.
    pub fn add_object(
        &mut self,
        object: &str,
        depth: usize,
        wanted: &dyn Fn(&str) -> bool,
        tally: &mut Tally,
    ) -> Result<(), String> {
        tally.objects += 1;
        self.objects += 1;
        let (known, number) = (self.members.get_or_insert_default(), tally.objects);
        for (place, (name, value)) in members(object)?.into_iter().enumerate() {
            // Objects mostly have their members in one order.
            let in_place = known.get_index(place).is_some_and(|(known, _)| *known == name);
            let index = if in_place { Some(place) } else { known.get_index_of(&*name) };
            let index =
                index.unwrap_or_else(|| known.insert_full(name.to_string(), Self::default()).0);
            self.filled += 1;
            let member = &mut known[index];
            let outcome = match std::mem::replace(&mut member.last_object, number) == number {
                true => Err(format!("an object has {name:?} twice")),
                false if wanted(&name) => member.add(value, depth + 1, tally),
                false => Ok(()),
            };
            outcome.inspect_err(|_| tally.column = Some(name.into_owned()))?;
        }
        Ok(())
    }

    fn add(&mut self, value: &str, depth: usize, tally: &mut Tally) -> Result<(), String> {
        match value.as_bytes().first() {
            Some(b'{' | b'[') if depth >= MAX_NESTING => {
                return Err(format!("it nests deeper than the limit of {MAX_NESTING}"));
            }
            Some(b'{') => self.add_object(value, depth, &|_| true, tally)?,
            Some(b'[') => {
                let item = self.item.get_or_insert_default();
                items(value)?.try_for_each(|value| item.add(value, depth + 1, tally))?;
            }
            Some(b'"') => self.cells.add_text(&text(value)?, tally.line),
            Some(b'n') => {}
            _ => self.cells.add_number(&text(value)?, tally.line, &mut tally.plain),
        }
        Ok(())
    }

    pub fn merge(&mut self, later: Self) {
        self.cells.merge(later.cells);
        if let Some(item) = later.item {
            self.item.get_or_insert_default().merge(*item);
        }
        if let Some(members) = later.members {
            let known = self.members.get_or_insert_default();
            members
                .into_iter()
                .for_each(|(name, member)| known.entry(name).or_default().merge(member));
        }
        if let Some(values) = later.values {
            self.values.get_or_insert_default().merge(*values);
        }
        self.objects += later.objects;
        self.filled += later.filled;
    }

    /// Finds the maps among the columns of a table, which keeps its shape small.
    pub fn bound_columns(&mut self) -> Result<(), String> {
        let columns = self.members.iter_mut().flat_map(|members| members.values_mut());
        if columns.map(Self::find_maps).sum::<usize>() > MAX_COLUMNS {
            return Err(format!(
                "its objects have more keys than the limit of {MAX_COLUMNS} columns"
            ));
        }
        Ok(())
    }

    /// Takes objects for maps if their keys are data, such as ids, and no names. Gives the number of
    /// fields that the type then has.
    pub fn find_maps(&mut self) -> usize {
        let members = self.members.iter_mut().flat_map(|members| members.values_mut());
        let mut fields: usize = members.map(Self::find_maps).sum();
        let keys = self.members.as_ref().map_or(0, |members| members.len());
        let is_sparse = keys > MAX_SPARSE_MEMBERS && 10 * self.filled < self.objects * keys as u64;
        if is_sparse || fields > MAX_STRUCT_FIELDS || self.values.is_some() {
            let values = self.values.get_or_insert_default();
            for member in self.members.take().into_iter().flat_map(|members| members.into_values())
            {
                values.merge(member);
            }
            fields = values.find_maps();
        }
        (fields + self.item.as_mut().map_or(0, |item| item.find_maps())).max(1)
    }

    /// Calls `visit` on the values at every depth.
    pub fn for_each(&mut self, visit: &mut dyn FnMut(&mut Evidence)) {
        visit(&mut self.cells);
        self.item.iter_mut().chain(&mut self.values).for_each(|inner| inner.for_each(visit));
        self.members
            .iter_mut()
            .flat_map(|members| members.values_mut())
            .for_each(|member| member.for_each(visit));
    }

    /// Values of several kinds are kept as text. So is `{}`, which Parquet cannot hold.
    pub fn data_type(&self, day_first: Option<bool>) -> DataType {
        if let Some(values) = &self.values {
            if !self.cells.is_empty() || self.item.is_some() {
                return DataType::Utf8;
            }
            let key = Field::new("key", DataType::Utf8, false);
            let value = Field::new("value", values.data_type(None), true);
            return DataType::Map(
                Arc::new(Field::new_struct("key_value", vec![key, value], false)),
                false,
            );
        }
        match (self.cells.is_empty(), &self.item, &self.members) {
            (_, None, None) => self.cells.data_type(day_first),
            (true, Some(item), None) => DataType::new_list(item.data_type(None), true),
            (true, None, Some(members)) if !members.is_empty() => DataType::Struct(
                members
                    .iter()
                    .map(|(name, member)| Field::new(name, member.data_type(None), true))
                    .collect(),
            ),
            _ => DataType::Utf8,
        }
    }
}

/// Whether a folder's value is spelled as programs spell a number, a date or a truth value. Any
/// other, such as `1.10`, `1e5`, `1,234` or `2024.1.2`, was text to its writer.
fn is_written_by_a_program(value: &str) -> bool {
    let is_integer = value.parse::<i128>().is_ok_and(|number| number.to_string() == value);
    let is_float = value.contains('.')
        && value.parse::<f64>().is_ok_and(|number| format!("{number:?}") == value);
    let is_iso_date = matches!(value.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..])
        && moment(value, None).is_some();
    let is_word = ["", "true", "false", "True", "False", "NaN"].contains(&value);
    is_integer || is_float || is_iso_date || is_word
}
