//! Results to standard output, failures to standard error, and the exit status of each.

use std::io::{ErrorKind, Write};
use std::sync::OnceLock;

use overhand_client::{Error, JobId, code};
use overhand_process::printable;
use overhand_protocol::Class;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// The code of a failure that is wrong usage.
pub const USAGE: &str = "usage";

/// The job that the command follows, once that has an id.
pub static JOB: OnceLock<JobId> = OnceLock::new();

/// A command's result, for people and for scripts.
pub struct Report {
    lines: Vec<String>,
    json: serde_json::Value,
}

impl Report {
    pub fn new(lines: Vec<String>, json: &impl Serialize) -> Result<Self, Error> {
        let json = serde_json::to_value(json).map_err(|error| Error::new(code::INTERNAL, error))?;
        Ok(Self { lines, json })
    }

    /// Gives the exit status.
    pub fn print(&self, json: bool) -> i32 {
        let lines = self.lines.iter().map(|line| format!("{}\n", printable(line)));
        let text = if json { format!("{}\n", self.json) } else { lines.collect() };
        match std::io::stdout().write_all(text.as_bytes()) {
            // The reader has all that it wanted, as `head` does.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => print_failure(
                &Error::new(code::INTERNAL, format!("the result cannot be printed: {error}")),
                false,
            ),
            _ => 0,
        }
    }
}

/// Gives the exit status.
pub fn print_failure(error: &Error, json: bool) -> i32 {
    let place =
        error.worker.as_ref().map(|worker| format!("on worker {worker}: ")).unwrap_or_default();
    if overhand_process::logs_json() {
        tracing::error!("{place}{error}");
    } else {
        let _ = writeln!(std::io::stderr(), "error: {}", printable(&format!("{place}{error}")));
    }
    if json {
        print_failure_json(error);
    }
    match error.class() {
        // EX_TEMPFAIL, on which batch systems and workflow tools try again.
        Class::TryAgain => 75,
        _ if error.code == USAGE => 2,
        _ => 1,
    }
}

pub fn print_failure_json(error: &Error) {
    let state = if error.class() == Class::Cancelled { "cancelled" } else { "failed" };
    let mut json = serde_json::json!({ "state": state, "error": error });
    if let Some(job) = JOB.get() {
        json["job"] = job.0.into();
    }
    let _ = writeln!(std::io::stdout(), "{json}");
}

/// Lines up the cells in columns.
pub fn table(rows: Vec<Vec<String>>) -> Vec<String> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &std::borrow::Cow<'_, str>| cell.width())
            .max()
    };
    let widths = Vec::from_iter((0..columns).filter_map(width));
    let line = |row: &Vec<std::borrow::Cow<'_, str>>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width() + 2)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Writes `1234567` as `1,234,567`, with its noun.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}
