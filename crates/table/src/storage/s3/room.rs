//! What a process may use for writing to S3: memory for parts that are on their way, and a local folder.

use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

struct Room {
    limit_bytes: u64,
    used_bytes: u64,
    folder: Option<PathBuf>,
}

static ROOM: Mutex<Room> = Mutex::new(Room { limit_bytes: 64 << 20, used_bytes: 0, folder: None });
static FREED: Condvar = Condvar::new();

fn room() -> MutexGuard<'static, Room> {
    ROOM.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sets how much may be on its way to object stores at once, and where their writers put rows aside.
#[doc(hidden)]
pub fn set_upload_room(limit_bytes: u64, folder: PathBuf) {
    let mut room = room();
    (room.limit_bytes, room.folder) = (limit_bytes, Some(folder));
}

pub fn local_folder() -> PathBuf {
    room().folder.clone().unwrap_or_else(std::env::temp_dir)
}

/// Memory for one part. Dropping it gives that back.
pub struct PartRoom(u64);

impl PartRoom {
    /// Waits until the part fits, or is the only one.
    pub fn take(bytes: u64) -> Self {
        let is_full =
            |room: &mut Room| room.used_bytes > 0 && room.used_bytes + bytes > room.limit_bytes;
        FREED.wait_while(room(), is_full).unwrap_or_else(PoisonError::into_inner).used_bytes +=
            bytes;
        Self(bytes)
    }
}

impl Drop for PartRoom {
    fn drop(&mut self) {
        room().used_bytes -= self.0;
        FREED.notify_all();
    }
}
