//! Decides whose shards may come in. Requests are met in order, so a large one is never starved.

use std::collections::VecDeque;

/// One pool of bytes for all senders, local ones too.
///
/// A sender waits for the credit of its next frame only. If the pool has room to spare, it also gets a
/// [`Window`] for the frames after that. A sender may sit on a window while it waits for another owner, so
/// windows take at most half of the pool, and no request ever waits for one to come back.
pub struct CreditPool<Waiter> {
    capacity: u64,
    granted: u64,
    in_windows: u64,
    waiting: VecDeque<(u64, Waiter)>,
}

impl<Waiter> CreditPool<Waiter> {
    /// A pool of `capacity` bytes.
    pub fn new(capacity: u64) -> Self {
        Self { capacity, granted: 0, in_windows: 0, waiting: VecDeque::new() }
    }

    /// Joins the queue.
    pub fn request(&mut self, bytes: u64, waiter: Waiter) {
        self.waiting.push_back((bytes, waiter));
    }

    /// Takes back a credit, whose shards are stored or spilled, or will never come.
    pub fn release(&mut self, bytes: u64) {
        self.granted -= bytes;
    }

    /// The next request that can be met. One that is larger than the pool is admitted alone.
    pub fn grant(&mut self) -> Option<(u64, Waiter)> {
        let (bytes, _) = self.waiting.front()?;
        if self.granted > 0 && *bytes > self.free() {
            return None;
        }
        self.granted += bytes;
        self.waiting.pop_front()
    }

    /// Grants bytes at once, if they are free and nobody waits. They are [released](Self::release) as any.
    pub fn try_grant(&mut self, bytes: u64) -> bool {
        let is_granted = self.waiting.is_empty() && bytes <= self.free();
        if is_granted {
            self.granted += bytes;
        }
        is_granted
    }

    /// The size of the window for a sender whose frames have about `frame_bytes`. It may be 0.
    pub fn grant_window(&mut self, frame_bytes: u64) -> u64 {
        let spare = self.free().min(self.capacity / 2 - self.in_windows);
        if !self.waiting.is_empty() || spare < frame_bytes {
            return 0;
        }
        // Three more frames, which may be a little larger.
        let window = spare.min(frame_bytes / 2 * 7);
        self.in_windows += window;
        window
    }

    /// Takes back some of a window.
    pub fn release_window(&mut self, bytes: u64) {
        self.in_windows -= bytes;
    }

    /// Whether nothing is granted, and nobody waits.
    pub fn is_idle(&self) -> bool {
        self.granted == 0 && self.in_windows == 0 && self.waiting.is_empty()
    }

    fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.granted.saturating_add(self.in_windows))
    }
}

/// What a sender may still push to one owner without asking.
#[derive(Debug, Clone, Copy, Default)]
pub struct Window {
    /// What is left.
    pub bytes: u64,
}

impl Window {
    /// Takes a frame's bytes, if it has that many.
    pub fn spend(&mut self, bytes: u64) -> bool {
        let is_enough = self.bytes >= bytes.max(1);
        if is_enough {
            self.bytes -= bytes;
        }
        is_enough
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_take_half_of_the_pool_and_hold_up_no_request() {
        let mut pool = CreditPool::new(100);
        assert_eq!([10, 10, 10].map(|frame| pool.grant_window(frame)), [35, 15, 0]);
        pool.request(80, 'a');
        assert_eq!(pool.grant(), Some((80, 'a')));
        pool.release_window(50);
        pool.request(30, 'b');
        assert_eq!((pool.grant(), pool.grant_window(4), pool.try_grant(1)), (None, 0, false));
    }

    #[test]
    fn requests_are_met_in_order_and_an_oversized_one_alone() {
        let mut pool = CreditPool::new(10);
        [(6, 'a'), (4, 'b'), (25, 'c'), (1, 'd')]
            .into_iter()
            .for_each(|(bytes, who)| pool.request(bytes, who));
        assert_eq!(
            [pool.grant(), pool.grant(), pool.grant()],
            [Some((6, 'a')), Some((4, 'b')), None]
        );
        pool.release(6);
        assert_eq!(pool.grant(), None);
        pool.release(4);
        assert_eq!([pool.grant(), pool.grant()], [Some((25, 'c')), None]);
        pool.release(25);
        assert_eq!(pool.grant(), Some((1, 'd')));
    }
}
