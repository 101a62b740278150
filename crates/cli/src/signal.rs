//! What a signal means for the command that is running.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, PoisonError};

/// Once it is set, the outcome is known, and a signal no longer changes it.
pub static JOB_ENDED: AtomicBool = AtomicBool::new(false);

type Aftermath = Box<dyn FnOnce() -> String + Send>;
static AFTERMATH: Mutex<Option<Aftermath>> = Mutex::new(None);

/// Sets what the user is told if a signal stops the command. It is called once the command has undone
/// what it can.
pub fn on_signal_say(aftermath: impl FnOnce() -> String + Send + 'static) {
    *AFTERMATH.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(aftermath));
}

pub const NOTHING_WRITTEN: &str = "nothing was written";

pub fn aftermath() -> String {
    let aftermath = AFTERMATH.lock().unwrap_or_else(PoisonError::into_inner).take();
    aftermath.map_or(NOTHING_WRITTEN.to_owned(), |say| say())
}
