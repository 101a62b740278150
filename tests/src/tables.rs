//! Writes inputs and reads outputs with the parquet crate alone, and knows the right partitions.

use std::fs::{self, File};
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BooleanArray, RecordBatch, RecordBatchReader};
use arrow_select::concat::concat_batches;
use arrow_select::filter::filter_record_batch;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

pub use crate::parquet_file::write;

/// Reads a Parquet or Arrow file.
pub fn read(path: &Path) -> RecordBatch {
    let file = File::open(path).unwrap();
    let reader: Box<dyn RecordBatchReader> = if path.extension().unwrap() == "arrow" {
        Box::new(arrow_ipc::reader::FileReader::try_new(file, None).unwrap())
    } else {
        Box::new(
            ParquetRecordBatchReaderBuilder::try_new(file)
                .unwrap()
                .with_batch_size(1 << 20)
                .build()
                .unwrap(),
        )
    };
    let schema = reader.schema();
    concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>().unwrap()).unwrap()
}

/// The name and bytes of every file in an output.
pub fn files(folder: &Path) -> std::collections::BTreeMap<String, Vec<u8>> {
    let entries = folder.read_dir().unwrap().flatten();
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()))
        .collect()
}

/// An output's parts, in order.
pub fn parts(folder: &Path) -> Vec<RecordBatch> {
    let mut paths = Vec::from_iter(folder.read_dir().unwrap().flatten().map(|entry| entry.path()));
    paths.sort();
    assert_eq!(paths.remove(0), folder.join("_SUCCESS"));
    paths.iter().map(|path| read(path)).collect()
}

/// The bucket of a 64-bit key, by a MurmurHash3 that is not Overhand's.
pub fn bucket(key: Option<i64>, partitions: usize) -> usize {
    let hash = key.map_or(0, |key| murmur3::murmur3_32(&mut &key.to_le_bytes()[..], 0).unwrap());
    (hash & 0x7fff_ffff) as usize % partitions
}

/// Checks that each part has exactly its rows of `input`, in order, with the same columns.
#[track_caller]
pub fn assert_shuffled(input: &RecordBatch, key: &str, parts: &[RecordBatch]) {
    let buckets = Vec::from_iter(
        input[key].as_primitive::<Int64Type>().iter().map(|key| bucket(key, parts.len())),
    );
    for (index, part) in parts.iter().enumerate() {
        let due = filter_record_batch(
            input,
            &BooleanArray::from_iter(buckets.iter().map(|bucket| Some(*bucket == index))),
        )
        .unwrap();
        assert_eq!(part.schema().fields(), due.schema().fields());
        for (field, (found, due)) in
            input.schema().fields().iter().zip(part.columns().iter().zip(due.columns()))
        {
            assert!(
                found == due,
                "part {index}, column {}:\n{found:?}\nis not\n{due:?}",
                field.name()
            );
        }
    }
}

/// All the files of a [`sample`](crate::sample) as one batch.
pub fn whole_sample(files: usize, rows_each: usize) -> RecordBatch {
    let batches =
        Vec::from_iter((0..files).map(|file| crate::sample::batch(file * rows_each, rows_each)));
    concat_batches(batches[0].schema_ref(), &batches).unwrap()
}
