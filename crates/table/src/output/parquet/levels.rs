//! Takes a nested column apart into its leaves, with Parquet's repetition and definition levels.
//!
//! A leaf has an *entry* for each of its values, and one for each null or empty list on the way to it.
//! An entry's repetition level says which of the lists above it goes on, and its definition level says
//! how far down the way it gets.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_schema::DataType;
use parquet::basic::Repetition;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::Type;

use super::hybrid;
use crate::lists;

/// In place of the definition level of an entry that has met no null or empty list so far. It is
/// above any real level, and is written as the leaf's greatest.
const PRESENT: u8 = u8::MAX;

/// The entries of one page, at one depth of a column.
#[derive(Clone)]
pub struct Levels {
    repetition: Vec<u8>,
    definition: Vec<u8>,
    most_repetition: u8,
    most_definition: u8,
}

/// Takes each leaf in turn: its levels, and its values that are present.
pub type LeafSink<'a> = &'a mut dyn FnMut(&Levels, &[ArrayRef]) -> Result<()>;

/// Gives `sink` the leaves of a column that is stored as `stored`.
pub fn shred(stored: &Type, slices: &[ArrayRef], sink: LeafSink<'_>) -> Result<()> {
    let rows = slices.iter().map(|slice| slice.len()).sum();
    let mut levels = Levels {
        repetition: vec![0; rows],
        definition: vec![PRESENT; rows],
        most_repetition: 0,
        most_definition: 0,
    };
    descend(stored, slices, &mut levels, sink)
}

/// The slices have one value for each present entry. It leaves `levels` unchanged.
fn descend(
    stored: &Type,
    slices: &[ArrayRef],
    levels: &mut Levels,
    sink: LeafSink<'_>,
) -> Result<()> {
    let has_nulls = slices.iter().any(|slice| slice.null_count() > 0);
    if stored.get_basic_info().repetition() != Repetition::OPTIONAL {
        if has_nulls {
            let name = stored.name();
            return Err(ParquetError::General(format!("{name:?} must not be null, but is")));
        }
        return descend_present(stored, slices, levels, sink);
    }
    if has_nulls {
        // A null list has no items, so it can stay without any copy.
        let present = match slices[0].data_type() {
            DataType::List(_) | DataType::LargeList(_) | DataType::Map(..) => slices.to_vec(),
            _ => slices.iter().map(without_nulls).collect::<Result<_>>()?,
        };
        return descend_present(stored, &present, &mut levels.with_nulls(slices), sink);
    }
    levels.most_definition += 1;
    let written = descend_present(stored, slices, levels, sink);
    levels.most_definition -= 1;
    written
}

/// Like [`descend`], once the nulls of this depth are in the levels. Only lists still have them.
fn descend_present(
    stored: &Type,
    slices: &[ArrayRef],
    levels: &mut Levels,
    sink: LeafSink<'_>,
) -> Result<()> {
    if stored.is_primitive() {
        return sink(levels, slices);
    }
    if let DataType::Struct(_) = slices[0].data_type() {
        for (place, member) in stored.get_fields().iter().enumerate() {
            let members = slices.iter().map(|slice| slice.as_struct().column(place).clone());
            descend(member, &Vec::from_iter(members), levels, sink)?;
        }
        return Ok(());
    }
    let parts = slices.iter().filter_map(|slice| lists::parts(slice).transpose());
    let (offsets, items): (Vec<_>, Vec<_>) = parts.collect::<Result<_, _>>()?;
    let lengths = slices.iter().zip(&offsets).flat_map(|(slice, offsets)| {
        let nulls = slice.nulls();
        let is_present = move |list: &usize| nulls.is_none_or(|nulls| nulls.is_valid(*list));
        (0..slice.len()).filter(is_present).map(|list| offsets.len(list))
    });
    let item_count = items.iter().map(|items| items.len()).sum();
    let mut levels = levels.of_items(lengths, item_count);
    // A map's repeated group is its entry. A list's only wraps its item.
    let repeated = &stored.get_fields()[0];
    let is_map = matches!(slices[0].data_type(), DataType::Map(..));
    let item = if is_map { repeated } else { &repeated.get_fields()[0] };
    descend(item, &items, &mut levels, sink)
}

pub fn without_nulls(slice: &ArrayRef) -> Result<ArrayRef> {
    let Some(nulls) = slice.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(slice.clone());
    };
    Ok(arrow_select::filter::filter(slice, &BooleanArray::new(nulls.inner().clone(), None))?)
}

impl Levels {
    pub fn entries(&self) -> usize {
        self.definition.len()
    }

    /// Appends them as a page begins with them.
    pub fn put(&self, page: &mut Vec<u8>) {
        hybrid::put_levels(page, &self.repetition, self.most_repetition);
        hybrid::put_levels(page, &self.definition, self.most_definition);
    }

    /// The levels below an optional field, whose values these are.
    fn with_nulls(&self, slices: &[ArrayRef]) -> Self {
        let mut below = self.clone();
        below.most_definition += 1;
        let mut present = below.definition.iter_mut().filter(|level| **level == PRESENT);
        for slice in slices {
            let Some(nulls) = slice.nulls() else {
                present.by_ref().take(slice.len()).for_each(drop);
                continue;
            };
            for (is_valid, level) in nulls.iter().zip(&mut present) {
                *level = if is_valid { PRESENT } else { self.most_definition };
            }
        }
        below
    }

    /// The levels of the items of lists, given the length of the list at each present entry.
    fn of_items(&self, mut lengths: impl Iterator<Item = usize>, item_count: usize) -> Self {
        let (most_repetition, most_definition) =
            (self.most_repetition + 1, self.most_definition + 1);
        // Most entries go on with a list. Only the first of each list, and those above, are changed.
        let mut repetition = vec![most_repetition; self.entries() + item_count];
        let mut definition = vec![PRESENT; repetition.len()];
        let mut entry = 0;
        for (&repeats, &level) in self.repetition.iter().zip(&self.definition) {
            let len = if level == PRESENT { lengths.next().unwrap_or(0) } else { 0 };
            repetition[entry] = repeats;
            definition[entry] = if len == 0 { level.min(self.most_definition) } else { PRESENT };
            entry += len.max(1);
        }
        repetition.truncate(entry);
        definition.truncate(entry);
        Self { repetition, definition, most_repetition, most_definition }
    }
}
