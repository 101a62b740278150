//! The state directory, which keeps a scheduler's jobs through a restart.
//!
//! Its file `jobs` only grows, until it is replaced whole. Each line is a CRC-32 in hexadecimal, a space,
//! and the JSON that it covers. A job's last whole line counts, so a torn write costs only what nobody
//! has been told of yet.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use overhand_protocol::JobId;
use overhand_protocol::hello::RELEASE;
use serde::{Deserialize, Serialize};

use crate::core::Record;
use crate::limits::{FENCES_PER_START, JOB_HISTORY, JOURNAL_SLACK_BYTES};
use crate::lock::FolderLock;

/// A release reads this version and all earlier ones.
const FORMAT_VERSION: u32 = 1;
const FILE: &str = "jobs";

#[derive(Serialize, Deserialize)]
struct Line<Entry> {
    version: u32,
    entry: Entry,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    /// A scheduler has started, and counts its fences from here.
    Start { first_fence: u64 },
    Job {
        release: String,
        record: Box<Record>,
        /// In Base64.
        plan: Option<String>,
    },
}

/// A job's last line.
struct Latest {
    /// Orders the jobs by their last changes.
    number: u64,
    line: String,
    is_needed: bool,
}

/// An open state directory, which no other scheduler can have meanwhile.
pub struct Journal {
    folder: PathBuf,
    file: File,
    file_bytes: usize,
    first_fence: u64,
    latest: HashMap<JobId, Latest>,
    lines_seen: u64,
    lock: FolderLock,
}

/// Where a scheduler that follows no other starts to count its fences.
pub fn fence_by_clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

fn to_line(entry: &Entry) -> io::Result<String> {
    let json = serde_json::to_string(&Line { version: FORMAT_VERSION, entry })?;
    Ok(format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())))
}

/// `None` if the line is damaged.
fn from_line(line: &[u8]) -> anyhow::Result<Option<Entry>> {
    let is_whole = |(checksum, json): &(&str, &str)| {
        *checksum == format!("{:08x}", crc32fast::hash(json.as_bytes()))
    };
    let Some((_, json)) =
        str::from_utf8(line).ok().and_then(|line| line.split_once(' ')).filter(is_whole)
    else {
        return Ok(None);
    };
    let Line { version, entry } = serde_json::from_str::<Line<&serde_json::value::RawValue>>(json)?;
    if version > FORMAT_VERSION {
        bail!(
            "it has format {version}, of a later Overhand than {RELEASE}; run that release, or choose another folder"
        );
    }
    Ok(Some(serde_json::from_str(entry.get())?))
}

impl Journal {
    /// Opens a folder or makes it, and gives its jobs in the order of their last changes.
    pub fn open(folder: &Path) -> anyhow::Result<(Self, Vec<Record>)> {
        let open = || {
            // Whoever can write there can have the workers read and write any file.
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let lock = FolderLock::take(folder)?;
            let file =
                File::options().read(true).append(true).create(true).open(folder.join(FILE))?;
            let mut journal = Self {
                folder: folder.to_owned(),
                file,
                file_bytes: 0,
                first_fence: fence_by_clock(),
                latest: HashMap::new(),
                lines_seen: 0,
                lock,
            };
            let records = journal.read()?;
            journal.lock.check()?;
            journal.rewrite()?;
            anyhow::Ok((journal, records))
        };
        open().with_context(|| format!("the state directory {} cannot be used", folder.display()))
    }

    /// Above all that earlier schedulers have used here.
    pub fn first_fence(&self) -> u64 {
        self.first_fence
    }

    fn read(&mut self) -> anyhow::Result<Vec<Record>> {
        let mut records = HashMap::new();
        let mut damaged_lines = 0;
        for line in BufReader::new(self.file.try_clone()?).split(b'\n') {
            let line = line?;
            match from_line(&line)? {
                None => damaged_lines += 1,
                Some(Entry::Start { first_fence }) => {
                    self.first_fence =
                        self.first_fence.max(first_fence.saturating_add(FENCES_PER_START));
                }
                Some(Entry::Job { release, mut record, plan }) => {
                    if let Some(unfinished) = &mut record.unfinished {
                        let own_plan = plan.filter(|_| release == RELEASE);
                        unfinished.plan =
                            own_plan.map(|plan| BASE64.decode(plan)).transpose()?.map(Into::into);
                    }
                    self.note(&record, String::from_utf8(line)? + "\n");
                    records.insert(record.view.status.id, *record);
                }
            }
        }
        if damaged_lines > 0 {
            let copy = self.folder.join(format!("{FILE}.damaged"));
            fs::copy(self.folder.join(FILE), &copy)?;
            tracing::warn!(
                "lines of the state that are torn or damaged, and are left out: {damaged_lines}; the file as it was is {}",
                copy.display()
            );
        }
        let mut records = Vec::from_iter(records.into_values());
        records.sort_by_key(|record| self.latest[&record.view.status.id].number);
        Ok(records)
    }

    fn note(&mut self, record: &Record, line: String) {
        self.lines_seen += 1;
        let latest =
            Latest { number: self.lines_seen, line, is_needed: record.unfinished.is_some() };
        self.latest.insert(record.view.status.id, latest);
    }

    /// Returns once the records would survive a crash.
    pub fn save(&mut self, records: Vec<Record>) -> anyhow::Result<()> {
        let save = || {
            self.lock.check()?;
            for record in records {
                let plan =
                    record.unfinished.as_ref().and_then(|unfinished| unfinished.plan.as_ref());
                let plan = plan.map(|plan| BASE64.encode(plan));
                let line = to_line(&Entry::Job {
                    release: RELEASE.to_owned(),
                    record: Box::new(record.clone()),
                    plan,
                })?;
                self.file.write_all(line.as_bytes())?;
                self.file_bytes += line.len();
                self.note(&record, line);
            }
            self.file.sync_data()?;
            let live_bytes: usize = self.latest.values().map(|latest| latest.line.len()).sum();
            let ended = self.latest.values().filter(|latest| !latest.is_needed).count();
            if self.file_bytes > 2 * live_bytes + JOURNAL_SLACK_BYTES || ended > 2 * JOB_HISTORY {
                self.rewrite()?;
            }
            io::Result::Ok(())
        };
        let saved = { save }();
        saved.with_context(|| {
            format!("the state directory {} cannot be written", self.folder.display())
        })
    }

    /// Replaces the file by one with the last line of each job that is worth keeping.
    fn rewrite(&mut self) -> io::Result<()> {
        let mut kept = Vec::from_iter(self.latest.drain());
        kept.sort_by_key(|(_, latest)| latest.number);
        // The highest id stays, so that no later job gets it again.
        let last_id = kept.iter().map(|(id, _)| *id).max();
        let first_recent = kept.len().saturating_sub(JOB_HISTORY);
        let draft = self.folder.join(format!("{FILE}.new"));
        let mut file = BufWriter::new(File::create(&draft)?);
        file.write_all(to_line(&Entry::Start { first_fence: self.first_fence })?.as_bytes())?;
        self.file_bytes = 0;
        for (place, (id, latest)) in kept.into_iter().enumerate() {
            if latest.is_needed || place >= first_recent || Some(id) == last_id {
                file.write_all(latest.line.as_bytes())?;
                self.file_bytes += latest.line.len();
                self.latest.insert(id, latest);
            }
        }
        self.file = file.into_inner()?;
        self.file.sync_data()?;
        fs::rename(draft, self.folder.join(FILE))?;
        File::open(&self.folder)?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use overhand_protocol::overview::JobView;
    use overhand_protocol::{JobState, JobStatus};

    use super::*;

    fn record(id: u64, state: JobState) -> Record {
        let status = JobStatus {
            id: JobId(id),
            name: "two\nlines".to_owned(),
            state,
            progress: 0.0,
            phases: Vec::new(),
            workers: 0,
            gpus: 0,
            workers_lost: 0,
            error: None,
            traffic: Default::default(),
        };
        Record::of_tasks(JobView::new(status, "someone".to_owned(), 0.0))
    }

    fn jobs_in(folder: &Path) -> Vec<(u64, JobState)> {
        let records = Journal::open(folder).unwrap().1.into_iter();
        records.map(|record| (record.view.status.id.0, record.view.status.state)).collect()
    }

    #[test]
    fn damage_costs_only_the_lines_that_it_touches() {
        use JobState::{Done, Running};
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE);
        let saved = vec![record(1, Running), record(2, Done), record(1, Done)];
        Journal::open(folder.path()).unwrap().0.save(saved).unwrap();
        let whole = fs::read(&path).unwrap();
        let ends = Vec::from_iter((0..whole.len()).filter(|place| whole[*place] == b'\n'));
        for cut in (0..whole.len()).step_by(37) {
            fs::write(&path, &whole[..cut]).unwrap();
            let due = match ends.iter().filter(|end| **end <= cut).count() {
                0 | 1 => vec![],
                2 => vec![(1, Running)],
                3 => vec![(1, Running), (2, Done)],
                _ => vec![(2, Done), (1, Done)],
            };
            assert_eq!(jobs_in(folder.path()), due, "cut at {cut}");
        }
        let mut flipped = whole.clone();
        flipped[ends[2] - 20] ^= 1;
        fs::write(&path, [&flipped[..], &[0xff; 100]].concat()).unwrap();
        // What is saved after a torn end must not be lost with it.
        Journal::open(folder.path()).unwrap().0.save(vec![record(3, Done)]).unwrap();
        assert_eq!(jobs_in(folder.path()), [(1, Done), (3, Done)]);
    }

    #[test]
    fn the_file_stays_small_and_fences_only_rise() {
        let folder = tempfile::tempdir().unwrap();
        let (mut journal, _) = Journal::open(folder.path()).unwrap();
        let last = 3 * JOB_HISTORY as u64;
        journal.save((1..=last).rev().map(|id| record(id, JobState::Done)).collect()).unwrap();
        assert_eq!(journal.latest.len(), JOB_HISTORY + 1);
        let fence = journal.first_fence();
        drop(journal);
        assert!(Journal::open(folder.path()).unwrap().0.first_fence() >= fence + FENCES_PER_START);
        let jobs = jobs_in(folder.path());
        assert_eq!((jobs.len(), jobs[0].0), (JOB_HISTORY + 1, last));
    }

    #[test]
    fn a_scheduler_that_has_lost_its_folder_saves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (mut first, _) = Journal::open(folder.path()).unwrap();
        let lock = folder.path().join("lock");
        let taken = fs::read_to_string(&lock).unwrap().replace(r#""pid":"#, r#""pid":1"#);
        fs::remove_file(&lock).unwrap();
        fs::write(&lock, taken).unwrap();
        assert!(
            format!("{:#}", first.save(vec![record(1, JobState::Done)]).unwrap_err())
                .contains("taken over")
        );
    }

    #[test]
    fn a_later_format_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let json = r#"{"version":2,"entry":"unknown"}"#;
        let text = format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes()));
        fs::write(folder.path().join(FILE), &text).unwrap();
        assert!(format!("{:#}", Journal::open(folder.path()).err().unwrap()).contains("format 2"));
        assert_eq!(fs::read_to_string(folder.path().join(FILE)).unwrap(), text);
    }
}
