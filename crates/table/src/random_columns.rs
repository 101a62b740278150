//! Nested columns of random shapes, for tests.

use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{Field, FieldRef};
use fastrand::Rng;

/// A nested column of plain types. Its nulls cover items, and its arrays are slices of longer ones.
/// Only `with_rare_leaves` does it have types that the parquet crate must encode.
pub fn nested(random: &mut Rng, len: usize, with_rare_leaves: bool) -> ArrayRef {
    let depth = random.usize(1..4);
    Maker { random, with_rare_leaves }.array(len, depth, true)
}

struct Maker<'a> {
    random: &'a mut Rng,
    with_rare_leaves: bool,
}

impl Maker<'_> {
    fn array(&mut self, len: usize, depth: usize, is_nullable: bool) -> ArrayRef {
        let skipped = self.random.usize(..3);
        let all = skipped + len + self.random.usize(..2);
        let share = if is_nullable { self.random.choice([0, 0, 2, 30, 100]).unwrap() } else { 0 };
        let nulls = (share > 0).then(|| (0..all).map(|_| self.random.u8(..100) >= share).collect());
        let whole = if depth == 0 { self.leaf(all, nulls) } else { self.parent(all, depth, nulls) };
        whole.slice(skipped, len)
    }

    fn child(&mut self, name: &str, len: usize, parents_depth: usize) -> (FieldRef, ArrayRef) {
        let (depth, is_nullable) = (self.random.usize(..parents_depth), self.random.u8(..4) > 0);
        let array = self.array(len, depth, is_nullable);
        let is_nullable = is_nullable || array.data_type().is_null();
        (Arc::new(Field::new(name, array.data_type().clone(), is_nullable)), array)
    }

    fn parent(&mut self, len: usize, depth: usize, nulls: Option<NullBuffer>) -> ArrayRef {
        let longest = self.random.choice([0, 1, 4, if depth == 1 { 40 } else { 6 }]).unwrap();
        let lengths = Vec::from_iter((0..len).map(|_| self.random.usize(..=longest)));
        let item_count = lengths.iter().sum();
        match self.random.u8(..5) {
            0 => {
                let (item, items) = self.child("item", item_count, depth);
                Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), items, nulls))
            }
            1 => {
                let (item, items) = self.child("item", item_count, depth);
                let offsets = OffsetBuffer::from_lengths(lengths);
                Arc::new(LargeListArray::new(item, offsets, items, nulls))
            }
            2 => {
                let size = longest.max(1);
                let (item, items) = self.child("item", len * size, depth);
                Arc::new(FixedSizeListArray::new(item, size as i32, items, nulls))
            }
            3 => {
                let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(0..item_count as i64));
                let key = Arc::new(Field::new("key", keys.data_type().clone(), false));
                let entries =
                    StructArray::from(vec![(key, keys), self.child("value", item_count, depth)]);
                let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
                let offsets = OffsetBuffer::from_lengths(lengths);
                Arc::new(MapArray::new(entry, offsets, entries, nulls, false))
            }
            _ => {
                let members = ["a", "b"].map(|name| self.child(name, len, depth));
                let (fields, members): (Vec<_>, _) = members.into_iter().unzip();
                Arc::new(StructArray::new(fields.into(), members, nulls))
            }
        }
    }

    fn leaf(&mut self, len: usize, nulls: Option<NullBuffer>) -> ArrayRef {
        let most = self.random.choice([2, 50, i64::MAX]).unwrap();
        let numbers = Vec::from_iter((0..len).map(|_| self.random.i64(-most..most)));
        let numbers = numbers.iter().copied();
        match self.random.u8(..if self.with_rare_leaves { 8 } else { 5 }) {
            0 => Arc::new(Int64Array::new(numbers.collect(), nulls)),
            1 => Arc::new(Int16Array::new(numbers.map(|number| number as i16).collect(), nulls)),
            2 => Arc::new(Float32Array::new(numbers.map(|n| n as f32 + 0.5).collect(), nulls)),
            3 => Arc::new(BooleanArray::new(numbers.map(|number| number > 0).collect(), nulls)),
            4 => {
                let text = |number: i64| number.to_string().repeat(number as usize % 5);
                let (offsets, text, _) =
                    LargeStringArray::from_iter_values(numbers.map(text)).into_parts();
                Arc::new(LargeStringArray::new(offsets, text, nulls))
            }
            5 => Arc::new(NullArray::new(len)),
            6 => Arc::new(Decimal128Array::new(numbers.map(i128::from).collect(), nulls)),
            _ => {
                let bytes = Buffer::from_iter(numbers.flat_map(|number| [number as u8; 3]));
                Arc::new(FixedSizeBinaryArray::new(3, bytes, nulls))
            }
        }
    }
}
