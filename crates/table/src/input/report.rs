//! Tells the user what was found in text files, once for all that are alike.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::text::{Scanned, TextLayout, shown};
use crate::{ErrorKind, Result, Table};

/// The log's target for what was detected.
const DETECTED: &str = "overhand::detected";

/// Files of one form.
#[derive(Default)]
struct Form {
    first: PathBuf,
    files: u64,
    empty_rows: u64,
    repeated_headers: u64,
}

#[derive(Default)]
pub struct Report<'a> {
    /// By their description.
    forms: IndexMap<String, Form>,
    /// By kind: the first file, its words, and the number of others.
    doubts: IndexMap<String, (&'a Path, String, u64)>,
    bad_rows: usize,
    first_bad_row: Option<String>,
    first_with_columns: Option<(&'a Path, TextLayout)>,
    has_json_rows: bool,
    lone_object: Option<&'a Path>,
}

impl<'a> Report<'a> {
    pub fn add(&mut self, path: &'a Path, scanned: &Scanned, table: &Table) -> Result<()> {
        self.bad_rows += scanned.bad_rows.len();
        if let Some(row) = scanned.bad_rows.first() {
            let first = || format!("{}, line {}: {}", path.display(), row.line + 1, row.cause);
            self.first_bad_row.get_or_insert_with(first);
        }
        let Some(name) = scanned.layout.columns().next() else { return Ok(()) };
        let form = self.forms.entry(scanned.description.clone());
        let form = form.or_insert_with(|| Form { first: path.to_owned(), ..Form::default() });
        form.files += 1;
        form.empty_rows += scanned.empty_rows;
        form.repeated_headers += scanned.repeated_headers;
        for (kind, words) in &scanned.doubts {
            let doubt = self.doubts.entry(kind.clone()).and_modify(|(_, _, others)| *others += 1);
            doubt.or_insert_with(|| (path, words.clone(), 0));
        }

        let (first_path, first) =
            self.first_with_columns.get_or_insert_with(|| (path, scanned.layout.clone()));
        if table.skip_rows.is_none() && scanned.layout.may_lack_header_of(first) {
            let what = format!(
                "starts with {} and none of the names in the header of {}; if only that file has a header, use --header-in-first-file, and if each has its own, --skip-rows 0",
                shown(name),
                first_path.display()
            );
            return Err(ErrorKind::Ambiguous.at(path, what));
        }
        self.has_json_rows |= scanned.is_lone_object == Some(false);
        if scanned.is_lone_object == Some(true) {
            self.lone_object.get_or_insert(path);
        }
        match self.lone_object {
            Some(note)
                if self.has_json_rows && !table.paths.iter().any(|named| note.ends_with(named)) =>
            {
                let what = "is one JSON object among files of many, and may be a note; choose the files with a glob, or name each";
                Err(ErrorKind::Ambiguous.at(note, what))
            }
            _ => Ok(()),
        }
    }

    pub fn show(self, table: &Table) -> Result<()> {
        let some = |count: u64, before: &str, after: &str| {
            if count > 0 { format!("{before}{count}{after}") } else { String::new() }
        };
        for (description, form) in self.forms {
            tracing::info!(
                target: DETECTED,
                "reading {}{} as {description}{}{}",
                form.first.display(),
                some(form.files - 1, " and ", " more"),
                some(form.empty_rows, "; empty rows skipped: ", " (see --keep-empty-rows)"),
                some(form.repeated_headers, "; repeated headers skipped: ", "")
            );
        }
        for (path, words, others) in self.doubts.into_values() {
            let others = some(others, " (like ", " more)");
            table.doubts().raise(format!("{}{others} {words}", path.display()))?;
        }
        if let Some(first) = self.first_bad_row {
            tracing::warn!("bad rows left out: {}; the first is in {first}", self.bad_rows);
        }
        Ok(())
    }
}
