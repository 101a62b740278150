//! The files of one task that wait for the disk, each on another thread, while the next is encoded.

use std::collections::VecDeque;

use overhand_rt::Task;
use overhand_table::{FileSync, Result};

use crate::limits::PARTS_SYNCED_AT_ONCE;

#[derive(Default)]
pub struct Syncing(VecDeque<Task<Result<()>>>);

impl Syncing {
    /// Starts on a file, and waits if too many are open.
    pub fn add(&mut self, sync: FileSync) -> Result<()> {
        self.0.push_back(overhand_rt::spawn(overhand_rt::unblock(sync)));
        overhand_rt::block_on(self.all_but(PARTS_SYNCED_AT_ONCE))
    }

    /// Waits until no more than `open` files are still on their way to the disk.
    pub async fn all_but(&mut self, open: usize) -> Result<()> {
        while self.0.len() > open
            && let Some(oldest) = self.0.pop_front()
        {
            oldest.await?;
        }
        Ok(())
    }
}
