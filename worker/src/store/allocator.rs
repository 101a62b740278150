//! Says how long the allocator keeps freed memory, by how near the worker is to its limit.
//!
//! Pages that are kept need no faults when they are used again, which is a third of a shuffle in
//! memory. With huge pages, they can also double what a process holds.

use parking_lot::Mutex;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
/// From this size on, the C library's allocator maps each buffer on its own.
#[cfg(target_env = "gnu")]
const MAPPED_BYTES: libc::c_int = 256 << 10;

/// How long freed pages are kept, from the longest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Retention {
    /// Freed pages are kept for 10 s, so that the next job finds them.
    Long,
    /// For 1 s.
    Short,
    /// Not at all, and there are no huge pages.
    Zero,
}

/// Sets the retention, unless it is shorter already.
pub fn shorten_retention(retention: Retention) {
    static PRESENT: Mutex<Option<Retention>> = Mutex::new(None);
    let mut present = PRESENT.lock();
    if *present >= Some(retention) {
        return;
    }
    *present = Some(retention);
    let delay_ms = match retention {
        Retention::Long => 10_000,
        Retention::Short => 1000,
        Retention::Zero => 0,
    };
    // SAFETY: these take no pointers, and may be called on any thread at any time.
    unsafe {
        libmimalloc_sys::mi_collect(true);
        libmimalloc_sys::mi_option_set(PURGE_DELAY, delay_ms);
        if retention == Retention::Zero {
            let _ = rustix::thread::disable_transparent_huge_pages(true);
            // A program with its own functions may not use mimalloc.
            #[cfg(target_env = "gnu")]
            libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_BYTES);
        }
    }
}
