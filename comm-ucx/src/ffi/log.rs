//! Sends UCX's log to ours, instead of standard output.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use ucx1_sys::ucs_log_level_t;

use crate::repeats::{Repeats, Source};
use crate::{Result, UcxError, tcp_settings};

const STOP_HERE: c_uint = 0;
const LINE_BYTES: usize = 1024;
/// One call's first warnings say what is wrong.
const MAX_CAUGHT: usize = 64;

static SILENT: AtomicBool = AtomicBool::new(false);

pub struct Warning {
    source: Source,
    text: String,
}

impl Warning {
    fn log(&self) {
        static REPEATS: Mutex<Repeats> = Mutex::new(Repeats::new());
        let line = REPEATS.lock().line_for(self.source, &self.text, Instant::now());
        if let Some(line) = line {
            tracing::warn!("UCX: {line}");
        }
    }
}

thread_local! {
    static CAUGHT: RefCell<Option<Vec<Warning>>> = const { RefCell::new(None) };
}

unsafe extern "C" {
    fn vsnprintf(line: *mut c_char, size: usize, format: *const c_char, list: *mut c_void)
    -> c_int;
}

/// For the process's exit, when UCX complains of all that is still open.
pub fn silence() {
    SILENT.store(true, Ordering::Relaxed);
}

/// Runs `call`, and gives the warnings that UCX had on this thread instead of logging them.
pub fn catch<T>(call: impl FnOnce() -> T) -> (T, Vec<Warning>) {
    let outer = CAUGHT.replace(Some(Vec::new()));
    let result = call();
    (result, CAUGHT.replace(outer).unwrap_or_default())
}

/// Runs `call`, whose warnings are expected.
pub fn at_debug_level(call: impl FnOnce()) {
    for warning in catch(call).1 {
        tracing::debug!("UCX: {}", warning.text);
    }
}

/// Runs `call`, and adds UCX's warnings to its error: a status alone seldom names the cause.
pub fn explained<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    match catch(call) {
        (Err(error), warnings) if !warnings.is_empty() => {
            Err(UcxError(format!("{error} ({})", warnings[0].text)))
        }
        (result, warnings) => {
            warnings.iter().for_each(Warning::log);
            result
        }
    }
}

pub unsafe extern "C" fn handler(
    file: *const c_char,
    line_number: c_uint,
    _function: *const c_char,
    level: c_uint,
    _component: *const c_void,
    format: *const c_char,
    list: *mut c_void,
) -> c_uint {
    if SILENT.load(Ordering::Relaxed) {
        return STOP_HERE;
    }
    let mut line = [0u8; LINE_BYTES];
    // SAFETY: UCX passes a format with its arguments, and the size bounds the output.
    unsafe { vsnprintf(line.as_mut_ptr().cast(), LINE_BYTES, format, list) };
    // A panic in a log subscriber must not unwind into C.
    let _ = std::panic::catch_unwind(|| {
        let line = CStr::from_bytes_until_nul(&line).unwrap_or_default().to_string_lossy();
        // That UCX does not know one of a TCP setting's two names, or has no use for either, is no news.
        let is_ours = |setting: &str| {
            setting.trim().split_once('=').is_some_and(|(name, _)| tcp_settings::has(name))
        };
        if line.contains("nvalid configuration")
            && line.split_once(':').is_some_and(|(_, names)| names.split(',').all(is_ours))
        {
            return;
        }
        if level > ucs_log_level_t::UCS_LOG_LEVEL_WARN as c_uint {
            return tracing::info!("UCX: {line}");
        }
        let warning = Warning { source: (file.addr(), line_number), text: line.into_owned() };
        if CAUGHT.try_with(|caught| caught.borrow().is_some()).unwrap_or(false) {
            CAUGHT.with_borrow_mut(|caught| {
                if let Some(caught) = caught.as_mut().filter(|caught| caught.len() < MAX_CAUGHT) {
                    caught.push(warning);
                }
            });
        } else {
            warning.log();
        }
    });
    STOP_HERE
}
