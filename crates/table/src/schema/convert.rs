//! Converts columns between types, and fails rather than change a value.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Decimal128Type};
use arrow_array::{
    Array, ArrayRef, IntervalDayTimeArray, IntervalYearMonthArray, StructArray, make_array,
    new_null_array,
};
use arrow_buffer::IntervalDayTime;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, IntervalUnit};

fn cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Converts a column to a type that [`common_type`](super::unify::common_type) found for it.
pub fn convert(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let from = column.data_type();
    if from == to {
        return Ok(column.clone());
    }
    if from.is_null() {
        return Ok(new_null_array(to, column.len()));
    }
    if let DataType::Interval(_) = from {
        return as_parquet_intervals(column);
    }
    // Members match by name.
    if let (Some(record), DataType::Struct(fields)) = (column.as_struct_opt(), to) {
        let own = super::names::Members::new(record.fields(), fields);
        let members = fields.iter().map(|field| match own.find(field.name()) {
            Some(place) => convert(record.column(place), field.data_type()),
            None => Ok(new_null_array(field.data_type(), record.len())),
        });
        let (members, nulls) = (members.collect::<Result<_, _>>()?, record.nulls().cloned());
        return Ok(Arc::new(StructArray::try_new_with_length(
            fields.clone(),
            members,
            nulls,
            record.len(),
        )?));
    }
    if let (
        DataType::List(_)
        | DataType::LargeList(_)
        | DataType::FixedSizeList(..)
        | DataType::Map(..),
        [items],
    ) = (from, &super::children(to)[..])
    {
        // A slice would bring all the items of its whole.
        let rows = arrow_array::UInt32Array::from_iter_values(0..column.len() as u32);
        let data = arrow_select::take::take(column, &rows, None)?.to_data();
        let converted = convert(&make_array(data.child_data()[0].clone()), items)?;
        let same_kind = match (from, to.clone()) {
            (DataType::List(_), DataType::LargeList(item)) => DataType::List(item),
            (_, to) => to,
        };
        let rebuilt =
            data.into_builder().data_type(same_kind).child_data(vec![converted.to_data()]);
        return cast(&make_array(rebuilt.build()?), to);
    }
    // Encoded numbers are checked like any others.
    let values = match from {
        DataType::Dictionary(_, values) => Some(&**values),
        DataType::RunEndEncoded(_, values) => Some(values.data_type()),
        _ => None,
    };
    if let Some(values) = values.filter(|values| values.is_primitive()) {
        return convert(&cast(column, values)?, to);
    }
    // Arrow's own cast trusts the declared precision, and panics on a value beyond it.
    if let (&DataType::Decimal128(precision @ ..=18, scale), DataType::Decimal64(..)) = (from, to) {
        let beyond = |_| ArrowError::CastError(format!("a value is too large for its type {from}"));
        let narrow = column
            .as_primitive::<Decimal128Type>()
            .try_unary::<_, Decimal64Type, _>(|value| i64::try_from(value).map_err(beyond))?;
        let narrow: ArrayRef = Arc::new(narrow.with_precision_and_scale(precision, scale)?);
        return convert(&narrow, to);
    }
    let converted = cast(column, to)?;
    if !is_exact(&column.to_data(), &converted.to_data()) {
        return Err(ArrowError::CastError(format!(
            "a value of type {from} does not fit {to} exactly"
        )));
    }
    Ok(converted)
}

/// Converts a column that is not text to a type that the user chose. Only a float may round a value.
pub fn retype(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let (from, converted) = (&super::plain_type(column.data_type()), cast(column, to)?);
    let fits = match to {
        _ if from == to || from.is_null() => true,
        DataType::LargeUtf8 | DataType::Float64 => true,
        DataType::Float32 => overflow(&cast(column, &DataType::Float64)?, &converted).is_none(),
        _ => cast(&converted, from)?.to_data() == cast(column, from)?.to_data(),
    };
    match fits {
        true => Ok(converted),
        false => {
            Err(ArrowError::CastError(format!("a value of type {from} does not fit {to} exactly")))
        }
    }
}

/// Spells UUIDs in the usual way: in lower case, with hyphens.
pub fn uuids_as_text(uuids: &arrow_array::FixedSizeBinaryArray) -> ArrayRef {
    let spell = |bytes: &[u8]| {
        let hex = format!("{:032x}", u128::from_be_bytes(bytes.try_into().ok()?));
        Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    };
    Arc::new(arrow_array::LargeStringArray::from_iter(uuids.iter().map(|uuid| spell(uuid?))))
}

/// The first row in which a double has become an infinite `Float32`.
pub fn overflow(doubles: &ArrayRef, narrow: &ArrayRef) -> Option<usize> {
    let doubles = doubles.as_primitive_opt::<arrow_array::types::Float64Type>()?;
    let mut pairs =
        doubles.iter().zip(narrow.as_primitive_opt::<arrow_array::types::Float32Type>()?);
    pairs.position(|(wide, narrow)| {
        wide.is_some_and(f64::is_finite) && narrow.is_some_and(f32::is_infinite)
    })
}

/// Months, days and milliseconds.
fn as_parquet_intervals(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let whole = cast(column, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let values =
        whole.as_primitive::<arrow_array::types::IntervalMonthDayNanoType>().iter().map(|value| {
            let Some(value) = value else { return Ok(None) };
            let millis = i32::try_from(value.nanoseconds / 1_000_000)
                .ok()
                .filter(|_| value.nanoseconds % 1_000_000 == 0);
            let millis = millis
                .ok_or(ArrowError::CastError("intervals are kept to the millisecond".to_owned()))?;
            Ok(Some([value.months, value.days, millis].map(i32::to_le_bytes).concat()))
        });
    let values = values.collect::<Result<Vec<_>, ArrowError>>()?;
    Ok(Arc::new(arrow_array::FixedSizeBinaryArray::try_from_sparse_iter_with_size(
        values.into_iter(),
        12,
    )?))
}

/// A cast to a float rounds in silence, and one between durations may give null.
fn is_exact(before: &ArrayData, after: &ArrayData) -> bool {
    let (from, to) = (before.data_type(), after.data_type());
    if from.is_nested() {
        return before
            .child_data()
            .iter()
            .zip(after.child_data())
            .all(|(before, after)| is_exact(before, after));
    }
    let may_lose = from.is_integer() && to.is_floating() || from.is_temporal();
    from == to
        || !may_lose
        || cast(&make_array(after.clone()), from).is_ok_and(|back| back.to_data() == *before)
}

/// Gives a plain column its declared type again.
pub fn restore(column: &ArrayRef, declared: &DataType) -> Result<ArrayRef, ArrowError> {
    let DataType::Interval(unit) = declared else { return cast(column, declared) };
    let lossy = || ArrowError::CastError(format!("an interval does not fit Arrow's {declared}"));
    let intervals = column.as_fixed_size_binary().iter().map(|value| {
        value.map(|bytes| std::array::from_fn(|part| i32::from_le_bytes(bytes.as_chunks().0[part])))
    });
    Ok(match unit {
        IntervalUnit::YearMonth => Arc::new(
            intervals
                .map(|value| value.map(|[months, _, _]: [i32; 3]| months))
                .collect::<IntervalYearMonthArray>(),
        ),
        IntervalUnit::MonthDayNano => {
            let whole = |[months, days, millis]: [i32; 3]| {
                arrow_buffer::IntervalMonthDayNano::new(months, days, i64::from(millis) * 1_000_000)
            };
            Arc::new(
                intervals
                    .map(|value| value.map(whole))
                    .collect::<arrow_array::IntervalMonthDayNanoArray>(),
            )
        }
        IntervalUnit::DayTime => {
            let day_time = |[months, days, millis]: [i32; 3]| {
                (months == 0).then(|| IntervalDayTime::new(days, millis)).ok_or_else(lossy)
            };
            Arc::new(
                intervals
                    .map(|value| value.map(day_time).transpose())
                    .collect::<Result<IntervalDayTimeArray, _>>()?,
            )
        }
    })
}
