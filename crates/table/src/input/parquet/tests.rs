//! However little a reader may hold, it gives the same batches.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::builder::{Int32Builder, LargeStringBuilder, ListBuilder};
use arrow_array::{
    ArrayRef, BooleanArray, FixedSizeBinaryArray, Float64Array, Int64Array, LargeStringArray,
    RecordBatch,
};
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use crate::coded::{Strings, as_coded, expand};
use crate::cut::{batch_bytes, join_slices};
use crate::workspace::unlimited;
use crate::{Format, Input, Result, Table, TemporaryFile, Workspace};

/// Refuses what a reader can do without, after so many requests.
struct Tight {
    grants: AtomicUsize,
    files: AtomicUsize,
}

impl Workspace for Tight {
    fn try_hold(&self, _: u64) -> bool {
        self.grants.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    fn hold(&self, _: u64) -> bool {
        true
    }

    fn temporary_file(&self) -> Result<Arc<dyn TemporaryFile>> {
        self.files.fetch_add(1, Relaxed);
        unlimited().temporary_file()
    }
}

fn batches(path: &Path, workspace: Arc<dyn Workspace>) -> Vec<RecordBatch> {
    try_batches(path, workspace).unwrap()
}

fn try_batches(path: &Path, workspace: Arc<dyn Workspace>) -> Result<Vec<RecordBatch>> {
    let Input { source, pieces } = Input::plan(&Table::from(path), &[], Format::Parquet)?;
    let mut all = Vec::new();
    for piece in &pieces {
        let mut batches = source.read_columns(
            piece,
            source.schema.plain().clone(),
            1 << 20,
            workspace.clone(),
        )?;
        while let Some(batch) = batches.next_batch()? {
            all.push(batch);
        }
    }
    Ok(all)
}

/// Says whether the tight reader has needed a temporary file.
fn assert_read_alike(
    table: &RecordBatch,
    properties: WriterPropertiesBuilder,
    grants: usize,
) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("in.parquet");
    let file = std::fs::File::create(&path).unwrap();
    let mut writer = ArrowWriter::try_new(file, table.schema(), Some(properties.build())).unwrap();
    writer.write(table).unwrap();
    writer.close().unwrap();
    let tight = Arc::new(Tight { grants: grants.into(), files: 0.into() });
    let found = batches(&path, tight.clone());
    assert!(found == batches(&path, unlimited()));
    assert!(join_slices(&found).unwrap().columns() == table.columns());
    assert!(found.iter().all(|batch| batch_bytes(batch) < 2 << 20));
    tight.files.load(Relaxed) > 0
}

#[test]
fn codes_change_no_batch_and_a_reader_that_is_short_of_memory_does_without() {
    let names = ["", "short", "a name that is a good deal longer"];
    let column =
        (0..200_000).map(|row| (row % 11 > 0).then(|| names[row / 7 % (1 + row / 70_000)]));
    let column: ArrayRef = Arc::new(LargeStringArray::from_iter(column));
    let table = RecordBatch::try_from_iter([("name", column)]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = ArrowWriter::try_new(file.as_file(), table.schema(), None).unwrap();
    writer.write(&table).unwrap();
    writer.close().unwrap();
    let Input { source, pieces } = Input::plan(&file.path().into(), &[], Format::Parquet).unwrap();
    let due = batches(file.path(), unlimited());
    for (grants, has_codes) in [(usize::MAX, true), (0, false)] {
        let workspace = Arc::new(Tight { grants: grants.into(), files: 0.into() });
        let schema = source.schema.plain().clone();
        let mut reader =
            source.read_as(&pieces[0], schema, Strings::MayBeCoded, 1 << 20, workspace).unwrap();
        let found = Vec::from_iter(std::iter::from_fn(|| reader.next_batch().unwrap()));
        assert!(found.len() > 1 && found.len() == due.len());
        for (found, due) in found.iter().zip(&due) {
            assert_eq!(as_coded(found.column(0)).is_some(), has_codes);
            assert_eq!(batch_bytes(found), batch_bytes(due));
            assert!(&expand(found.column(0)).unwrap() == due.column(0));
        }
    }
}

fn table(random: &mut Rng, rows: usize, copies: usize, long_bytes: usize) -> RecordBatch {
    let some = |row: usize| (row % 7 != 3).then_some(row);
    let text = |random: &mut Rng, row: usize| {
        let len = if (100..160).contains(&row) { long_bytes } else { random.usize(..20) };
        format!("{}{row}", random.alphabetic().to_string().repeat(len))
    };
    let mut columns = Vec::<(String, ArrayRef)>::new();
    for copy in 0..copies {
        let mut lists = ListBuilder::new(ListBuilder::new(Int32Builder::new()));
        let mut texts = ListBuilder::new(LargeStringBuilder::new());
        for row in 0..rows {
            for len in 0..row % 4 {
                lists
                    .values()
                    .append_option(some(row + len).map(|_| (0..len).map(|_| Some(random.i32(..)))));
                texts.values().append_option(some(row + len).map(|row| row.to_string()));
            }
            lists.append(some(row).is_some());
            texts.append(true);
        }
        let fixed = (0..rows).map(|row| some(row).map(|row| [row as u8, 1, 2]));
        let own: [(_, ArrayRef); 8] = [
            (
                "long",
                Arc::new(Int64Array::from_iter(
                    (0..rows).map(|row| some(row).map(|_| random.i64(..) >> (row % 64))),
                )),
            ),
            ("float", Arc::new(Float64Array::from_iter_values((0..rows).map(|_| random.f64())))),
            (
                "flag",
                Arc::new(BooleanArray::from_iter(
                    (0..rows).map(|row| some(row).map(|_| random.bool())),
                )),
            ),
            (
                "text",
                Arc::new(LargeStringArray::from_iter(
                    (0..rows).map(|row| some(row).map(|row| text(random, row))),
                )),
            ),
            ("null", Arc::new(LargeStringArray::new_null(rows))),
            (
                "fixed",
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(fixed, 3).unwrap()),
            ),
            ("lists", Arc::new(lists.finish())),
            ("texts", Arc::new(texts.finish())),
        ];
        columns.extend(own.map(|(name, column)| (format!("{name}{copy}"), column)));
    }
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn every_encoding_goes_through_small_pages_unchanged() {
    // With zstd's decoders, most of these columns do not keep their own pages.
    const COPIES: usize = 40;
    let table = table(&mut Rng::with_seed(1), 300, COPIES, 5);
    let (delta, split) = (Encoding::DELTA_BINARY_PACKED, Encoding::BYTE_STREAM_SPLIT);
    let choices = [
        vec![],
        vec![
            ("long", delta),
            ("float", split),
            ("text", Encoding::DELTA_LENGTH_BYTE_ARRAY),
            ("fixed", split),
        ],
        vec![
            ("long", split),
            ("flag", Encoding::RLE),
            ("text", Encoding::DELTA_BYTE_ARRAY),
            ("fixed", Encoding::DELTA_BYTE_ARRAY),
        ],
    ];
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        for encodings in &choices {
            let mut properties = WriterProperties::builder()
                .set_writer_version(version)
                .set_compression(Compression::ZSTD(Default::default()))
                .set_dictionary_enabled(encodings.is_empty())
                .set_write_batch_size(200)
                .set_data_page_row_count_limit(200);
            for (name, encoding) in encodings {
                for copy in 0..COPIES {
                    properties =
                        properties.set_column_encoding(format!("{name}{copy}").into(), *encoding);
                }
            }
            assert!(assert_read_alike(&table, properties, 0));
        }
    }
}

#[test]
fn large_pages_and_dictionaries_of_every_codec_are_read_in_steps() {
    let table = table(&mut Rng::with_seed(2), 1000, 1, 150_000);
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::LZ4,
        Compression::LZ4_RAW,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
    ];
    for (number, codec) in codecs.into_iter().enumerate() {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            let properties = WriterProperties::builder()
                .set_compression(codec)
                .set_writer_version(version)
                .set_dictionary_enabled(number % 2 == 0);
            let properties = properties
                .set_data_page_size_limit(1 << 30)
                .set_dictionary_page_size_limit(1 << 30);
            assert!(assert_read_alike(&table, properties, 0), "{codec:?}");
        }
    }
}

#[test]
fn a_refusal_in_the_middle_of_a_row_group_changes_no_batch() {
    let table = table(&mut Rng::with_seed(3), 20_000, 1, 50_000);
    for grants in [3, 30, 100, 250] {
        let properties = WriterProperties::builder()
            .set_data_page_row_count_limit(500)
            .set_write_batch_size(100);
        assert_read_alike(&table, properties.set_max_row_group_row_count(Some(12_000)), grants);
    }
}

#[test]
fn a_page_that_claims_more_lengths_than_values_is_refused() {
    let text = LargeStringArray::from_iter_values((0..100).map(|row| "x".repeat(row * 37 % 50)));
    let table = RecordBatch::try_from_iter([("text", Arc::new(text) as ArrayRef)]).unwrap();
    for encoding in [Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY] {
        let properties =
            WriterProperties::builder().set_dictionary_enabled(false).set_encoding(encoding);
        let mut file = Vec::new();
        let mut writer =
            ArrowWriter::try_new(&mut file, table.schema(), Some(properties.build())).unwrap();
        writer.write(&table).unwrap();
        writer.close().unwrap();
        // Blocks of 128 in 4 miniblocks, and then the count, which becomes 2^34.
        let count = 3 + file.windows(4).rposition(|bytes| bytes == [0x80, 1, 4, 100]).unwrap();
        file[count..count + 5].copy_from_slice(&[0x80, 0x80, 0x80, 0x80, 0x40]);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("in.parquet");
        std::fs::write(&path, file).unwrap();
        let error = try_batches(&path, unlimited()).unwrap_err().to_string();
        assert!(error.contains("too many lengths"), "{error}");
    }
}
