//! Keeps a second scheduler out of a state directory.
//!
//! A lock alone would not, since on some shared file systems each machine has its own locks. So the
//! holder also keeps writing to the file, and a newcomer that cannot see the holder's process watches it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::bail;
use overhand_process::ProcessIdentity;
use serde::{Deserialize, Serialize};

use crate::limits::{LOCK_BEAT, LOCK_SILENCE};

#[derive(Serialize, Deserialize)]
struct Holder {
    process: ProcessIdentity,
    beats: u64,
}

/// Dropping it lets the next scheduler in at once.
pub struct FolderLock {
    path: PathBuf,
    stop: Sender<()>,
    beating: Option<JoinHandle<()>>,
}

/// Whether the file stays as it was for so long that its holder must be dead.
fn stays_silent(path: &Path, content: &[u8]) -> bool {
    let began = Instant::now();
    while began.elapsed() < LOCK_SILENCE {
        thread::sleep(LOCK_BEAT / 4);
        if fs::read(path).is_ok_and(|now| now != content) {
            return false;
        }
    }
    true
}

/// Whether the file names another scheduler, which has taken this one for dead while it was stopped.
fn is_taken_over(path: &Path) -> bool {
    let holder =
        fs::read(path).ok().and_then(|content| serde_json::from_slice::<Holder>(&content).ok());
    holder.is_some_and(|holder| holder.process != ProcessIdentity::own())
}

impl FolderLock {
    pub fn check(&self) -> io::Result<()> {
        if is_taken_over(&self.path) {
            return Err(io::Error::other("it has been taken over by another scheduler"));
        }
        Ok(())
    }

    pub fn take(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join("lock");
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        let is_locked = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        let content = fs::read(&path)?;
        let holder = serde_json::from_slice::<Holder>(&content).ok().map(|holder| holder.process);
        let has_ended = |holder: &ProcessIdentity| {
            holder.has_ended().unwrap_or_else(|| stays_silent(&path, &content))
        };
        if is_locked || holder.as_ref().is_some_and(|holder| !has_ended(holder)) {
            let who = holder.map(|holder| format!(", process {} on {}", holder.pid, holder.host));
            bail!("another scheduler is using it{}", who.unwrap_or_default());
        }
        file.set_len(0)?;
        let mut holder = Holder { process: ProcessIdentity::own(), beats: 0 };
        let mut beat = move |file: &File| {
            holder.beats += 1;
            file.write_all_at(&serde_json::to_vec(&holder)?, 0)?;
            // Other machines see nothing that is only in this one's cache.
            file.sync_data()
        };
        beat(&file)?;
        let (stop, stopped) = mpsc::channel();
        let own_path = path.clone();
        let beating = thread::Builder::new().name("overhand-lock".to_owned()).spawn(move || {
            loop {
                let is_stopping = stopped.recv_timeout(LOCK_BEAT) != Err(RecvTimeoutError::Timeout);
                if is_taken_over(&own_path) {
                    return;
                }
                if is_stopping {
                    let _ = file.set_len(0);
                    return;
                }
                let _ = beat(&file);
            }
        })?;
        Ok(Self { path, stop, beating: Some(beating) })
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.beating.take().map(JoinHandle::join);
    }
}
