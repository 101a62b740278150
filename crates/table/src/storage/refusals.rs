//! What every back end says of an output that it cannot make.

use std::io;
use std::path::Path;

use crate::{Error, ErrorKind};

pub fn cannot_be_made(target: &Path, error: io::Error) -> Error {
    ErrorKind::Output.at(target, format!("cannot be made: {error}"))
}

pub fn is_a_file(target: &Path) -> Error {
    ErrorKind::OutputExists.at(target, "is a file; --output names a folder to make")
}

pub fn holds_a_result(target: &Path) -> Error {
    ErrorKind::OutputExists.at(target, "holds an earlier result; add --overwrite to replace it")
}

pub fn holds_a_stray(target: &Path, stray: &Path) -> Error {
    let what = format!(
        "is not empty, and is not just an earlier Overhand result: it holds {:?}; move that away, or choose another --output",
        stray.strip_prefix(target).unwrap_or(stray)
    );
    ErrorKind::OutputExists.at(target, what)
}

pub fn holds_an_input(target: &Path, input: &Path) -> Error {
    let what = format!(
        "holds the input {}, which is never overwritten; choose another --output",
        input.display()
    );
    ErrorKind::OutputExists.at(target, what)
}

/// The refusal to append a folder that a lake has.
pub fn folder_exists(folder: &Path) -> Error {
    ErrorKind::OutputExists.at(folder, "is in the lake already; add --overwrite to replace it")
}

/// And to replace such a folder.
pub fn stray_in_folder(stray: &Path) -> Error {
    let what = "is no part that Overhand wrote, so its folder is not replaced; move it away";
    ErrorKind::OutputExists.at(stray, what)
}

/// Says why a job does not go on from what an earlier one has left.
pub fn note_changed_job() {
    tracing::info!(
        target: "overhand::progress",
        "an earlier run has left parts, but the inputs or the flags have changed, so the job starts afresh"
    );
}
