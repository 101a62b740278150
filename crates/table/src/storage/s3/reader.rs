//! Reads one version of an object by ranges, with few requests for a reader that has not said what it wants.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use overhand_s3::Pending;

use super::location::Location;
use crate::limits::{FETCH_WINDOW_BYTES, REQUEST_BYTES, REQUESTS_AT_ONCE};
use crate::storage::interface::{OpenFile, Version};

/// A request for less takes as long.
const MIN_BLOCK_BYTES: u64 = 64 << 10;
/// An object's last bytes, which hold most footers whole.
const TAIL_BYTES: u64 = 192 << 10;
/// A reader that skips no more than this is still taken to read straight through.
const MAX_SKIP_BYTES: u64 = 1 << 20;

/// The first and last bytes of an object, each with where it starts.
type Ends = Vec<(u64, Bytes)>;

// A planner opens a file several times in a row: for its format, its footer, and its sizes.
thread_local!(static LATEST_ENDS: RefCell<Option<(PathBuf, Version, Ends)>> = const { RefCell::new(None) });

struct Block {
    range: Range<u64>,
    request: Option<Pending<Bytes>>,
    /// Empty until the request has been waited for.
    bytes: Bytes,
}

#[derive(Default)]
struct State {
    ends: Ends,
    /// The one that was used last is at the back.
    blocks: VecDeque<Block>,
    /// What the reader has gone straight through, up to its latest read.
    run: Range<u64>,
}

pub struct ObjectReader {
    place: Location,
    version: Version,
    state: Mutex<State>,
}

/// The bytes of the `ends` from `offset` on.
fn in_ends(ends: &Ends, offset: u64) -> Option<Bytes> {
    let (start, bytes) = ends
        .iter()
        .find(|(start, bytes)| (*start..start + bytes.len() as u64).contains(&offset))?;
    Some(bytes.slice((offset - start) as usize..))
}

impl ObjectReader {
    pub fn new(place: Location, version: &Version) -> Self {
        let ends = LATEST_ENDS.with_borrow(|latest| {
            let same =
                latest.as_ref().filter(|(path, own, _)| own == version && *path == place.path());
            same.map(|(.., ends)| ends.clone()).unwrap_or_default()
        });
        Self {
            place,
            version: version.clone(),
            state: Mutex::new(State { ends, ..State::default() }),
        }
    }

    fn request(&self, range: Range<u64>) -> Pending<Bytes> {
        self.place.bucket.read(&self.place.key, &self.version.tag, range)
    }

    /// A read at the start gets both ends, since it is most often followed by one of the footer.
    fn fetch_ends(&self, offset: u64) -> io::Result<Ends> {
        let len = self.version.len;
        let tail = if len <= MIN_BLOCK_BYTES + TAIL_BYTES { 0..len } else { len - TAIL_BYTES..len };
        let ranges = match offset {
            _ if tail.contains(&offset) => vec![tail],
            0 => vec![0..MIN_BLOCK_BYTES, tail],
            _ => return Ok(Ends::new()),
        };
        let fetched = self
            .place
            .wait_for_all("read", ranges.iter().map(|range| self.request(range.clone())))?;
        let ends = Ends::from_iter(ranges.iter().map(|range| range.start).zip(fetched));
        LATEST_ENDS.set(Some((self.place.path(), self.version.clone(), ends.clone())));
        Ok(ends)
    }

    /// Starts the requests that are missing for a range, each of `step` bytes.
    fn cover(&self, blocks: &mut VecDeque<Block>, wanted: Range<u64>, step: u64) {
        let mut next = wanted.start;
        while next < wanted.end.min(self.version.len) {
            next = match blocks.iter().position(|block| block.range.contains(&next)) {
                Some(place) => {
                    let used = blocks.remove(place);
                    blocks.extend(used);
                    blocks.back().map_or(u64::MAX, |block| block.range.end)
                }
                None => {
                    let range = next..self.version.len.min(next + step);
                    let request = Some(self.request(range.clone()));
                    blocks.push_back(Block { range: range.clone(), request, bytes: Bytes::new() });
                    range.end
                }
            };
        }
    }

    /// Some bytes from `offset` on. The further a reader has gone straight, the more is fetched ahead.
    fn bytes_at(&self, state: &mut State, offset: u64, len: u64) -> io::Result<Bytes> {
        if state.ends.is_empty() && state.blocks.is_empty() {
            state.ends = self.fetch_ends(offset)?;
        }
        if let Some(bytes) = in_ends(&state.ends, offset) {
            return Ok(bytes);
        }
        let ahead = (offset - state.run.start + len).min(FETCH_WINDOW_BYTES / 2);
        let step = len.max(ahead / 4).clamp(MIN_BLOCK_BYTES, REQUEST_BYTES / 2);
        self.cover(&mut state.blocks, offset..offset + ahead, step);
        let place = state.blocks.iter().rposition(|block| block.range.contains(&offset));
        let mut block = place
            .and_then(|place| state.blocks.remove(place))
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        if let Some(request) = block.request.take() {
            block.bytes = self.place.wait("read", request)?;
        }
        let bytes = block.bytes.slice((offset - block.range.start) as usize..);
        state.blocks.push_back(block);
        let size = |block: &Block| block.range.end - block.range.start;
        while state.blocks.iter().map(size).sum::<u64>() > FETCH_WINDOW_BYTES {
            state.blocks.pop_front();
        }
        Ok(bytes)
    }
}

impl OpenFile for ObjectReader {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        if offset >= self.version.len || into.is_empty() {
            return Ok(0);
        }
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if !(state.run.end..=state.run.end + MAX_SKIP_BYTES).contains(&offset)
            || state.run.is_empty()
        {
            state.run.start = offset;
        }
        let len = (&self.bytes_at(state, offset, into.len() as u64)?[..]).read(into)?;
        state.run.end = offset + len as u64;
        Ok(len)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn fetch<'a>(
        &'a self,
        ranges: &'a [Range<u64>],
        window_bytes: u64,
    ) -> Box<dyn Iterator<Item = io::Result<Bytes>> + 'a> {
        let ends = self.state.lock().unwrap_or_else(PoisonError::into_inner).ends.clone();
        let mut due = ranges.iter().peekable();
        let mut under_way = VecDeque::<Block>::new();
        Box::new(std::iter::from_fn(move || {
            let mut bytes: u64 =
                under_way.iter().map(|block| block.range.end - block.range.start).sum();
            while let Some(range) =
                due.next_if(|_| bytes < window_bytes && under_way.len() < REQUESTS_AT_ONCE)
            {
                let len = (range.end - range.start) as usize;
                let here = in_ends(&ends, range.start).filter(|here| here.len() >= len);
                let request = here.is_none().then(|| self.request(range.clone()));
                let here = here.map(|here| here.slice(..len)).unwrap_or_default();
                under_way.push_back(Block { range: range.clone(), request, bytes: here });
                bytes += len as u64;
            }
            let Block { request, bytes, .. } = under_way.pop_front()?;
            Some(request.map_or(Ok(bytes), |request| self.place.wait("read", request)))
        }))
    }
}
