//! A sum over a held table's rows, which shows a changed, lost or added row, and not their order.
//!
//! Columns must be of 1, 2, 4 or 8 bytes.

use std::sync::Arc;

use overhand_buffer::DeviceBuffer;
use overhand_table::Shape;

use crate::limits::TILE_ROWS;
use crate::work::{Launch, Work};
use crate::{Gpu, Result};

impl Gpu {
    /// It waits for the GPU.
    ///
    /// # Panics
    /// If the table is shorter than its shape.
    #[doc(hidden)]
    pub fn digest(self: &Arc<Self>, shape: &Shape, table: &DeviceBuffer) -> Result<u32> {
        let tiles = shape.rows().div_ceil(TILE_ROWS);
        if tiles == 0 {
            return Ok(0);
        }
        let mut work = Work::new(self)?;
        let start = work.hold(&table.slice(0..shape.bytes()));
        let columns =
            Vec::from_iter(shape.columns().map(|(at, width)| [start + at as u64, width as u64]));
        let (list, sums) = (work.upload(columns.as_flattened())?, work.allocate(4 * tiles)?);
        let words = [list, columns.len() as u64, shape.rows() as u64, sums.address()];
        work.launch(tiles, Launch::Digest(words))?;
        Ok(work.read_words(&sums)?.into_iter().fold(0, u32::wrapping_add))
    }
}

/// What [`Gpu::digest`] gives, for a table in host memory.
#[doc(hidden)]
pub fn digest_on_host(shape: &Shape, table: &[u8]) -> u32 {
    let columns = Vec::from_iter(shape.columns());
    let hash = |row: usize| {
        columns.iter().fold(1u64, |state, &(start, width)| {
            let mut value = [0; 8];
            value[..width].copy_from_slice(&table[start + row * width..][..width]);
            let state = state ^ u64::from_le_bytes(value);
            let state = (state ^ state >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
        })
    };
    (0..shape.rows()).fold(0, |sum: u32, row| sum.wrapping_add((hash(row) >> 32) as u32))
}
