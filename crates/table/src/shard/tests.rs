//! Scattering and gathering give the rows that Arrow's own filter does.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_select::filter::filter_record_batch;
use bytes::Bytes;
use fastrand::Rng;

use super::*;
use crate::random_columns::nested;

fn batch(random: &mut Rng, rows: usize) -> RecordBatch {
    fn some<T>(
        random: &mut Rng,
        rows: usize,
        mut value: impl FnMut(&mut Rng) -> T,
    ) -> Vec<Option<T>> {
        let nulls = *random.choice(&[0.0, 0.3, 1.0]).unwrap();
        (0..rows).map(|_| (random.f64() >= nulls).then(|| value(random))).collect()
    }
    let longest = *random.choice(&[1, 70, 400]).unwrap();
    let text = |random: &mut Rng| {
        (0..random.usize(..longest)).map(|_| random.char(..)).collect::<String>()
    };
    let shift = [0, 31, 32, 47, 48, 55, 56][random.usize(..7)];
    let wide = some(random, rows, |random| [random.u8(..); 5]).into_iter();
    let columns: Vec<ArrayRef> = vec![
        Arc::new(NullArray::new(rows)),
        Arc::new(BooleanArray::from(some(random, rows, Rng::bool))),
        Arc::new(Int8Array::from(some(random, rows, |random| random.i8(..)))),
        Arc::new(UInt16Array::from(some(random, rows, |random| random.u16(..)))),
        Arc::new(Float32Array::from(some(random, rows, Rng::f32))),
        Arc::new(Int64Array::from(some(random, rows, |random| random.i64(..) >> shift))),
        Arc::new(UInt32Array::from(some(random, rows, |random| {
            (random.i32(..) >> (shift / 2)).cast_unsigned()
        }))),
        Arc::new(Decimal128Array::from(some(random, rows, |random| random.i128(..)))),
        Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(wide, 5).unwrap()),
        Arc::new(LargeStringArray::from(some(random, rows, text))),
        Arc::new(LargeBinaryArray::from_iter(some(random, rows, text))),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(some(random, rows, |random| {
            let len = random.usize(..4);
            some(random, len, |random| random.i32(..))
        }))),
        nested(random, rows, true),
        nested(random, rows, true),
        // Not a plain type.
        Arc::new(StringArray::from(some(random, rows, text))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|column| ("c", column, true)))
        .unwrap()
}

fn shards(parcels: Vec<Parcel>, group_of: &[u32]) -> Vec<(u32, Bytes)> {
    let mut found = Vec::new();
    for Parcel { group, mut frame, shards } in parcels {
        for shard in shards {
            assert_eq!(group_of[shard.partition as usize], group);
            found.push((shard.partition, frame.split_to(shard.bytes as usize)));
        }
        assert!(frame.is_empty());
    }
    found
}

#[test]
fn each_partition_gets_its_rows_in_order() {
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let rows = random.usize(..300);
        let whole = batch(random, rows);
        let group_of: Vec<u32> = (0..random.usize(1..40)).map(|_| random.u32(..3)).collect();
        let partition_of: Vec<u32> =
            (0..rows).map(|_| random.u32(..group_of.len() as u32)).collect();
        let cut = random.usize(..=rows);
        let halves = [0..cut, cut..rows].map(|half| {
            let parcels = scatter(
                &whole.slice(half.start, half.len()),
                partition_of[half].to_vec(),
                &group_of,
            );
            shards(parcels.unwrap(), &group_of)
        });
        for partition in 0..group_of.len() as u32 {
            let own = halves.iter().flatten().filter(|(other, _)| *other == partition);
            let gathered =
                gather(whole.schema_ref(), &Vec::from_iter(own.map(|(_, shard)| shard.clone())));
            let wanted =
                BooleanArray::from_iter(partition_of.iter().map(|other| Some(*other == partition)));
            assert_eq!(
                gathered.unwrap(),
                filter_record_batch(&whole, &wanted).unwrap(),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_cut_shard_is_an_error_and_a_changed_one_never_panics() {
    let random = &mut Rng::with_seed(7);
    cut_and_change(&batch(random, 20), random);
    for _ in 0..30 {
        let batch = RecordBatch::try_from_iter([("c", nested(random, 5, true))]).unwrap();
        cut_and_change(&batch, random);
    }
}

fn cut_and_change(batch: &RecordBatch, random: &mut Rng) {
    let rows = batch.num_rows();
    let shard = scatter(batch, vec![0; rows], &[0]).unwrap().remove(0).frame;
    for len in 0..shard.len() {
        assert!(gather(batch.schema_ref(), &[shard.slice(..len)]).is_err());
        let mut changed = shard.to_vec();
        changed[len] ^= 1 << random.u8(..8);
        let gathered = gather(batch.schema_ref(), &[changed.into()]);
        assert!(gathered.map_or(true, |batch| batch.num_rows() == rows));
    }
}
