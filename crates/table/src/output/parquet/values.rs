//! The kinds of value that our own encoder has, with their plain encoding and their bounds.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Int32Type};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::DataType;
use parquet::basic::Type as Physical;
use parquet::errors::{ParquetError, Result};
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::dictionary::{Dictionary, word};
use super::statistics::{NumberBounds, Order, StringBounds};
use crate::coded::{Coded, as_coded};
use crate::cut::span_bytes;
use crate::shard::{fixed_values, varying_parts};

/// What is known of a chunk's values. Its methods take arrays without nulls. Only [`as_stored`](Self::as_stored)
/// and [`index`](Self::index) take coded ones.
pub enum Values {
    /// With whether there has been a false one, and a true one.
    Booleans([bool; 2]),
    /// With their stored width, 4 or 8.
    Numbers(usize, NumberBounds),
    /// With their bytes in all.
    Strings(usize, StringBounds),
}

impl Values {
    /// `None` for a type that this encoder does not have.
    pub fn new(plain: &DataType, stored: Physical) -> Option<Self> {
        let integer = if plain.is_unsigned_integer() { Order::Unsigned } else { Order::Signed };
        let numbers = |order, width| Self::Numbers(width, NumberBounds::new(order, width));
        Some(match (plain, plain.primitive_width(), stored) {
            (DataType::Boolean, _, Physical::BOOLEAN) => Self::Booleans([false; 2]),
            (DataType::LargeUtf8 | DataType::LargeBinary, ..) => {
                Self::Strings(0, StringBounds::default())
            }
            (DataType::Decimal64(..), _, Physical::INT32)
            | (_, Some(1 | 2 | 4), Physical::INT32) => numbers(integer, 4),
            (_, Some(8), Physical::INT64) => numbers(integer, 8),
            (_, Some(4), Physical::FLOAT) => numbers(Order::Float, 4),
            (_, Some(8), Physical::DOUBLE) => numbers(Order::Float, 8),
            _ => return None,
        })
    }

    /// Gives values their stored width, and counts the bytes of strings.
    pub fn as_stored(&mut self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(match (self, values.data_type().primitive_width()) {
            (Self::Numbers(4, _), Some(8)) => {
                let beyond = |_| {
                    ParquetError::General(format!(
                        "a value is too large for its type {}",
                        values.data_type()
                    ))
                };
                let decimals = values.as_primitive::<Decimal64Type>();
                Arc::new(
                    decimals.try_unary::<_, Int32Type, _>(|value| {
                        i32::try_from(value).map_err(beyond)
                    })?,
                )
            }
            (Self::Numbers(..), Some(1 | 2)) => arrow_cast::cast(values, &DataType::Int32)?,
            (Self::Numbers(..) | Self::Booleans(_), _) => values.clone(),
            (Self::Strings(bytes, _), _) => {
                *bytes += span_bytes(values, 0, values.len()) - 4 * values.len();
                values.clone()
            }
        })
    }

    /// Appends each value's entry in the dictionary. Booleans have none.
    pub fn index(&self, values: &ArrayRef, dictionary: &mut Dictionary, indices: &mut Vec<u32>) {
        fn numbers<const N: usize>(
            values: &ArrayRef,
            dictionary: &mut Dictionary,
            indices: &mut Vec<u32>,
        ) {
            let bytes = fixed_values(values, N);
            let numbers = bytes.as_chunks::<N>().0.iter();
            indices.extend(numbers.map(|number| dictionary.number::<N>(word(number))));
        }
        match self {
            Self::Booleans(_) => {}
            Self::Numbers(4, _) => numbers::<4>(values, dictionary, indices),
            Self::Numbers(..) => numbers::<8>(values, dictionary, indices),
            Self::Strings(..) => {
                if let Some(coded) = as_coded(values) {
                    return recode(coded, dictionary, indices);
                }
                let (offsets, text) = varying_parts(values);
                let text = text.as_slice();
                indices.extend(offsets.windows(2).map(|ends| {
                    dictionary.string(&text[ends[0] as usize..], (ends[1] - ends[0]) as usize)
                }));
            }
        }
    }

    /// Appends a page's values in the plain encoding, and widens the bounds to them.
    pub fn put_plain(&mut self, slices: &[ArrayRef], page: &mut Vec<u8>) {
        match self {
            Self::Booleans(seen) => {
                let mut bits = BooleanBufferBuilder::new(0);
                for values in slices {
                    add_booleans(seen, values);
                    bits.append_buffer(values.as_boolean().values());
                }
                super::hybrid::put_bits(page, &bits);
            }
            Self::Numbers(width, bounds) => {
                for values in slices {
                    let bytes = fixed_values(values, *width);
                    bounds.add_plain(&bytes);
                    page.extend_from_slice(&bytes);
                }
            }
            Self::Strings(_, bounds) => {
                for values in slices {
                    bounds.add(strings(values).inspect(|string| {
                        page.extend_from_slice(&(string.len() as u32).to_le_bytes());
                        page.extend_from_slice(string);
                    }));
                }
            }
        }
    }

    /// The statistics of one page.
    pub fn page_statistics(&self, slices: &[ArrayRef], nulls: u64) -> Statistics {
        let mut page = match self {
            Self::Booleans(_) => Self::Booleans([false; 2]),
            Self::Numbers(width, bounds) => Self::Numbers(*width, bounds.emptied()),
            Self::Strings(..) => Self::Strings(0, StringBounds::default()),
        };
        for values in slices {
            match &mut page {
                Self::Booleans(seen) => add_booleans(seen, values),
                Self::Numbers(width, bounds) => bounds.add_plain(&fixed_values(values, *width)),
                Self::Strings(_, bounds) => bounds.add(strings(values)),
            }
        }
        page.statistics(nulls)
    }

    /// Widens the bounds to the entries of a dictionary that are in use.
    pub fn add_entries(&mut self, dictionary: &Dictionary, is_used: impl Fn(usize) -> bool) {
        match self {
            Self::Booleans(_) => {}
            Self::Numbers(_, bounds) => bounds.add_plain(&dictionary.plain),
            Self::Strings(_, bounds) => {
                let entries = dictionary.strings().enumerate();
                bounds.add(entries.filter(|(index, _)| is_used(*index)).map(|(_, entry)| entry));
            }
        }
    }

    /// The bytes of all values, if they are strings.
    pub fn text_bytes(&self) -> Option<i64> {
        if let Self::Strings(bytes, _) = self { Some(*bytes as i64) } else { None }
    }

    pub fn statistics(self, nulls: u64) -> Statistics {
        match self {
            Self::Booleans([has_false, has_true]) => {
                let (least, greatest) =
                    (has_false || has_true).then_some((!has_false, has_true)).unzip();
                Statistics::Boolean(ValueStatistics::new(least, greatest, None, Some(nulls), false))
            }
            Self::Numbers(_, bounds) => bounds.finish(nulls),
            Self::Strings(_, bounds) => bounds.finish(nulls),
        }
    }
}

/// Looks each code up only once.
fn recode(coded: &Coded, dictionary: &mut Dictionary, indices: &mut Vec<u32>) {
    const UNSEEN: u32 = u32::MAX;
    let (offsets, text) = varying_parts(coded.values());
    let mut entries = vec![UNSEEN; coded.values().len()];
    indices.extend(coded.keys().values().iter().map(|code| {
        let code = *code as usize;
        if entries[code] == UNSEEN {
            let (start, end) = (offsets[code] as usize, offsets[code + 1] as usize);
            entries[code] = dictionary.string(&text[start..], end - start);
        }
        entries[code]
    }));
}

fn add_booleans([has_false, has_true]: &mut [bool; 2], values: &ArrayRef) {
    let trues = values.as_boolean().true_count();
    *has_false |= trues < values.len();
    *has_true |= trues > 0;
}

fn strings(values: &ArrayRef) -> impl Iterator<Item = &[u8]> {
    let (offsets, text) = varying_parts(values);
    let text = text.as_slice();
    offsets.windows(2).map(move |ends| &text[ends[0] as usize..ends[1] as usize])
}
