//! Turns a column's text into values of its type, and fails rather than change one.

use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, LargeStringArray, NullArray, PrimitiveArray,
};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer};
use arrow_cast::cast;
use arrow_schema::{DataType, TimeUnit};

use super::fault::shown;
use super::number::{normalise, short_decimal};
use super::time::{DAY_NANOS, iso_days, moment};

/// How a column's numbers and dates are written.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub comma: bool,
    pub day_first: Option<bool>,
}

/// Gives a column of a plain type, or the row of the first value that does not fit it.
pub fn parse_column<'a>(
    cells: impl ExactSizeIterator<Item = Option<&'a str>> + Clone,
    to: &DataType,
    Style { comma, day_first }: Style,
) -> Result<ArrayRef, usize> {
    let plain = &mut String::new();
    let typed = cells.clone().map(|cell| cell.map(str::trim_ascii).filter(|cell| !cell.is_empty()));
    let array: ArrayRef = match to {
        DataType::LargeUtf8 | DataType::LargeBinary => Arc::new(LargeStringArray::from_iter(cells)),
        DataType::Null => {
            return typed
                .clone()
                .position(|cell| cell.is_some())
                .map_or(Ok(Arc::new(NullArray::new(cells.len()))), Err);
        }
        DataType::UInt64 => each::<UInt64Type>(typed, |text| {
            normalise(text, comma, plain).and_then(|_| whole(plain))
        })?,
        _ if to.is_integer() => each::<Int64Type>(typed, |text| {
            text.parse().ok().or_else(|| normalise(text, comma, plain).and_then(|_| whole(plain)))
        })?,
        _ if to.is_floating() => each::<Float64Type>(typed, |text| {
            let is_finite = |value: &f64| value.is_finite();
            short_decimal(text)
                .or_else(|| text.parse().ok())
                .filter(|_| !comma)
                .filter(is_finite)
                .or_else(|| {
                    let number = normalise(text, comma, plain)?;
                    plain.parse().ok().filter(|value| number.is_word || is_finite(value))
                })
        })?,
        DataType::Date32 | DataType::Date64 => each::<Date32Type>(typed, |text| {
            iso_days(text).or_else(|| {
                let found = moment(text, day_first).filter(|found| !found.has_zone)?;
                exactly(found.nanos, DAY_NANOS)?.try_into().ok()
            })
        })?,
        DataType::Timestamp(unit, zone) => {
            let nanos = match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1000,
                TimeUnit::Nanosecond => 1,
            };
            each::<Int64Type>(typed, |text| {
                exactly(
                    moment(text, day_first).filter(|found| found.has_zone == zone.is_some())?.nanos,
                    nanos,
                )
            })?
        }
        &(DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale)) => {
            // Arrow's cast would round.
            let fits = |plain: &str| {
                plain
                    .split_once('.')
                    .is_none_or(|(_, part)| part.trim_end_matches('0').len() as i64 <= scale.into())
            };
            let texts = typed.enumerate().map(|(row, cell)| {
                let exact = |text| {
                    normalise(text, comma, plain)
                        .filter(|number| !number.has_exponent && fits(plain))
                        .map(|_| plain.clone())
                };
                cell.map(exact).map(|found| found.ok_or(row)).transpose()
            });
            Arc::new(texts.collect::<Result<LargeStringArray, _>>()?)
        }
        _ => Arc::new(LargeStringArray::from_iter(typed)),
    };
    // What does not fit becomes null in this cast.
    let converted = cast(&array, to).map_err(|_| 0usize)?;
    match converted.null_count() == array.null_count() {
        true => crate::schema::overflow(&array, &converted).map_or(Ok(converted), Err),
        false => Err((0..array.len())
            .find(|row| array.is_valid(*row) && converted.is_null(*row))
            .unwrap_or(0)),
    }
}

fn exactly(nanos: i128, unit: i128) -> Option<i64> {
    i64::try_from(nanos / unit).ok().filter(|count| i128::from(*count) * unit == nanos)
}

/// Tools that have no nulls among integers write `12.0`.
fn whole<T: std::str::FromStr>(plain: &str) -> Option<T> {
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

fn each<'a, T: ArrowPrimitiveType>(
    cells: impl ExactSizeIterator<Item = Option<&'a str>>,
    mut parse: impl FnMut(&'a str) -> Option<T::Native>,
) -> Result<ArrayRef, usize> {
    let (mut values, mut nulls) = (Vec::with_capacity(cells.len()), Vec::new());
    for cell in cells {
        let row = values.len();
        values.push(match cell {
            Some(text) => parse(text).ok_or(row)?,
            None => {
                nulls.push(row);
                T::Native::default()
            }
        });
    }
    let nulls = null_buffer(values.len(), &nulls);
    Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls)))
}

fn null_buffer(rows: usize, nulls: &[usize]) -> Option<NullBuffer> {
    nulls.first()?;
    let mut valid = BooleanBufferBuilder::new(rows);
    valid.append_n(rows, true);
    nulls.iter().for_each(|row| valid.set_bit(*row, false));
    Some(NullBuffer::new(valid.finish()))
}

#[inline]
pub fn is_null(cell: &str, nulls: &[String]) -> bool {
    if nulls.is_empty() {
        cell.is_empty()
    } else {
        nulls.iter().any(|null| null == cell.trim_ascii())
    }
}

pub fn misfit(value: Option<&str>, to: &DataType) -> String {
    format!(
        "{} does not fit {to}; look at --types, --null, --decimal and --date-order",
        shown(value.unwrap_or_default())
    )
}
