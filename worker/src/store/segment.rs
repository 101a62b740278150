//! System V shared memory in huge pages, which one worker writes and another reads.
//!
//! A segment is marked for removal as soon as it is made. So it lives for exactly as long as some
//! process has it attached, however that ends. The kernel's count of those tells its maker when the
//! reader has done with it.

use std::io;
use std::ops::Range;
use std::ptr::null_mut;

use overhand_protocol::peer::SegmentId;

/// With small pages, their faults would cost more than the copies that are saved.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A segment starts with its token, in a cache line of its own.
pub const HEADER_BYTES: usize = overhand_buffer::ALIGNMENT_BYTES;
/// Since Linux 6.1. It gives huge pages even where shared memory has none by default.
const MADV_COLLAPSE: libc::c_int = 25;

/// One process's attachment of a segment. It only gives addresses: who may use which bytes is for
/// its users to settle.
pub struct Segment {
    pub id: SegmentId,
    pub len: usize,
    /// A multiple of [`HUGE_PAGE_BYTES`] within `reserved`.
    start: *mut u8,
    /// `len` and one huge page of address space.
    reserved: *mut libc::c_void,
}

// SAFETY: the pointers name a mapping of the process, which no thread has for itself.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

fn checked(outcome: libc::c_int) -> io::Result<libc::c_int> {
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(outcome) }
}

fn status(number: libc::c_int) -> io::Result<libc::shmid_ds> {
    // SAFETY: zeros are a valid value of this C struct, which the call then fills.
    unsafe {
        let mut status = std::mem::zeroed();
        checked(libc::shmctl(number, libc::IPC_STAT, &mut status))?;
        Ok(status)
    }
}

impl Segment {
    /// A new segment, which only this user can attach. It takes memory only as it is written.
    pub fn create(len: usize) -> io::Result<Self> {
        let flags = libc::IPC_CREAT | libc::SHM_NORESERVE | 0o600;
        // SAFETY: it takes no pointers.
        let number = checked(unsafe { libc::shmget(libc::IPC_PRIVATE, len, flags) })?;
        let mapped = Self::map(SegmentId { number, token: fastrand::u64(..) }, len);
        // SAFETY: this command ignores the pointer.
        unsafe { libc::shmctl(number, libc::IPC_RMID, null_mut()) };
        let segment = mapped?;
        // SAFETY: the start is mapped, aligned and writable, and nobody else knows of it yet.
        unsafe { segment.start.cast::<u64>().write(segment.id.token) };
        Ok(segment)
    }

    /// Attaches another process's segment. On another host or in another container, its number means
    /// nothing or something else, which the token shows. It is only read, but RDMA registers no memory
    /// that cannot be written.
    pub fn attach(id: SegmentId) -> io::Result<Self> {
        let segment = Self::map(id, status(id.number)?.shm_segsz)?;
        // SAFETY: a segment has at least one page. It may be a stranger's, which changes at any time.
        let token = unsafe { segment.start.cast::<u64>().read_volatile() };
        if token != id.token {
            return Err(io::Error::other("it is another segment"));
        }
        Ok(segment)
    }

    fn map(id: SegmentId, len: usize) -> io::Result<Self> {
        let unused = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let space = len.saturating_add(HUGE_PAGE_BYTES);
        // SAFETY: the kernel chooses an address that nothing has.
        let reserved = unsafe { libc::mmap(null_mut(), space, libc::PROT_NONE, unused, -1, 0) };
        if reserved == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let start = reserved.map_addr(|address| address.next_multiple_of(HUGE_PAGE_BYTES));
        let segment = Self { id, len, start: start.cast(), reserved };
        // SAFETY: it replaces only address space that was reserved above. A segment's size never changes,
        // and its number is given to another only after millions more have been made.
        if unsafe { libc::shmat(id.number, start, libc::SHM_REMAP) } != start {
            return Err(io::Error::last_os_error());
        }
        Ok(segment)
    }

    /// The address of a byte, which is valid while this lives if `offset` is below its length.
    pub fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    /// Whether no other process has it attached.
    pub fn is_attached_once(&self) -> bool {
        status(self.id.number).is_ok_and(|status| status.shm_nattch == 1)
    }

    /// Gives memory to the huge page that starts at `offset`.
    ///
    /// # Safety
    /// This process made the segment, the page lies within it, and nobody uses the page's last byte.
    pub unsafe fn back_with_huge_page(&self, offset: usize) -> io::Result<()> {
        // SAFETY: the caller has that byte. The kernel makes a huge page only around a small one.
        unsafe {
            self.at(offset + HUGE_PAGE_BYTES - 1).write_volatile(0);
            checked(libc::madvise(self.at(offset).cast(), HUGE_PAGE_BYTES, MADV_COLLAPSE)).map(drop)
        }
    }

    /// Takes the huge pages that end within `bytes` out of this process's resident memory. They keep
    /// their contents.
    pub fn unmap_pages(&self, bytes: Range<usize>) {
        let [start, end] =
            [bytes.start, bytes.end.min(self.len)].map(|offset| offset - offset % HUGE_PAGE_BYTES);
        if start < end {
            // SAFETY: the range is mapped, and in shared memory this advice changes no byte.
            unsafe { libc::madvise(self.at(start).cast(), end - start, libc::MADV_DONTNEED) };
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the space is this value's own, and unmapping a segment detaches it.
        unsafe { libc::munmap(self.reserved, self.len.saturating_add(HUGE_PAGE_BYTES)) };
    }
}
