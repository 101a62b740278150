//! The shared memory and descriptors that the machine has for UCX.

use std::fs;

use crate::limits::{ROOMY_DEV_SHM_BYTES, SPARE_DESCRIPTORS, SPARE_DEV_SHM_BYTES};
use crate::{Result, UcxError};

const DEV_SHM: &str = "/dev/shm";

/// Whether `/dev/shm` is so small, as in a container, that a few workers would fill it.
pub fn has_small_dev_shm() -> bool {
    rustix::fs::statvfs(DEV_SHM)
        .is_ok_and(|found| found.f_blocks * found.f_frsize < ROOMY_DEV_SHM_BYTES)
}

/// Fails if a new worker would run short, because UCX 1.12 crashes when it cannot finish one.
pub fn check_room(shared_memory: bool) -> Result<()> {
    let free = rustix::fs::statvfs(DEV_SHM).map(|found| found.f_bavail * found.f_frsize);
    if shared_memory && free.is_ok_and(|free| free < SPARE_DEV_SHM_BYTES) {
        return Err(UcxError(format!("{DEV_SHM} is full; free it, or make it larger")));
    }
    let spare =
        (0..SPARE_DESCRIPTORS).map(|_| fs::File::open("/dev/null")).collect::<Result<Vec<_>, _>>();
    spare.map(drop).map_err(|error| {
        UcxError(format!("UCX has no descriptors to spare ({error}); raise ulimit -n"))
    })
}

/// Equal for two processes only if they can share memory and wake each other, which UCX does
/// through sockets that belong to a network namespace.
pub fn host_identity() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default();
    format!("{} {} {}", boot.trim(), namespace("ipc").display(), namespace("net").display())
}
