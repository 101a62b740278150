//! The parquet crate reads what our own encoder wrote, and agrees with its statistics.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{ArrayRef, Float64Array, Int64Array, LargeStringArray, ListArray, RecordBatch};
use arrow_schema::DataType;
use arrow_select::concat::concat_batches;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{Column, ParquetPart, Stash, hybrid};
use crate::Compression;
use crate::format::FileOptions;
use crate::random_columns::nested;

impl crate::storage::NewFile for std::fs::File {
    fn finish(self: Box<Self>) -> std::io::Result<crate::storage::Written> {
        Ok(crate::storage::Written { bytes: self.metadata()?.len(), upload: None })
    }
}

fn random_batch(random: &mut fastrand::Rng) -> RecordBatch {
    let rows = random.choice([1, 7, 505, 3000, 170_000]).unwrap();
    let (distinct, nulls) = (
        random.choice([1, 3, 100, 5000, 1 << 40]).unwrap(),
        random.choice([0, 0, 30, 100]).unwrap(),
    );
    let mut numbers = |most: i64| -> Int64Array {
        (0..rows)
            .map(|row| {
                // A dictionary that starts well, and then outgrows its limit.
                let value = random.i64(0..distinct.min(if row < 2000 { 50 } else { most }));
                (random.u8(..100) >= nulls).then_some(value - 20)
            })
            .collect()
    };
    let cast = |numbers: Int64Array, to| arrow_cast::cast(&numbers, &to).unwrap();
    let text =
        |number: i64| format!("{}{number}", "é\0x".repeat(number.unsigned_abs() as usize % 19));
    let columns: [ArrayRef; 10] = [
        Arc::new(numbers(i64::MAX)),
        cast(numbers(100), DataType::Int8),
        cast(numbers(60_000), DataType::UInt16),
        cast(numbers(1 << 32), DataType::UInt32),
        cast(numbers(1 << 20), DataType::Float32),
        cast(numbers(1 << 20), DataType::Decimal64(9, 1)),
        cast(numbers(2), DataType::Boolean),
        Arc::new(numbers(1 << 50).unary::<_, arrow_array::types::UInt64Type>(i64::cast_unsigned)),
        Arc::new(
            numbers(1 << 50)
                .iter()
                .map(|number| Some(number? as f64 / 3.0))
                .collect::<Float64Array>(),
        ),
        Arc::new(
            numbers(1 << 50).iter().map(|number| number.map(text)).collect::<LargeStringArray>(),
        ),
    ];
    RecordBatch::try_from_iter((0..).map(|name: u8| name.to_string()).zip(columns)).unwrap()
}

fn random_nested_batch(random: &mut fastrand::Rng) -> RecordBatch {
    let rows = random.choice([1, 7, 100, 1500]).unwrap();
    RecordBatch::try_from_iter([("nested", nested(random, rows, false))]).unwrap()
}

#[test]
fn values_and_statistics_are_those_of_the_parquet_crate() {
    for seed in 0..300 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let batch = if seed < 24 { random_batch(random) } else { random_nested_batch(random) };
        let file = tempfile::tempfile().unwrap();
        let codec = [Compression::Snappy, Compression::Zstd, Compression::Lz4, Compression::None]
            [seed as usize % 4];
        let mut part = ParquetPart::new(
            Box::new(file.try_clone().unwrap()),
            crate::schema::categories::take_out(batch.schema_ref()),
            batch.schema(),
            (codec, FileOptions::default()),
            &[],
            Stash::new(usize::MAX, tempfile::tempfile),
        )
        .unwrap();
        let mut start = 0;
        while start < batch.num_rows() {
            let len = (start + 1000).min(batch.num_rows() - start);
            let first = random.usize(..=len);
            part.write(&[batch.slice(start, first), batch.slice(start + first, len - first)])
                .unwrap();
            start += len;
        }
        assert!(!part.columns.iter().any(|column| matches!(column, Column::General(_))));
        part.finish().unwrap();
        let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
        let mut peer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        peer.write(&batch).unwrap();
        let (footer, due) = (reader.metadata().clone(), peer.close().unwrap());
        let read = reader.build().unwrap().collect::<Result<Vec<_>, _>>().unwrap();
        assert!(
            concat_batches(batch.schema_ref(), &read).unwrap().columns() == batch.columns(),
            "seed {seed}"
        );
        for (found, due) in footer.row_group(0).columns().iter().zip(due.row_group(0).columns()) {
            assert_eq!(found.num_values(), due.num_values(), "seed {seed}");
            let (found, due) = (found.statistics().unwrap(), due.statistics().unwrap());
            assert_eq!(found.null_count_opt(), due.null_count_opt(), "seed {seed}");
            for (exact, found, due, side) in [
                (
                    due.min_is_exact(),
                    found.min_bytes_opt(),
                    due.min_bytes_opt(),
                    std::cmp::Ordering::Greater,
                ),
                (
                    due.max_is_exact(),
                    found.max_bytes_opt(),
                    due.max_bytes_opt(),
                    std::cmp::Ordering::Less,
                ),
            ] {
                assert!(
                    if exact { found == due } else { found.cmp(&due) != side },
                    "seed {seed}: {found:?} {due:?}"
                );
            }
        }
    }
}

#[test]
fn a_parts_bytes_do_not_depend_on_the_room_for_its_row_groups() {
    let write = |batch: &RecordBatch, room_bytes| {
        let files = Arc::new(AtomicUsize::new(0));
        let made = files.clone();
        let stash = Stash::new(room_bytes, move || {
            made.fetch_add(1, Ordering::Relaxed);
            tempfile::tempfile()
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        let declared = crate::schema::categories::take_out(batch.schema_ref());
        let sink = Box::new(file.reopen().unwrap());
        let mut part = ParquetPart::new(
            sink,
            declared,
            batch.schema(),
            (Compression::Snappy, FileOptions::default()),
            &[],
            stash,
        )
        .unwrap();
        for group in 0..3 {
            for page in 0..4 {
                part.write(&[batch.slice(250 * page + group, 100), batch.slice(7, 90)]).unwrap();
            }
            part.end_row_group().unwrap();
        }
        part.finish().unwrap();
        (std::fs::read(file.path()).unwrap(), files.load(Ordering::Relaxed))
    };
    let list = |row: i64| (row % 7 > 0).then(|| (0..row % 5).map(move |item| Some(row * item)));
    let own = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>((0..1000).map(list)));
    // The parquet crate encodes these.
    let wide = |row| Some(list(row)?.map(|item| item.map(i128::from)));
    let lists = ListArray::from_iter_primitive::<Decimal128Type, _, _>((0..1000).map(wide));
    let lists = Arc::new(lists);
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..1000));
    // The second table has so many lists that their rows are kept.
    for count in [1, super::MAX_OPEN_LEAVES + 1] {
        let lists = (0..count).map(|name| (name.to_string(), lists.clone() as ArrayRef));
        let columns = lists
            .chain([("number".to_owned(), numbers.clone()), ("own".to_owned(), own.clone() as _)]);
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let (roomy, files) = write(&batch, usize::MAX);
        assert_eq!(files, 0);
        // The file has three row groups, so this is room for a fraction of one.
        for room_bytes in [0, roomy.len() / 30] {
            let (tight, files) = write(&batch, room_bytes);
            assert!(tight == roomy, "{count}, {room_bytes}");
            assert_eq!(files, 1, "{count}, {room_bytes}");
        }
    }
}

/// Older Polars reads a categorical only from a dictionary, and a byte takes four without one.
#[test]
fn nested_categoricals_and_long_lists_of_bytes_have_dictionaries() {
    use arrow_array::{FixedSizeListArray, UInt8Array};
    use arrow_schema::{Field, Schema};

    let in_pairs = |items: ArrayRef| {
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        Arc::new(FixedSizeListArray::new(item, 2, items, None)) as ArrayRef
    };
    let names = in_pairs(Arc::new(LargeStringArray::from(vec!["a", "b"])));
    let category = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let bytes = in_pairs(Arc::new(UInt8Array::from_iter_values((0..=255).cycle().take(2 << 20))));
    for (column, declared_item) in [(names, category), (bytes, DataType::UInt8)] {
        let batch = RecordBatch::try_from_iter([("c", column)]).unwrap();
        let item = Field::new_list_field(declared_item, true);
        let declared = Schema::new(vec![Field::new_fixed_size_list("c", item, 2, false)]);
        let file = tempfile::tempfile().unwrap();
        let mut part = ParquetPart::new(
            Box::new(file.try_clone().unwrap()),
            crate::schema::categories::take_out(&declared),
            batch.schema(),
            (Compression::None, FileOptions::default()),
            &[],
            Stash::new(usize::MAX, tempfile::tempfile),
        )
        .unwrap();
        part.write(&[batch]).unwrap();
        part.finish().unwrap();
        let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
        assert!(reader.metadata().row_group(0).column(0).dictionary_page_offset().is_some());
    }
}

#[test]
fn indices_of_every_width_are_packed_bit_for_bit() {
    for width in 1..=32 {
        let indices = Vec::from_iter(
            (0..8).map(|place| 0x9e37_79b9u32.rotate_left(place * 5) >> (32 - width)),
        );
        let mut packed = Vec::new();
        hybrid::put_indices(&mut packed, &indices, 1 << width);
        let bit = |place: usize| u32::from(packed[2 + place / 8] >> (place % 8) & 1);
        let unpacked = (0..8)
            .map(|index| (0..width).map(|place| bit(index * width + place) << place).sum::<u32>());
        assert_eq!((packed.len(), Vec::from_iter(unpacked)), (2 + width, indices));
    }
}

#[test]
fn a_sorted_parts_index_gives_the_place_and_the_bounds_of_each_page() {
    use parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelector};
    use parquet::basic::BoundaryOrder;
    use parquet::file::metadata::PageIndexPolicy;
    use parquet::file::page_index::column_index::ColumnIndexMetaData;

    let keys = Int64Array::from_iter((0..400).map(|row| (row < 300).then_some(1000 - row / 10)));
    let texts = LargeStringArray::from_iter_values((0..400).map(|row| format!("{row:03}")));
    let flags = arrow_array::BooleanArray::from_iter((0..400).map(|row| Some(row % 3 == 0)));
    let lists = (0..400).map(|row| Some((0..row % 4).map(move |item| Some(row + item))));
    let lists = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));
    let columns: [(_, ArrayRef); 4] = [
        ("flag", Arc::new(flags)),
        ("key", Arc::new(keys)),
        ("text", Arc::new(texts)),
        ("list", lists),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let by = [(1, true), (2, false)]
        .map(|(column, descending)| crate::output::SortedBy { column, descending });
    let declared = crate::schema::categories::take_out(batch.schema_ref());
    let file = tempfile::tempfile().unwrap();
    let mut part = ParquetPart::new(
        Box::new(file.try_clone().unwrap()),
        declared,
        batch.schema(),
        (Compression::Snappy, FileOptions::default()),
        &by,
        Stash::new(usize::MAX, tempfile::tempfile),
    )
    .unwrap();
    for page in 0..4 {
        part.write(&[batch.slice(100 * page, 100)]).unwrap();
    }

    part.finish().unwrap();

    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options);
    let reader = reader.unwrap();
    let index = reader.metadata().page_index().unwrap().clone();
    let key = index.column_index(0, 1).unwrap();
    let ColumnIndexMetaData::INT64(bounds) = key else { panic!("{key:?}") };
    let found =
        Vec::from_iter((0..4).map(|page| bounds.min_value(page).zip(bounds.max_value(page))));
    assert_eq!(found, [Some((&991, &1000)), Some((&981, &990)), Some((&971, &980)), None]);
    assert_eq!(key.get_boundary_order(), Some(BoundaryOrder::DESCENDING));
    let second = index.column_index(0, 2).unwrap();
    assert_eq!(second.get_boundary_order(), Some(BoundaryOrder::UNORDERED));
    // With an index, the reader seeks straight to the pages that hold these rows.
    let selection = vec![RowSelector::skip(250), RowSelector::select(100)];
    let read = reader.with_row_selection(selection.into()).build().unwrap().next();
    assert_eq!(read.unwrap().unwrap().columns(), batch.slice(250, 100).columns());
}
