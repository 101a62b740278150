//! An object that goes to the server in parts, while more of it is encoded.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::thread::JoinHandle;

use bytes::Bytes;
use overhand_buffer::BufferMut;
use overhand_s3::{Pending, Upload};

use super::hidden::Hidden;
use super::location::Location;
use super::room::PartRoom;
use crate::limits::{MAX_UPLOAD_PARTS, MIN_UPLOAD_PART_BYTES};
use crate::storage::calls::StorageCall;
use crate::storage::interface::{NewFile, Written};
use crate::storage::listings;

/// A part is made of buffers of this size, so that a small file takes little memory.
const CHUNK_BYTES: usize = 256 << 10;
/// Up to this size, an object that may be seen at once is written with one request.
const MAX_SINGLE_PUT_BYTES: u64 = 1 << 20;
/// With more under way, a writer waits for the oldest. So it soon hears of a failure.
const PARTS_AT_ONCE: usize = 16;

/// Parts are as small as S3 allows, and double after each thousand, so that 10,000 reach its 5 TB.
fn part_bytes(place: usize) -> usize {
    MIN_UPLOAD_PART_BYTES << (place / 1000).min(9)
}

pub struct NewObject {
    place: Location,
    hidden: Hidden,
    /// It is left for the commit to complete.
    stays_unfinished: bool,
    /// It takes two requests to begin an upload, which the writer does not wait for.
    beginning: Option<JoinHandle<io::Result<Upload>>>,
    /// With the parts that have arrived.
    upload: Option<Upload>,
    under_way: VecDeque<Pending<String>>,
    /// The part that is being filled: its full chunks, and the next with its length.
    chunks: Vec<Bytes>,
    open: Option<(BufferMut, usize)>,
    last_room: Option<PartRoom>,
    written: u64,
}

// After a panic in its writer it is only dropped.
impl UnwindSafe for NewObject {}
impl RefUnwindSafe for NewObject {}

impl NewObject {
    /// The job's `hidden` folder gets the record of its upload.
    pub fn new(place: Location, hidden: Hidden, stays_unfinished: bool) -> io::Result<Self> {
        let mut object = Self {
            place,
            hidden,
            stays_unfinished,
            beginning: None,
            upload: None,
            under_way: VecDeque::new(),
            chunks: Vec::new(),
            open: None,
            last_room: None,
            written: 0,
        };
        if stays_unfinished {
            object.begin()?;
        }
        Ok(object)
    }

    fn has_begun(&self) -> bool {
        self.beginning.is_some() || self.upload.is_some()
    }

    fn begin(&mut self) -> io::Result<()> {
        let (hidden, key) = (self.hidden.clone(), self.place.key.clone());
        self.beginning =
            Some(std::thread::Builder::new().spawn(move || hidden.begin_upload(&key))?);
        Ok(())
    }

    /// Waits until it has begun, and until no more than `open` parts are under way.
    fn upload(&mut self, open: usize) -> io::Result<&mut Upload> {
        if let Some(beginning) = self.beginning.take() {
            let begun = StorageCall::make("create", self.hidden.0.path(), || beginning.join());
            self.upload = Some(begun.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        let upload =
            self.upload.as_mut().ok_or_else(|| io::Error::other("its upload has failed"))?;
        while self.under_way.len() > open
            && let Some(oldest) = self.under_way.pop_front()
        {
            // A part that has failed must not be followed by others as if it were there.
            match self.hidden.0.wait("write", oldest) {
                Ok(part) => upload.parts.push(part),
                Err(error) => {
                    upload.id.clear();
                    return Err(error);
                }
            }
        }
        if upload.id.is_empty() {
            Err(io::Error::other("its upload has failed"))
        } else {
            Ok(upload)
        }
    }

    fn parts_sent(&self) -> usize {
        self.upload.as_ref().map_or(0, |upload| upload.parts.len()) + self.under_way.len()
    }

    fn close_chunk(&mut self) {
        self.chunks.extend(self.open.take().map(|(chunk, len)| chunk.freeze().slice(..len)));
    }

    fn take_room(&mut self) -> PartRoom {
        self.close_chunk();
        let bytes = (self.chunks.len() * CHUNK_BYTES) as u64;
        let take = || StorageCall::make("write", self.hidden.0.path(), || PartRoom::take(bytes));
        self.last_room.take().unwrap_or_else(take)
    }

    fn send_part(&mut self) -> io::Result<()> {
        let place = self.parts_sent();
        if place >= MAX_UPLOAD_PARTS {
            return Err(io::Error::other("it is larger than S3 allows; raise --partitions"));
        }
        let room = self.take_room();
        let (chunks, bucket) = (std::mem::take(&mut self.chunks), self.place.bucket.clone());
        let part = bucket.put_part(self.upload(PARTS_AT_ONCE)?, place, chunks, room);
        self.under_way.push_back(part);
        Ok(())
    }
}

impl Write for NewObject {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (chunk, filled) = match &mut self.open {
            Some(open) => open,
            None => self.open.insert((BufferMut::new(CHUNK_BYTES).map_err(io::Error::other)?, 0)),
        };
        let len = (&mut chunk[*filled..]).write(bytes)?;
        *filled += len;
        self.written += len as u64;
        if *filled == CHUNK_BYTES {
            self.close_chunk();
        }
        if self.written > MAX_SINGLE_PUT_BYTES && !self.has_begun() {
            self.begin()?;
        }
        if self.chunks.len() * CHUNK_BYTES >= part_bytes(self.parts_sent()) {
            self.send_part()?;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for NewObject {
    fn close(&mut self) {
        self.last_room = Some(self.take_room());
    }

    fn finish(mut self: Box<Self>) -> io::Result<Written> {
        listings::forget();
        self.close_chunk();
        let bytes = self.written;
        if !self.stays_unfinished && bytes <= MAX_SINGLE_PUT_BYTES {
            self.hidden.put(&self.place.key, self.chunks.concat().into())?;
            return Ok(Written { bytes, upload: None });
        }
        if !self.chunks.is_empty() || self.parts_sent() == 0 {
            self.send_part()?;
        }
        self.last_room = None;
        let upload = std::mem::take(self.upload(0)?);
        if self.stays_unfinished {
            return Ok(Written { bytes, upload: Some(upload) });
        }
        self.hidden.complete(&upload).map(|()| Written { bytes, upload: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_within_the_limits_of_s3_and_reach_its_largest_object() {
        let sizes = Vec::from_iter((0..MAX_UPLOAD_PARTS).map(part_bytes));
        assert!(
            sizes.iter().all(|size| (5 << 20..=5 << 30).contains(size) && size % CHUNK_BYTES == 0)
        );
        assert!(sizes.len() <= 10_000 && sizes.iter().sum::<usize>() >= 5_000_000_000_000);
    }
}
