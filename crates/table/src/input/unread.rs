//! An input with so much text that its client leaves the reading to the workers.
//!
//! The client reads a sample of each large file, and may plan a *draft* from that. Workers report what
//! they find, as they split the draft's pieces or in tasks that only scan. From those findings the planner
//! makes the plan that it would have made by reading everything. It reads a file itself only where they
//! have met a fault, to name that or to get past it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::find::{Found, find_files};
use super::format::{self, Codec};
use super::source::Input;
use super::text::saved::{self, Saved};
use super::text::{Findings, Place, Scan, Stretches, TextLayout};
use super::{InputFormat, Table};
use crate::hash::digest;
use crate::limits::{CLIENT_TEXT_BYTES, MIN_CUT_FILE_BYTES, STRETCH_BYTES};
use crate::storage::{StoredFile, in_parallel};
use crate::{Error, Format, Result};

/// Compressed text is taken to be this many times its size.
const USUAL_EXPANSION: u64 = 4;

/// A file of text.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct TextFile {
    file: StoredFile,
    format: Option<InputFormat>,
    codec: Option<Codec>,
    /// Names its findings, which hold for this version of it, read in this way.
    id: u64,
}

impl TextFile {
    /// `None` for any other file, and for one with a fault that planning will name.
    fn find(path: &Path, table: &Table, reading: u64) -> Option<Self> {
        let is_typed = |format| matches!(format, Some(InputFormat::Parquet | InputFormat::Arrow));
        if is_typed(table.format.or(format::extension(path).parse().ok())) {
            return None;
        }
        let file = StoredFile::find(path).ok()?;
        let (format, codec) = format::detect(&file, table.format).ok()?;
        let id = digest(&(&file, reading));
        (!is_typed(format)).then_some(Self { file, format, codec, id })
    }

    fn bytes(&self) -> u64 {
        self.file.len().saturating_mul(if self.codec.is_some() { USUAL_EXPANSION } else { 1 })
    }

    fn scan<'a>(
        &'a self,
        table: &'a Table,
        wanted: &'a (dyn Fn(&str) -> bool + Sync),
        place: Place<'a>,
    ) -> Scan<'a> {
        let Self { ref file, format, codec, .. } = *self;
        Scan { file, format, codec, table, wanted, first_file: None, place, enough_rows: u64::MAX }
    }
}

/// An input whose files have been found.
#[derive(Serialize, Deserialize)]
pub struct UnreadInput {
    table: Table,
    keys: Vec<String>,
    found: Found,
    /// The files that are left to the workers, each with its stretches if it has been cut.
    texts: IndexMap<PathBuf, (TextFile, Option<Stretches>)>,
}

impl UnreadInput {
    pub fn find(table: Table, keys: Vec<String>) -> Result<Self> {
        let found = find_files(&table)?;
        let is_much = |bytes: u64| bytes > CLIENT_TEXT_BYTES;
        let mut files = Vec::new();
        // The other files cannot be read before the first has given its names.
        if !table.header_in_first_file {
            let unnamed = Table { paths: Vec::new(), ..table.clone() };
            let reading = digest(&rmp_serde::to_vec(&(unnamed, &keys)).map_err(Error::internal)?);
            let texts = in_parallel(&found.paths, found.is_remote(), |path, _| {
                Ok(TextFile::find(path, &table, reading))
            })?;
            files.extend(texts.into_iter().flatten());
        }
        if !is_much(files.iter().map(TextFile::bytes).sum()) {
            files.clear();
        }
        let wanted = table.wanted(&keys);
        let cut = in_parallel(&files, found.is_remote(), |text, threads| {
            let scan = text.scan(&table, &wanted, Place::Client { threads });
            Ok((text.file.len() >= MIN_CUT_FILE_BYTES).then(|| scan.cut()).flatten())
        })?;
        let mut texts = Vec::from_iter(files.into_iter().zip(cut));
        let whole = texts.iter().filter(|(_, stretches)| stretches.is_none());
        if !is_much(whole.map(|(text, _)| text.bytes()).sum()) {
            texts.retain(|(_, stretches)| stretches.is_some());
        }
        let texts = texts.into_iter().map(|text| (text.0.file.path.clone(), text)).collect();
        Ok(Self { table, keys, found, texts })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.found.paths.iter().map(PathBuf::as_path)
    }

    pub fn digest(&self) -> u64 {
        digest(&(&self.found, Vec::from_iter(self.texts.values().map(|(text, _)| text.id))))
    }

    /// Whether anything is left to the workers.
    pub fn needs_workers(&self) -> bool {
        !self.texts.is_empty()
    }

    /// Whether all of that is delimited text, whose splits can report what they find.
    pub fn has_draft(&self) -> bool {
        self.texts.values().all(|(_, cut)| cut.as_ref().is_some_and(Stretches::is_delimited))
    }

    /// Plans from the samples.
    pub fn draft(&self, output: Format) -> Result<Input> {
        Input::plan_found(&self.table, &self.keys, &self.found, output, u64::MAX, &|scan| {
            let (text, stretches) = self.unchanged(scan)?;
            Some((scan.draft(stretches.as_ref()?), text.id))
        })
    }

    /// Plans from the findings in a folder, and reads any text that has none.
    pub fn plan(&self, output: Format, findings: Option<&Path>) -> Result<Input> {
        let saved = findings.map(Saved::in_folder).unwrap_or_default();
        Input::plan_found(&self.table, &self.keys, &self.found, output, u64::MAX, &|scan| {
            let (text, stretches) = self.unchanged(scan)?;
            let scanned = match stretches {
                Some(stretches) => scan.put_together(stretches, |start| saved.load(text.id, start)),
                None => saved.load(text.id, 0),
            };
            Some((scanned?, text.id))
        })
    }

    fn unchanged(&self, scan: &Scan<'_>) -> Option<&(TextFile, Option<Stretches>)> {
        self.texts.get(&scan.file.path).filter(|(text, _)| text.file == *scan.file)
    }

    /// The tasks that would make the findings that are not yet in a folder.
    pub fn scans(&self, findings: &Path) -> Vec<ScanTask> {
        let saved = Saved::in_folder(findings);
        let table = Table { paths: Vec::new(), ..self.table.clone() };
        let task = |items| ScanTask { table: table.clone(), keys: self.keys.clone(), items };
        let mut tasks = Vec::new();
        let (mut small, mut small_bytes) = (Vec::new(), 0);
        for (text, stretches) in self.texts.values() {
            if let Some(stretches) = stretches {
                let missing =
                    |span: &Range<u64>| saved.load::<Findings>(text.id, span.start).is_none();
                for span in stretches.spans().filter(missing) {
                    tasks.push(task(vec![(text.clone(), Some((stretches.layout.clone(), span)))]));
                }
                continue;
            }
            if saved.load::<serde::de::IgnoredAny>(text.id, 0).is_some() {
                continue;
            }
            small.push((text.clone(), None));
            small_bytes += text.bytes();
            if small_bytes >= STRETCH_BYTES {
                tasks.push(task(std::mem::take(&mut small)));
                small_bytes = 0;
            }
        }
        tasks.extend((!small.is_empty()).then(|| task(small)));
        tasks
    }
}

/// A stretch of a file that has this layout.
type Stretch = (TextLayout, Range<u64>);

/// Text for one task to scan: a stretch, or some whole files.
#[doc(hidden)]
#[derive(Debug, Serialize, Deserialize)]
pub struct ScanTask {
    table: Table,
    keys: Vec<String>,
    items: Vec<(TextFile, Option<Stretch>)>,
}

impl ScanTask {
    /// Saves the findings in a folder. Text with a fault has none, and is left to the planner.
    pub(crate) fn run(
        &self,
        folder: &Path,
        is_cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let wanted = self.table.wanted(&self.keys);
        for (text, stretch) in &self.items {
            text.file.check()?;
            let scan = text.scan(&self.table, &wanted, Place::Worker { is_cancelled });
            let path = |start| saved::new_path(folder, text.id, start);
            let saving = match stretch {
                Some((layout, span)) => scan
                    .inspect_stretch(layout, span.clone())
                    .map(|found| saved::save(&path(span.start), &found)),
                None => scan.run().map(|scanned| saved::save(&path(0), &scanned)),
            };
            saving.unwrap_or_else(|fault| {
                tracing::debug!("a scan is left to the planner: {fault}");
                Ok(())
            })?;
        }
        Ok(())
    }
}
