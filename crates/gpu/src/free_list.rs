//! Divides slabs into ranges. It only counts, and touches no memory.

use std::collections::{BTreeMap, BTreeSet};

/// A range within one slab.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub slab: usize,
    pub start: usize,
    pub len: usize,
}

/// The unused extents. No two of them touch.
#[derive(Default)]
pub struct FreeList {
    /// The length at each slab and start.
    by_place: BTreeMap<(usize, usize), usize>,
    /// Each length, slab and start.
    by_len: BTreeSet<(usize, usize, usize)>,
}

impl FreeList {
    /// Cuts from the shortest extent that is long enough, which keeps long ones for large batches.
    pub fn take(&mut self, len: usize) -> Option<Extent> {
        let &(found, slab, start) = self.by_len.range((len, 0, 0)..).next()?;
        self.remove(slab, start);
        if found > len {
            self.insert(Extent { slab, start: start + len, len: found - len });
        }
        Some(Extent { slab, start, len })
    }

    /// Adds an extent, and joins it with its unused neighbours.
    pub fn give(&mut self, Extent { slab, mut start, mut len }: Extent) {
        len += self.remove(slab, start + len);
        let before = self.by_place.range((slab, 0)..(slab, start)).next_back();
        if let Some((&(_, earlier), _)) = before.filter(|((_, at), len)| at + *len == start) {
            len += self.remove(slab, earlier);
            start = earlier;
        }
        self.insert(Extent { slab, start, len });
    }

    fn insert(&mut self, Extent { slab, start, len }: Extent) {
        self.by_place.insert((slab, start), len);
        self.by_len.insert((len, slab, start));
    }

    /// Gives the length of the extent that started there, or 0.
    fn remove(&mut self, slab: usize, start: usize) -> usize {
        let len = self.by_place.remove(&(slab, start)).unwrap_or(0);
        self.by_len.remove(&(len, slab, start));
        len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_never_overlap_and_all_join_again() {
        const SLAB: usize = 500;
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut list = FreeList::default();
            let mut is_used = [[false; SLAB]; 3];
            let mut taken = Vec::new();
            (0..3).for_each(|slab| list.give(Extent { slab, start: 0, len: SLAB }));
            for _ in 0..300 {
                let len = random.usize(1..120);
                if random.usize(..3) == 0 && !taken.is_empty() {
                    let extent: Extent = taken.swap_remove(random.usize(..taken.len()));
                    is_used[extent.slab][extent.start..][..extent.len].fill(false);
                    list.give(extent);
                } else if let Some(extent) = list.take(len) {
                    let place = &mut is_used[extent.slab][extent.start..][..len];
                    assert!(!place.contains(&true), "seed {seed}");
                    place.fill(true);
                    taken.push(extent);
                } else {
                    let mut places = is_used.iter().flat_map(|slab| slab.windows(len));
                    assert!(places.all(|place| place.contains(&true)), "seed {seed}");
                }
            }
            taken.into_iter().for_each(|extent| list.give(extent));
            assert!(list.take(SLAB + 1).is_none());
            assert!((0..3).all(|_| list.take(SLAB).is_some()), "seed {seed}");
        }
    }
}
