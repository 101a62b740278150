//! The pool keeps its limit, and gets all its memory back.

use overhand_comm::DeviceMemory;
use overhand_gpu::MemoryLimit;
use overhand_gpu::check::{compare, compare_held, sample};
use overhand_table::{Route, Routed};
use overhand_tests::double;

#[test]
fn the_pool_reuses_its_memory_within_its_limit() {
    let gpu = double::gpu(MemoryLimit::Bytes(8 << 20));
    let first = gpu.clone().allocate(6 << 20).unwrap();
    assert!(
        gpu.has_room()
            && gpu.clone().allocate(3 << 20).is_none()
            && gpu.clone().allocate(usize::MAX).is_none()
    );
    let (address, small) = (first.address(), gpu.clone().allocate(1).unwrap());
    assert!(!gpu.has_room());
    drop(first);
    assert_eq!(gpu.clone().allocate(5 << 20).unwrap().address(), address);
    assert!(gpu.clone().allocate(7 << 20).is_none());
    drop(small);
    assert!(gpu.clone().allocate(8 << 20).is_some());
}

#[test]
fn a_few_slabs_hold_any_number_of_buffers_up_to_the_limit() {
    let gpu = double::gpu(MemoryLimit::Bytes(4 << 30));
    let buffers = Vec::from_iter(std::iter::from_fn(|| gpu.clone().allocate(1 << 20)));
    let handles = buffers.iter().map(|buffer| gpu.ticket_for(buffer).unwrap()[..64].to_vec());
    let slabs = std::collections::BTreeSet::from_iter(handles).len();
    assert_eq!((buffers.len(), slabs), (4096, 6));
}

#[test]
fn work_leaves_nothing_in_the_pool() {
    let (gpu, batch) = (double::gpu(MemoryLimit::Bytes(16 << 20)), sample(2, 500));
    let route = Route::Keys(batch.columns().to_vec());
    assert_eq!(compare(&gpu, Routed { batch, route }, &[0, 1, 0]), Ok(()));
    assert_eq!(compare_held(&gpu, 0), Ok(()));
    assert_eq!(gpu.used_bytes(), 0);
}
