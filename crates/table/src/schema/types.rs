//! Walks and rewrites Arrow's types, and gives each its plain and its storable form.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, TimeUnit};

use crate::Format;
use crate::limits::MAX_NESTING;

/// The plain form of a declared type, apart from the narrowing of decimals.
pub fn plain_type(declared: &DataType) -> DataType {
    use DataType::*;
    rewrite(declared, &|data_type| match data_type {
        Dictionary(_, values) => plain_type(&values),
        Utf8 | Utf8View => LargeUtf8,
        Binary | BinaryView => LargeBinary,
        ListView(item) => List(item),
        LargeListView(item) => LargeList(item),
        Interval(_) => FixedSizeBinary(12),
        other => other,
    })
}

/// The column in a type that `output` can hold and other engines can read, or why there is none.
pub fn storable(field: Field, output: Format) -> Result<Field, String> {
    use DataType::*;
    let (name, for_parquet) = (field.name(), output == Format::Parquet);
    if depth(field.data_type()) > MAX_NESTING {
        return Err(format!("nests {name:?} deeper than the limit of {MAX_NESTING}"));
    }
    let stored = |part| match part {
        RunEndEncoded(_, values) => values.data_type().clone(),
        Timestamp(TimeUnit::Second, zone) if for_parquet => Timestamp(TimeUnit::Millisecond, zone),
        Time32(TimeUnit::Second) if for_parquet => Time32(TimeUnit::Millisecond),
        Date64 if for_parquet => Date32,
        Interval(arrow_schema::IntervalUnit::MonthDayNano) if for_parquet => {
            Interval(arrow_schema::IntervalUnit::DayTime)
        }
        ListView(item) if for_parquet => List(item),
        LargeListView(item) if for_parquet => LargeList(item),
        // Parquet stores these alike, and older readers reject a schema that names them.
        Utf8View if for_parquet => LargeUtf8,
        BinaryView if for_parquet => LargeBinary,
        Decimal32(precision, scale) | Decimal64(precision, scale) if for_parquet => {
            Decimal128(precision, scale)
        }
        other => other,
    };
    let data_type = rewrite(field.data_type(), &|part| match stored(part) {
        Dictionary(index, values) => Dictionary(index, Box::new(stored(*values))),
        other => other,
    });
    let is_unfit = |part: &DataType| match part {
        Union(..) | RunEndEncoded(..) => true,
        Dictionary(index, values) => {
            values.is_nested() || !index.is_integer() || matches!(**values, Dictionary(..))
        }
        Struct(fields) => fields.is_empty(),
        FixedSizeBinary(len) | FixedSizeList(_, len) => !(0..=1 << 26).contains(len),
        _ => false,
    };
    match contains(&data_type, &is_unfit) {
        true => {
            Err(format!("has the column {name:?} of the type {data_type}, which is not supported"))
        }
        false => Ok(field.with_data_type(data_type)),
    }
}

fn depth(data_type: &DataType) -> usize {
    1 + children(data_type).into_iter().map(depth).max().unwrap_or(0)
}

/// The types that are nested directly in a type.
pub fn children(data_type: &DataType) -> Vec<&DataType> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => {
            vec![item.data_type()]
        }
        Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        _ => Vec::new(),
    }
}

/// The types that have no others nested in them, in the order of Parquet's columns.
pub fn leaf_types(data_type: &DataType) -> Vec<&DataType> {
    match children(data_type)[..] {
        [] => vec![data_type],
        ref children => children.iter().flat_map(|child| leaf_types(child)).collect(),
    }
}

/// Applies `change` to a type and to every type nested in it, innermost first.
pub fn rewrite(data_type: &DataType, change: &impl Fn(DataType) -> DataType) -> DataType {
    use DataType::*;
    let child = |field: &FieldRef| Arc::new(with_type(field, rewrite(field.data_type(), change)));
    change(match data_type {
        List(item) => List(child(item)),
        LargeList(item) => LargeList(child(item)),
        ListView(item) => ListView(child(item)),
        LargeListView(item) => LargeListView(child(item)),
        FixedSizeList(item, len) => FixedSizeList(child(item), *len),
        Map(entries, sorted) => Map(child(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        other => other.clone(),
    })
}

/// Applies `change` to each field that has no others nested in it, in the order of Parquet's columns.
pub fn map_leaves(field: &Field, change: &mut impl FnMut(Field) -> Field) -> Field {
    use DataType::*;
    let mut child = |field: &FieldRef| Arc::new(map_leaves(field, change));
    let data_type = match field.data_type() {
        List(item) => List(child(item)),
        LargeList(item) => LargeList(child(item)),
        ListView(item) => ListView(child(item)),
        LargeListView(item) => LargeListView(child(item)),
        FixedSizeList(item, len) => FixedSizeList(child(item), *len),
        Map(entries, sorted) => Map(child(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        _ => return change(field.clone()),
    };
    with_type(field, data_type)
}

/// Whether the type, or one nested in it, passes `test`.
pub fn contains(data_type: &DataType, test: &impl Fn(&DataType) -> bool) -> bool {
    let found = std::cell::Cell::new(false);
    rewrite(data_type, &|part| {
        found.set(found.get() || test(&part));
        part
    });
    found.get()
}

pub fn with_type(field: &Field, data_type: DataType) -> Field {
    field.clone().with_data_type(data_type)
}
