//! Host memory that comes from another allocator.

use std::ops::DerefMut;
use std::ptr::NonNull;

/// Host memory from another allocator, such as a device's pinned pages. A buffer borrows its bytes
/// once, and keeps them until it drops the pages.
pub trait Pages: DerefMut<Target = [u8]> + Send + Sync {
    /// The address of the first byte. Buffers never ask for it: safe code could give any address.
    fn start(&mut self) -> *mut u8 {
        self.deref_mut().as_mut_ptr()
    }
}

/// Pages, and the one borrow of their bytes that is ever taken.
///
/// C code writes to these bytes between our calls. Nothing makes a second `deref_mut` give the same
/// ones, or leave them in place, so the pages are not touched again until they are dropped.
pub struct BorrowedPages {
    bytes: NonNull<[u8]>,
    /// From a box. A `Box` field would claim sole use of the pages each time that it was moved.
    pages: *mut dyn Pages,
}

// SAFETY: it stands for a `Box<dyn Pages>` and a `&mut [u8]`, which are both `Send` and `Sync`.
unsafe impl Send for BorrowedPages {}
// SAFETY: as above.
unsafe impl Sync for BorrowedPages {}

impl BorrowedPages {
    pub fn new(pages: Box<dyn Pages>) -> Self {
        let pages = Box::into_raw(pages);
        // SAFETY: the pointer comes from a box, and has no other user until `drop`.
        let bytes = NonNull::from(unsafe { &mut *pages }.deref_mut());
        Self { bytes, pages }
    }

    /// The address of the first byte, without borrowing the bytes.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.bytes.as_ptr().cast()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the borrow lasts until the pages are used again, which is in `drop`.
        unsafe { self.bytes.as_ref() }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for BorrowedPages {
    fn drop(&mut self) {
        // SAFETY: the pointer comes from a box, and the borrow of its bytes ends here.
        drop(unsafe { Box::from_raw(self.pages) });
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Deref;

    use super::*;
    use crate::BufferMut;

    /// Safe code that names a wild address, and frees its bytes whenever they are borrowed again.
    struct Fickle(Vec<u8>);

    impl Deref for Fickle {
        type Target = [u8];

        fn deref(&self) -> &[u8] {
            &[0; 4096]
        }
    }

    impl DerefMut for Fickle {
        fn deref_mut(&mut self) -> &mut [u8] {
            self.0 = vec![7; 16];
            &mut self.0
        }
    }

    impl Pages for Fickle {
        fn start(&mut self) -> *mut u8 {
            std::ptr::dangling_mut()
        }
    }

    #[test]
    fn pages_cannot_give_a_buffer_bytes_that_they_do_not_own() {
        let mut buffer = BufferMut::in_pages(Box::new(Fickle(Vec::new())), 100);
        let start = buffer.as_mut_ptr();
        buffer[0] = 1;
        assert_eq!((buffer.as_ptr(), buffer.len()), (start.cast_const(), 16));
        assert_eq!(buffer.freeze()[..2], [1, 7]);
    }
}
