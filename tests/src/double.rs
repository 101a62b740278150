//! Puts the double of NVIDIA's driver and NVML, from `tests/double`, in the place of the real ones.

use std::sync::Arc;

use overhand_gpu::{Gpu, MemoryLimit};

use crate::peer::{Carrier, Rig};

/// Where its libraries are.
pub const FOLDER: &str = env!("OUT_DIR");

/// A GPU of the double, in this process.
pub fn gpu(limit: MemoryLimit) -> Arc<Gpu> {
    load();
    Gpu::open(limit).unwrap()
}

/// One with no pool, so that the double holds each access of a kernel to its own buffer.
pub fn strict_gpu() -> Arc<Gpu> {
    load();
    Gpu::open_as_guest(None).unwrap()
}

fn load() {
    // SAFETY: the library is the test's own. Once loaded, it answers to the driver's name.
    #[allow(unsafe_code)]
    std::mem::forget(unsafe { libloading::Library::new(format!("{FOLDER}/libcuda.so")) }.unwrap());
}

/// A rig whose processes find the double, with this many GPUs. `CUDA_VISIBLE_DEVICES` hides them all
/// until a test says otherwise.
pub fn rig(carrier: Carrier, devices: usize) -> Rig {
    let mut rig = Rig::new(carrier);
    let others = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    rig.variables = vec![
        ("LD_LIBRARY_PATH", format!("{FOLDER}:{others}")),
        ("DOUBLE_DEVICES", devices.to_string()),
        ("DOUBLE_LOG", rig.sandbox.path("logs/contexts").display().to_string()),
        ("DOUBLE_COUNTS", rig.sandbox.path("counts").display().to_string()),
    ];
    std::fs::create_dir(rig.sandbox.path("counts")).unwrap();
    rig
}

/// Every context that a rig's processes have made: the process, and the device's UUID.
pub fn contexts(rig: &Rig) -> Vec<(u64, String)> {
    let log = std::fs::read_to_string(rig.sandbox.path("logs/contexts")).unwrap_or_default();
    let pairs = log.lines().map(|line| line.split_once(' ').unwrap());
    pairs.map(|(pid, uuid)| (pid.parse().unwrap(), uuid.to_owned())).collect()
}

/// What one process has asked of the driver. `machine.h` has the same.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Counts {
    pub allocations: u64,
    pub mappings: u64,
    pub streams: u64,
    pub syncs: u64,
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
    pub pageable_bytes: u64,
}

/// Those of each of a rig's processes that has made a context.
pub fn counts(rig: &Rig) -> Vec<Counts> {
    let files = std::fs::read_dir(rig.sandbox.path("counts")).unwrap();
    let counts = files.map(|file| {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        let word = |place: usize| u64::from_ne_bytes(bytes.as_chunks().0[place]);
        Counts {
            allocations: word(0),
            mappings: word(1),
            streams: word(2),
            syncs: word(3),
            uploaded_bytes: word(4),
            downloaded_bytes: word(5),
            pageable_bytes: word(6),
        }
    });
    counts.collect()
}

/// The UUID of a GPU, or with an `instance` from 1 on, of one of its MIG instances.
pub fn uuid(device: usize, instance: usize) -> String {
    let kind = if instance == 0 { "GPU" } else { "MIG" };
    format!("{kind}-{device:08x}-{instance:04x}-4000-8000-00000000d0b1")
}
