//! Columns of every type pass through unchanged, and files that differ meet in one schema.

use std::sync::Arc;

use arrow_array::builder::{
    Int32Builder, ListBuilder, MapBuilder, StringBuilder, StringDictionaryBuilder,
};
use arrow_array::types::{Int16Type, IntervalDayTime};
use arrow_array::*;
use arrow_cast::cast;
use arrow_schema::{DataType, Field, TimeUnit};
use overhand_tests::process::Sandbox;
use overhand_tests::tables::{self, assert_shuffled, parts};

const ROWS: i32 = 300;

fn table(columns: impl IntoIterator<Item = (impl AsRef<str>, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, column)| (name, column, true)),
    )
    .unwrap()
}

fn every_type() -> RecordBatch {
    use DataType::*;
    let some = || (0..ROWS).map(|row| (row % 7 != 3).then_some(row % 100));
    let numbers: ArrayRef = Arc::new(Int32Array::from_iter(some()));
    let (longs, texts) = (cast(&numbers, &Int64).unwrap(), cast(&numbers, &Utf8).unwrap());
    let dictionary = |keys, values| Dictionary(Box::new(keys), Box::new(values));
    let mut columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(0..ROWS.into())),
        Arc::new(NullArray::new(ROWS as usize)),
    ];
    let mut add = |from: &ArrayRef, types: &[DataType]| {
        columns.extend(types.iter().map(|to| cast(from, to).unwrap()))
    };
    add(
        &numbers,
        &[
            Boolean, Int8, Int16, Int32, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64,
            Date32,
        ],
    );
    add(
        &numbers,
        &[Time32(TimeUnit::Second), Time32(TimeUnit::Millisecond), dictionary(Int16, Int32)],
    );
    add(
        &numbers,
        &[
            Decimal32(7, 2),
            Decimal64(12, 3),
            Decimal128(5, 2),
            Decimal128(18, 4),
            Decimal128(38, 10),
            Decimal256(60, 20),
        ],
    );
    add(&cast(&numbers, &Date32).unwrap(), &[Date64]);
    add(
        &longs,
        &[
            Time64(TimeUnit::Microsecond),
            Time64(TimeUnit::Nanosecond),
            Duration(TimeUnit::Millisecond),
        ],
    );
    add(
        &longs,
        &[
            Timestamp(TimeUnit::Second, None),
            Timestamp(TimeUnit::Nanosecond, Some("Asia/Tokyo".into())),
        ],
    );
    add(
        &texts,
        &[
            Utf8,
            LargeUtf8,
            Utf8View,
            Binary,
            LargeBinary,
            BinaryView,
            dictionary(Int8, Utf8),
            dictionary(UInt32, LargeUtf8),
        ],
    );

    let (mut lists, mut labels) = (
        ListBuilder::new(ListBuilder::new(StringBuilder::new())),
        ListBuilder::new(StringDictionaryBuilder::<Int16Type>::new()),
    );
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    for value in some() {
        for item in 0..value.unwrap_or(0) % 4 {
            lists.values().append_option((item != 1).then(|| [Some(item.to_string()), None]));
            labels.values().append_value(item.to_string());
            maps.keys().append_value(item.to_string());
            maps.values().append_option(value);
        }
        lists.append(value.is_some());
        labels.append(value.is_some());
        maps.append(value.is_some()).unwrap();
    }
    let lists: ArrayRef = Arc::new(lists.finish());
    let flat: ArrayRef = Arc::new(ListArray::from_iter_primitive::<types::Int32Type, _, _>(
        some().map(|value| value.map(|value| [Some(value), None])),
    ));
    let item = || Arc::new(Field::new_list_field(Int32, true));
    add(
        &flat,
        &[
            List(item()),
            LargeList(item()),
            FixedSizeList(item(), 2),
            ListView(item()),
            LargeListView(item()),
        ],
    );
    let fields = vec![
        Field::new("lists", lists.data_type().clone(), true),
        Field::new("view", Utf8View, true),
    ];
    let record = StructArray::new(
        fields.into(),
        vec![lists.clone(), cast(&texts, &Utf8View).unwrap()],
        numbers.nulls().cloned(),
    );
    columns.extend::<[ArrayRef; 7]>([
        lists,
        Arc::new(labels.finish()),
        Arc::new(maps.finish()),
        Arc::new(record),
        Arc::new(
            FixedSizeBinaryArray::try_from_sparse_iter_with_size(
                some().map(|value| value.map(i32::to_be_bytes)),
                4,
            )
            .unwrap(),
        ),
        Arc::new(IntervalYearMonthArray::from_iter(some())),
        Arc::new(IntervalDayTimeArray::from_iter(
            some().map(|value| value.map(|value| IntervalDayTime::new(value, 5))),
        )),
    ]);
    table((0..).zip(columns).map(|(index, column)| (format!("c{index}"), column)))
}

/// With the changes of type that `docs/data.md` lists.
fn as_stored(input: &RecordBatch, in_parquet: bool) -> RecordBatch {
    use DataType::*;
    table(input.schema().fields().iter().zip(input.columns()).map(|(field, column)| {
        let stored = match field.data_type().clone() {
            Dictionary(_, values) if values.is_integer() => Dictionary(Box::new(Int32), values),
            other if !in_parquet => other,
            ListView(item) => List(item),
            LargeListView(item) => LargeList(item),
            Utf8View => LargeUtf8,
            BinaryView => LargeBinary,
            Decimal32(precision, scale) | Decimal64(precision, scale) => {
                Decimal128(precision, scale)
            }
            Struct(members) => {
                let view = Field::new("view", LargeUtf8, true);
                Struct(vec![Field::clone(&members[0]), view].into())
            }
            Date64 => Date32,
            Time32(TimeUnit::Second) => Time32(TimeUnit::Millisecond),
            Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone),
            other => other,
        };
        (field.name(), cast(column, &stored).unwrap())
    }))
}

#[test]
fn every_type_passes_through_in_every_format_and_codec() {
    let (sandbox, input) = (Sandbox::default(), every_type());
    tables::write(&sandbox.path("in/0.parquet"), &input.slice(0, 120), 50);
    tables::write(&sandbox.path("in/1.parquet"), &input.slice(120, 180), 1000);
    let parquet = ["snappy", "zstd", "lz4", "none"].map(|codec| format!("--compression {codec}"));
    for flags in parquet
        .iter()
        .cloned()
        .chain(["zstd", "lz4", "none"].map(|codec| format!("--format arrow --compression {codec}")))
    {
        sandbox
            .run(&format!(
                "shuffle in --on c0 --partitions 3 --output out --overwrite --protocol tcp {flags}"
            ))
            .assert_clean();
        let due = as_stored(&input, parquet.contains(&flags));
        assert_shuffled(&due, "c0", &parts(&sandbox.path("out")));
        assert_eq!(
            sandbox.run("head out -n 200 --json").json(0)["rows"].as_array().unwrap().len(),
            200
        );
    }
}

#[test]
fn a_key_hashes_by_its_value_and_not_by_its_type() {
    let (sandbox, input) = (Sandbox::default(), every_type());
    tables::write(&sandbox.path("in.parquet"), &input, 100);
    let rows_by_part = |key: usize| {
        sandbox.run(&format!("shuffle in.parquet --on c{key} --partitions 5 --output out --overwrite --protocol tcp")).assert_clean();
        Vec::from_iter(parts(&sandbox.path("out")).iter().map(|part| part.column(0).clone()))
    };
    let of_type = |test: &dyn Fn(&DataType) -> bool| {
        let is_alike = |kind: &DataType| {
            test(kind) || matches!(kind, DataType::Dictionary(_, values) if test(values))
        };
        Vec::from_iter(
            (1..input.num_columns()).filter(|index| is_alike(input.column(*index).data_type())),
        )
    };
    for keys in [
        of_type(&DataType::is_integer),
        of_type(&DataType::is_floating),
        of_type(&DataType::is_string),
    ] {
        let first = rows_by_part(keys[0]);
        assert!(keys.len() >= 3 && first.iter().all(|rows| !rows.is_empty()));
        keys[1..].iter().for_each(|key| assert_eq!(rows_by_part(*key), first, "column c{key}"));
    }
    for key in of_type(&|kind| kind.is_nested() || matches!(kind, DataType::Interval(_))) {
        let error = &sandbox
            .run(&format!("shuffle in.parquet --on c{key} --output refused --json"))
            .json(1)["error"];
        assert!(error["message"].as_str().unwrap().contains("cannot be keys"), "{error}");
    }
}

#[test]
fn columns_match_by_name_and_types_meet_where_nothing_is_lost() {
    let sandbox = Sandbox::default();
    let (ints, longs) = (
        |values: &[i32]| Arc::new(Int32Array::from(values.to_vec())) as ArrayRef,
        |values: &[i64]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef,
    );
    let texts = |values: &[Option<&str>]| Arc::new(StringArray::from(values.to_vec())) as ArrayRef;
    tables::write(
        &sandbox.path("in/0.parquet"),
        &table([("k", ints(&[1, 2])), ("v", Arc::new(NullArray::new(2)))]),
        10,
    );
    tables::write(
        &sandbox.path("in/1.parquet"),
        &table([("extra", ints(&[7])), ("v", texts(&[Some("x")])), ("k", longs(&[1]))]),
        10,
    );
    let ended = sandbox.run("shuffle in --on k --partitions 4 --output out");
    assert!(
        ended.code == Some(0) && ended.stderr.contains("\"extra\" is missing in 1 of 2 files"),
        "{ended:?}"
    );
    let extra = Arc::new(Int32Array::from(vec![None, None, Some(7)])) as ArrayRef;
    let whole =
        table([("k", longs(&[1, 2, 1])), ("v", texts(&[None, None, Some("x")])), ("extra", extra)]);
    assert_shuffled(&whole, "k", &parts(&sandbox.path("out")));

    let (halves, too_long) =
        (Arc::new(Float64Array::from(vec![0.5])) as ArrayRef, longs(&[(1 << 53) + 1]));
    let record = |id: &ArrayRef, other: ArrayRef| {
        Arc::new(StructArray::from(table([("id", id.clone()), ("other", other)]))) as ArrayRef
    };
    let nested = (
        record(&halves, texts(&[None])),
        record(&too_long, Arc::new(NullArray::new(1))),
        "does not fit",
    );
    for (a, b, cause) in
        [(ints(&[1]), texts(&[None]), "as Utf8, but"), (halves, too_long, "does not fit"), nested]
    {
        tables::write(&sandbox.path("bad/a.parquet"), &table([("k", ints(&[1])), ("v", a)]), 10);
        tables::write(&sandbox.path("bad/b.parquet"), &table([("k", ints(&[1])), ("v", b)]), 10);
        let error = &sandbox.run("shuffle bad --on k --output refused --json").json(1)["error"];
        assert!(
            error["path"].as_str().unwrap().ends_with("b.parquet")
                && error["message"].as_str().unwrap().contains(cause),
            "{error}"
        );
    }
}
