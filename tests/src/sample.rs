//! A seeded table of sales. `row` counts its rows in input order.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Date32Array, Float64Array, Int64Array, RecordBatch, StringArray};

const CITIES: [&str; 6] = ["Accra", "Kraków", "Lima", "Oslo", "Pune", "大阪"];

/// The rows from `first` on.
pub fn batch(first: usize, rows: usize) -> RecordBatch {
    let random = &mut fastrand::Rng::with_seed(first as u64);
    let note = |random: &mut fastrand::Rng| {
        (0..random.usize(..40)).map(|_| random.lowercase()).collect::<String>()
    };
    let columns: [(_, ArrayRef); 6] = [
        ("row", Arc::new(Int64Array::from_iter_values(first as i64..(first + rows) as i64))),
        (
            "customer",
            Arc::new(Int64Array::from_iter(
                (0..rows).map(|_| (random.u8(..100) > 0).then(|| random.i64(0..100_000))),
            )),
        ),
        (
            "day",
            Arc::new(Date32Array::from_iter_values((0..rows).map(|_| random.i32(19_000..20_000)))),
        ),
        ("city", Arc::new(StringArray::from_iter((0..rows).map(|_| random.choice(CITIES))))),
        (
            "amount",
            Arc::new(Float64Array::from_iter_values(
                (0..rows).map(|_| f64::from(random.u16(..)) / 100.0),
            )),
        ),
        ("note", Arc::new(StringArray::from_iter_values((0..rows).map(|_| note(random))))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .unwrap()
}

/// Writes `sales.0.parquet` and so on.
pub fn write(folder: &Path, files: usize, rows_each: usize) {
    for file in 0..files {
        crate::parquet_file::write(
            &folder.join(format!("sales.{file}.parquet")),
            &batch(file * rows_each, rows_each),
            100_000,
        );
    }
}
