//! States the bounds of floats in the order that every reader knows.
//!
//! The parquet crate declares IEEE 754's total order for floats, and has no setting for it. Polars
//! up to 1.41 cannot open such a file, and pyarrow ignores its bounds. So a part declares the older
//! *type-defined* order, and keeps to its rules: a bound is never NaN, a least zero is -0.0, and a
//! greatest zero is +0.0.

use arrow_array::ArrowPrimitiveType;
use arrow_array::types::Float16Type;
use parquet::basic::LogicalType;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::FixedLenByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::statistics::{Statistics, ValueStatistics};

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// A column's order in Thrift's compact encoding: a union whose member is an empty struct.
const TYPE_DEFINED_ORDER: [u8; 3] = [0x1c, 0, 0];
const TOTAL_ORDER: [u8; 3] = [0x2c, 0, 0];
/// What follows the list of orders: the end of the footer, its length, and `PAR1`.
const TRAILER_BYTES: usize = 1 + 4 + 4;

/// Changes the orders at the `end` of a file, where they are the footer's last field.
pub fn declare_type_defined_order(end: &mut [u8], leaves: usize) -> Result<()> {
    let misplaced = || ParquetError::General("the footer does not end with its orders".to_owned());
    let start = end.len().checked_sub(3 * leaves + TRAILER_BYTES).ok_or_else(misplaced)?;
    let (orders, _) = end[start..][..3 * leaves].as_chunks_mut();
    if !orders.iter().all(|order| [TYPE_DEFINED_ORDER, TOTAL_ORDER].contains(order)) {
        return Err(misplaced());
    }
    orders.fill(TYPE_DEFINED_ORDER);
    Ok(())
}

/// Gives statistics of floats the rules of the type-defined order. Others stay as they are.
pub fn type_defined(statistics: Statistics) -> Statistics {
    match statistics {
        Statistics::Float(stated) => Statistics::Float(mended(&stated, |v| (*v).into(), -0.0, 0.0)),
        Statistics::Double(stated) => Statistics::Double(mended(&stated, |v| *v, -0.0, 0.0)),
        other => other,
    }
}

/// Does the same for a chunk that the parquet crate has encoded.
pub fn mend_chunk(chunk: &mut ColumnCloseResult) -> Result<()> {
    let is_half = chunk.metadata.column_descr().logical_type_ref() == Some(&LogicalType::Float16);
    let statistics = match chunk.metadata.statistics() {
        Some(Statistics::FixedLenByteArray(stated)) if is_half => {
            let value = |bytes: &FixedLenByteArray| {
                bytes.data().try_into().map_or(f64::NAN, |bits| Half::from_le_bytes(bits).into())
            };
            let stored = |zero: Half| FixedLenByteArray::from(zero.to_le_bytes().to_vec());
            let (negative, positive) = (stored(Half::NEG_ZERO), stored(Half::ZERO));
            Statistics::FixedLenByteArray(mended(stated, value, negative, positive))
        }
        Some(stated @ (Statistics::Float(_) | Statistics::Double(_))) => {
            type_defined(stated.clone())
        }
        _ => return Ok(()),
    };
    chunk.metadata = chunk.metadata.clone().into_builder().set_statistics(statistics).build()?;
    // The bounds of its pages are in the total order too.
    chunk.column_index = None;
    Ok(())
}

/// Readers differ on where NaN belongs, so values that include one have no bounds.
fn mended<T: Clone>(
    stated: &ValueStatistics<T>,
    value: impl Fn(&T) -> f64,
    negative_zero: T,
    positive_zero: T,
) -> ValueStatistics<T> {
    let nulls = stated.null_count_opt();
    let has_nan = stated.nan_count_opt().is_some_and(|nans| nans > 0);
    match stated.min_opt().zip(stated.max_opt()) {
        Some((least, greatest)) if !has_nan && value(least) <= value(greatest) => {
            let least = if value(least) == 0.0 { negative_zero } else { least.clone() };
            let greatest = if value(greatest) == 0.0 { positive_zero } else { greatest.clone() };
            ValueStatistics::new(Some(least), Some(greatest), None, nulls, false)
                .with_nan_count(Some(0))
        }
        _ => ValueStatistics::new(None, None, None, nulls, false),
    }
}
