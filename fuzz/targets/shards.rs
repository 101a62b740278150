//! Fuzzes the gathering of shards, by damaging whole ones. What is gathered must be valid Arrow.
#![no_main]

use std::sync::LazyLock;

use arrow_array::RecordBatch;
use overhand_fuzz::{damaged, sample};
use overhand_table::{Parcel, gather, scatter};

/// Each column alone, and then all together, with its one shard.
static WHOLE: LazyLock<Vec<(RecordBatch, Parcel)>> = LazyLock::new(|| {
    let all = sample(false);
    let alone = (0..all.num_columns()).map(|column| all.project(&[column]).unwrap());
    let with_shard = |batch: RecordBatch| {
        let parcel = scatter(&batch, vec![0; batch.num_rows()], &[0]).unwrap().remove(0);
        (batch, parcel)
    };
    alone.chain([all.clone()]).map(with_shard).collect()
});

libfuzzer_sys::fuzz_target!(init: overhand_fuzz::let_decoders_panic(), |bytes: &[u8]| {
    let [choice, changes @ ..] = bytes else { return };
    let (batch, whole) = &WHOLE[usize::from(choice >> 1) % WHOLE.len()];
    // A lone shard is used in place, and several are copied.
    let shards = [damaged(&whole.frame, changes).into(), whole.frame.clone()];
    match gather(batch.schema_ref(), &shards[..1 + usize::from(choice & 1)]) {
        Ok(gathered) if changes.is_empty() => assert_eq!(gathered.slice(0, batch.num_rows()), *batch),
        Ok(gathered) => {
            gathered.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        }
        Err(error) => assert!(!changes.is_empty(), "{error}"),
    }
});
