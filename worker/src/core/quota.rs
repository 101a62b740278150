//! Decides when an owner has more than its share of a job's shards.

/// An owner keeps this many times its fair share before it lends, so that chance moves nothing.
const TOLERANCE: f64 = 1.25;

/// The rows of one side of a job.
#[derive(Default, Clone, Copy)]
struct Side {
    all_rows: u64,
    rows_seen: u64,
    bytes_seen: u64,
}

/// What a worker has kept of a job's shards, against what all workers will.
///
/// The whole is estimated from the rows of the input, which are known, and the size of those that have
/// come. So input that is sorted, and reaches one owner after the other, does not look skewed.
#[derive(Default)]
pub struct Quota {
    sides: [Side; 2],
    /// The worker's part of the cluster's threads, by which it owns partitions.
    share: f64,
    /// Up to this much costs nobody anything, so it is kept whatever the share.
    floor_bytes: u64,
    kept_bytes: u64,
}

impl Quota {
    /// For a job with so many `rows` on each side.
    pub fn new(rows: [u64; 2], share: f64, floor_bytes: u64) -> Self {
        let sides = rows.map(|all_rows| Side { all_rows, ..Side::default() });
        Self { sides, share, floor_bytes, kept_bytes: 0 }
    }

    /// Workers have come or gone.
    pub fn set_share(&mut self, share: f64) {
        self.share = share;
    }

    /// Shards of a side have come, wherever they will be kept.
    pub fn on_received(&mut self, side: usize, rows: u64, bytes: u64) {
        self.sides[side].rows_seen += rows;
        self.sides[side].bytes_seen += bytes;
    }

    /// The worker has kept shards, its own or another's.
    pub fn on_kept(&mut self, bytes: u64) {
        self.kept_bytes += bytes;
    }

    /// Whether further shards should be held by others.
    pub fn is_exceeded(&self) -> bool {
        let estimate = |side: &Side| {
            side.all_rows as f64 * side.bytes_seen as f64 / side.rows_seen.max(1) as f64
        };
        let all_bytes: f64 = self.sides.iter().map(estimate).sum();
        self.share < 1.0
            && self.kept_bytes > self.floor_bytes
            && self.kept_bytes as f64 > TOLERANCE * self.share * all_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many rows of 10 bytes an owner keeps, of a thousand that all come to it.
    fn rows_kept(share: f64, floor_bytes: u64) -> usize {
        let mut quota = Quota::new([1000, 0], share, floor_bytes);
        let keeps = |_: &u32| {
            quota.on_received(0, 1, 10);
            let keeps = !quota.is_exceeded();
            quota.on_kept(10 * u64::from(keeps));
            keeps
        };
        (0..1000).filter(keeps).count()
    }

    #[test]
    fn an_owner_keeps_a_little_over_its_share_or_all_that_is_below_the_floor() {
        assert_eq!(
            [rows_kept(0.25, 0), rows_kept(0.25, 6000), rows_kept(1.0, 0)],
            [313, 601, 1000]
        );
    }
}
