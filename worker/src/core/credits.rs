//! Decides whose shards may come in. Requests are met in order, so a large one is never starved.

use std::collections::VecDeque;

/// One pool of bytes for all senders, local ones too.
pub struct CreditPool<Waiter> {
    capacity: u64,
    granted: u64,
    waiting: VecDeque<(u64, Waiter)>,
}

impl<Waiter> CreditPool<Waiter> {
    /// A pool of `capacity` bytes.
    pub fn new(capacity: u64) -> Self {
        Self { capacity, granted: 0, waiting: VecDeque::new() }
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
        if self.granted > 0 && self.granted.saturating_add(*bytes) > self.capacity {
            return None;
        }
        self.granted += bytes;
        self.waiting.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
