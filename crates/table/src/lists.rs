//! One view of Arrow's kinds of list: with 32-bit or 64-bit offsets, of a fixed size, and maps.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt64Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DataType};

/// Where the lists of an array begin among its items.
pub enum Offsets {
    Narrow(OffsetBuffer<i32>),
    Wide(OffsetBuffer<i64>),
    /// Each list has this many items.
    Even(usize),
}

impl Offsets {
    /// The place of a list's first item, counted from that of the first list.
    #[inline]
    pub fn start(&self, list: usize) -> usize {
        match self {
            Self::Narrow(offsets) => (offsets[list] - offsets[0]) as usize,
            Self::Wide(offsets) => (offsets[list] - offsets[0]) as usize,
            Self::Even(size) => list * size,
        }
    }

    /// How many items a list has.
    #[inline]
    pub fn len(&self, list: usize) -> usize {
        self.start(list + 1) - self.start(list)
    }
}

/// An array's lists with just their own items, or `None` if it has no lists.
///
/// Arrow lets a null list have items. Unless the lists are of a fixed size, those are left out, so
/// that equal rows take equal room.
pub fn parts(array: &ArrayRef) -> Result<Option<(Offsets, ArrayRef)>, ArrowError> {
    let Some((offsets, items)) = as_they_lie(array) else { return Ok(None) };
    let has_items_under_nulls = !matches!(offsets, Offsets::Even(_))
        && array
            .nulls()
            .is_some_and(|nulls| (!nulls.inner()).set_indices().any(|list| offsets.len(list) > 0));
    if has_items_under_nulls {
        let all = UInt64Array::from_iter_values(0..array.len() as u64);
        return Ok(as_they_lie(&arrow_select::take::take(array, &all, None)?));
    }
    Ok(Some((offsets, items)))
}

fn as_they_lie(array: &ArrayRef) -> Option<(Offsets, ArrayRef)> {
    let (offsets, first, items) = match array.data_type() {
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let offsets = lists.offsets();
            (Offsets::Narrow(offsets.clone()), offsets[0] as usize, lists.values().clone())
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            let offsets = lists.offsets();
            (Offsets::Wide(offsets.clone()), offsets[0] as usize, lists.values().clone())
        }
        DataType::Map(..) => {
            let (offsets, entries) = (array.as_map().offsets(), array.as_map().entries().clone());
            (Offsets::Narrow(offsets.clone()), offsets[0] as usize, Arc::new(entries) as ArrayRef)
        }
        DataType::FixedSizeList(_, size) => {
            (Offsets::Even(*size as usize), 0, array.as_fixed_size_list().values().clone())
        }
        _ => return None,
    };
    let items = items.slice(first, offsets.start(array.len()));
    Some((offsets, items))
}
