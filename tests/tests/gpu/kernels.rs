//! The kernels give the CPU's bytes.

use std::sync::Arc;

use fastrand::Rng;
use overhand_comm::DeviceMemory;
use overhand_comm::conformance::pattern;
use overhand_gpu::check::{compare, compare_held, sample};
use overhand_rt::block_on;
use overhand_table::{Route, Routed, Shape};
use overhand_tests::{double, scale};

#[test]
fn every_type_hashes_as_on_the_cpu() {
    let (gpu, table) = (double::strict_gpu(), sample(1, 3000));
    for (index, key) in table.columns().iter().enumerate() {
        let routed = Routed {
            batch: table.project(&[index]).unwrap(),
            route: Route::Keys(vec![key.clone()]),
        };
        assert_eq!(compare(&gpu, routed, &[0; 61]), Ok(()), "{}", key.data_type());
    }
}

#[test]
fn seeded_batches_are_cut_as_on_the_cpu() {
    let gpu = double::strict_gpu();
    for seed in 0..scale(14, 300) {
        let random = &mut Rng::with_seed(seed);
        let rows = [0, 1, 33, 2047, 2048, 2049, 5000][seed as usize % 7];
        let skipped = random.usize(..20);
        let table = sample(seed, skipped + rows).slice(skipped, rows);
        let mut some = |most| {
            Vec::from_iter((0..random.usize(1..most)).map(|_| random.usize(..table.num_columns())))
        };
        let (batch, keys) = (table.project(&some(9)).unwrap(), table.project(&some(4)).unwrap());
        let partitions = [1, 2, 16, 257, 1024][seed as usize % 5];
        let route = match random.bool() {
            true => Route::Keys(keys.columns().to_vec()),
            false => Route::Partitions(
                (0..rows).map(|_| random.u32(..partitions) * u32::from(random.bool())).collect(),
            ),
        };
        let group_of = Vec::from_iter((0..partitions).map(|_| random.u32(..3)));
        assert_eq!(compare(&gpu, Routed { batch, route }, &group_of), Ok(()), "seed {seed}");
    }
}

#[test]
fn sums_carry_over_more_tiles_than_a_block_has_threads() {
    let keys = arrow_array::Int32Array::from_iter_values(0..260 * 2048);
    let batch = arrow_array::RecordBatch::try_from_iter([("key", Arc::new(keys) as _)]).unwrap();
    let route = Route::Keys(batch.columns().to_vec());
    assert_eq!(compare(&double::strict_gpu(), Routed { batch, route }, &[0, 1, 1]), Ok(()));
}

#[test]
fn more_partitions_than_a_window_has_are_cut_as_on_the_cpu() {
    let gpu = double::strict_gpu();
    for (seed, partitions) in [(0, 1025), (1, 2500)] {
        let table = sample(seed, 2100);
        // Numbers, bits and two columns of strings.
        let batch = table.project(&[1, 3, 21, 22, 24]).unwrap();
        // The second tile has no row in the first window, nor the first tile in any other.
        let route = match seed {
            0 => Route::Partitions(
                (0..2100).map(|row| if row < 2048 { row / 2 } else { 1024 }).collect(),
            ),
            _ => Route::Keys(vec![table.column(24).clone()]),
        };
        let group_of = Vec::from_iter((0..partitions).map(|partition| partition % 3));
        assert_eq!(compare(&gpu, Routed { batch, route }, &group_of), Ok(()), "{partitions}");
    }
}

#[test]
fn tables_are_summed_up_and_stretches_joined_as_on_the_cpu() {
    let gpu = double::strict_gpu();
    for seed in 0..scale(10, 200) {
        assert_eq!(compare_held(&gpu, seed), Ok(()), "seed {seed}");
    }
}

#[test]
fn any_rows_of_a_table_on_the_gpu_are_cut_as_on_the_cpu() {
    let gpu = double::strict_gpu();
    // Of 1, 2, 4, 8 and 16 bytes.
    let schema = Arc::new(sample(0, 0).schema().project(&[0, 1, 9, 3, 16]).unwrap());
    let shape = Shape::new(schema, 2501).unwrap();
    let bytes = pattern(0, shape.bytes());
    let table = gpu.clone().allocate(bytes.len()).unwrap();
    block_on(gpu.upload(bytes.clone(), table.clone())).unwrap();
    let group_of = [0, 1, 0, 2, 2];
    for (rows, keys) in [(0..2501, vec![0]), (333..2500, vec![4, 2]), (2500..2501, vec![1])] {
        let batch = shape.batch(bytes.clone()).unwrap().slice(rows.start, rows.len());
        let route = Route::Keys(batch.project(&keys).unwrap().columns().to_vec());
        let due = Routed { batch, route }.scatter_as(&group_of, false).unwrap();
        let found = gpu.split_table((&shape, &table), rows, &keys, &group_of).unwrap();
        let found = found.iter().map(|parcel| block_on(parcel.frame.to_host()).unwrap());
        assert!(found.eq(due.into_iter().map(|parcel| parcel.frame)), "{keys:?}");
    }
}
