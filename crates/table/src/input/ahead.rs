//! Keeps a reader of an object store supplied: while it reads some pieces, the next are fetched.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use arrow_schema::SchemaRef;

use super::fetch::{FetchedPiece, Wanted};
use super::source::Source;
use crate::Result;
use crate::limits::{
    FETCHED_GROUP_BYTES, PLANNER_STACK_BYTES, REQUESTS_AT_ONCE, SAMPLED_START_BYTES,
};
use crate::piece::Piece;
use crate::storage::{StoredFile, look_at_each};
use crate::workspace::{Lent, TemporaryFile, Workspace};

/// Fetches some pieces, all at once.
pub type Group = Box<dyn FnOnce(&dyn Workspace) -> Vec<FetchedPiece> + Send>;

/// A workspace that has the bytes of the pieces that will be read in it.
pub struct ReadAhead {
    inner: Arc<dyn Workspace>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ready: Vec<FetchedPiece>,
    next: Option<JoinHandle<Vec<FetchedPiece>>>,
    later: VecDeque<Group>,
}

impl ReadAhead {
    /// Waits for the first of the `groups`, which are in the order of their reading.
    pub fn start(inner: Arc<dyn Workspace>, groups: Vec<Group>) -> Arc<dyn Workspace> {
        let mut state = State { later: groups.into(), ..State::default() };
        state.start_next(&inner);
        state.go_on(&inner);
        Arc::new(Self { inner, state: Mutex::new(state) })
    }
}

impl State {
    fn start_next(&mut self, workspace: &Arc<dyn Workspace>) {
        let workspace = workspace.clone();
        let thread = std::thread::Builder::new()
            .name("overhand-fetch".to_owned())
            .stack_size(PLANNER_STACK_BYTES);
        self.next =
            self.later.pop_front().and_then(|group| thread.spawn(move || group(&*workspace)).ok());
    }

    fn go_on(&mut self, workspace: &Arc<dyn Workspace>) {
        self.ready = self.next.take().and_then(|next| next.join().ok()).unwrap_or_default();
        self.start_next(workspace);
    }

    fn take(&mut self, file: &StoredFile, span: &Range<u64>) -> Option<StoredFile> {
        let place = self.ready.iter().position(|own| own.span == *span && own.file == *file)?;
        Some(self.ready.swap_remove(place).file)
    }
}

impl Workspace for ReadAhead {
    fn try_hold(&self, bytes: u64) -> bool {
        self.inner.try_hold(bytes)
    }

    fn hold(&self, bytes: u64) -> bool {
        self.inner.hold(bytes)
    }

    fn lend(&self, bytes: u64) -> Option<Lent> {
        self.inner.lend(bytes)
    }

    fn temporary_file(&self) -> Result<Arc<dyn TemporaryFile>> {
        self.inner.temporary_file()
    }

    fn take_fetched(&self, file: &StoredFile, span: &Range<u64>) -> Option<StoredFile> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.ready.is_empty() {
            state.go_on(&self.inner);
        }
        state.take(file, span)
    }
}

impl Source {
    /// Cuts pieces into runs that are small enough to be fetched together.
    pub(crate) fn fetch_groups<'a>(
        &self,
        pieces: impl Iterator<Item = &'a Piece>,
    ) -> Vec<Vec<Piece>> {
        let mut groups: Vec<Vec<Piece>> = Vec::new();
        let mut bytes = 0;
        for piece in pieces {
            let own = Piece { joined: Vec::new(), unit: piece.unit.clone(), ..*piece };
            bytes = self.stored_bytes(piece).saturating_add(bytes);
            match groups.last_mut() {
                Some(last) if bytes <= FETCHED_GROUP_BYTES && last.len() < REQUESTS_AT_ONCE => {
                    last.push(own)
                }
                _ => {
                    bytes = self.stored_bytes(piece);
                    groups.push(vec![own]);
                }
            }
        }
        groups
    }

    pub(crate) fn fetch_all(
        &self,
        pieces: &[Piece],
        wanted: &Wanted,
        workspace: &dyn Workspace,
    ) -> Vec<FetchedPiece> {
        look_at_each(pieces, true, |piece| self.fetch(piece, wanted, workspace))
            .into_iter()
            .flatten()
            .collect()
    }

    /// For a planner that samples some `columns` at the starts of a few pieces.
    pub(crate) fn with_starts<'a>(
        &self,
        inner: Arc<dyn Workspace>,
        pieces: impl Iterator<Item = &'a Piece>,
        columns: SchemaRef,
    ) -> Arc<dyn Workspace> {
        if !self.is_remote() {
            return inner;
        }
        let wanted = Wanted { columns, most_bytes: SAMPLED_START_BYTES };
        let ready = self.fetch_all(&Vec::from_iter(pieces.cloned()), &wanted, &*inner);
        Arc::new(ReadAhead { inner, state: Mutex::new(State { ready, ..State::default() }) })
    }
}
