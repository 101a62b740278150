//! How the rows of a result leave an operator, and how they are accounted for.

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Takes the rows of a result, in order.
pub type Sink<'a> = &'a mut dyn FnMut(&RecordBatch) -> Result<()>;

/// The rows of each side that a task has seen. A merge also counts those that found no partner.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// All rows.
    pub rows: [u64; 2],
    /// Those with no partner, which include the next.
    pub unmatched: [u64; 2],
    /// Those with a null in a key.
    pub null_keys: [u64; 2],
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        let add = |a: [u64; 2], b: [u64; 2]| [0, 1].map(|side| a[side].saturating_add(b[side]));
        counts.fold(Self::default(), |a, b| Self {
            rows: add(a.rows, b.rows),
            unmatched: add(a.unmatched, b.unmatched),
            null_keys: add(a.null_keys, b.null_keys),
        })
    }
}
