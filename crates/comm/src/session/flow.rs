//! The window, the close protocol and the stall deadline, as one pure state machine.
//!
//! Each side tells the other its [`Status`], whose counts only grow. Messages may travel on
//! another path than statuses, so neither may be assumed to arrive before the other.

use crate::limits::{LAST_WORD_TICKS, TICK};
use crate::{Error, Limits, Result};

/// A count of messages and of their bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub messages: u64,
    pub bytes: u64,
}

impl Tally {
    fn add(&mut self, bytes: u64) {
        self.messages += 1;
        self.bytes += bytes;
    }

    /// Whether `self` is ahead of `behind` by less than the window divided by `share`.
    fn within(self, behind: Self, window: &Limits, share: u64) -> bool {
        self.messages - behind.messages < window.window_messages.div_ceil(share)
            && self.bytes - behind.bytes < window.window_bytes.div_ceil(share)
    }
}

/// All that one side has to say of the comm.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Status {
    /// Messages written.
    pub sent: u64,
    /// The peer's messages that are, or have been, in this side's memory.
    pub held: u64,
    /// The peer's messages that the program has read, which frees the window.
    pub read: Tally,
    /// Bytes received, also of an unfinished message: the peer's proof of progress.
    pub progress: u64,
    /// `sent` is final.
    pub closed: bool,
    /// The peer has closed, and `held` is all that it sent.
    pub drained: bool,
}

pub struct Flow {
    ours: Limits,
    theirs: Limits,
    sent: Tally,
    held: Tally,
    read: Tally,
    progress: u64,
    closed: bool,
    told: Status,
    heard: Status,
    status_due: bool,
    quiet_ticks: u32,
    /// A path has failed, and how many ticks ago.
    impaired: Option<(Error, u32)>,
    end: Option<Error>,
}

impl Flow {
    pub fn new(ours: Limits, theirs: Limits) -> Self {
        Self {
            ours,
            theirs,
            sent: Tally::default(),
            held: Tally::default(),
            read: Tally::default(),
            progress: 0,
            closed: false,
            told: Status::default(),
            heard: Status::default(),
            status_due: false,
            quiet_ticks: 0,
            impaired: None,
            end: None,
        }
    }

    pub fn our_limits(&self) -> &Limits {
        &self.ours
    }

    pub fn their_limits(&self) -> &Limits {
        &self.theirs
    }

    /// Whether a write may go ahead, or why none ever will. Any room admits a whole message, so
    /// one that is larger than the window cannot be stuck.
    pub fn may_send(&self) -> Result<bool> {
        match (&self.end, &self.impaired) {
            (Some(Error::Aborted), _) => Err(Error::Aborted),
            _ if self.closed => Err(Error::Closed),
            (Some(error), _) | (None, Some((error, _))) => Err(error.clone()),
            (None, None) => Ok(self.sent.within(self.heard.read, &self.theirs, 1)),
        }
    }

    pub fn on_sent(&mut self, bytes: u64) {
        self.sent.add(bytes);
    }

    /// Checks a message that the peer announces, before memory is found for it.
    pub fn on_announced(&self) -> Result<()> {
        if self.peer_is_drained() {
            return Err(violation("sent a message after its close"));
        }
        if !self.held.within(self.told.read, &self.ours, 1) {
            return Err(violation("sent more than its window"));
        }
        Ok(())
    }

    pub fn on_held(&mut self, bytes: u64) {
        self.held.add(bytes);
        // A side that has closed may exit at any time, so it leaves nothing unacknowledged.
        self.status_due |= self.closed || self.peer_is_drained();
    }

    pub fn on_read(&mut self, bytes: u64) {
        self.read.add(bytes);
        self.status_due |= !self.read.within(self.told.read, &self.ours, 4);
    }

    /// `bytes` have been received in all.
    pub fn on_progress(&mut self, bytes: u64) {
        if bytes > self.progress && self.heard.drained {
            self.quiet_ticks = 0;
        }
        self.progress = bytes;
    }

    /// The path that carries both our messages and the peer's statuses has moved.
    pub fn on_sign_of_life(&mut self) {
        self.quiet_ticks = 0;
    }

    pub fn on_status(&mut self, status: Status) -> Result<()> {
        let old = self.heard;
        let sound = (old.held..=self.sent.messages).contains(&status.held)
            && (old.read.messages..=status.held).contains(&status.read.messages)
            && (old.read.bytes..=self.sent.bytes).contains(&status.read.bytes)
            && status.sent >= old.sent
            && (!old.closed || status.closed && status.sent == old.sent)
            && (!status.closed || status.sent >= self.held.messages)
            && (!old.drained || status.drained)
            && (!status.drained || self.told.closed && status.held == self.sent.messages);
        if !sound {
            return Err(violation("sent counts that cannot be true"));
        }
        if status.progress > old.progress || status.held > old.held || status.drained != old.drained
        {
            self.quiet_ticks = 0;
        }
        self.heard = status;
        self.status_due |= self.peer_is_drained() && !self.told.drained;
        Ok(())
    }

    pub fn close(&mut self) {
        if !self.closed && self.end.is_none() {
            self.closed = true;
            self.status_due = true;
        }
    }

    /// A path failed. The peer may merely have exited after its close, so its last statuses are
    /// still taken for a moment.
    pub fn on_impaired(&mut self, error: Error) {
        self.impaired.get_or_insert((error, 0));
    }

    /// Nothing more will arrive. The first cause stands, unless the program itself aborts.
    pub fn on_end(&mut self, error: Error) {
        if self.end.is_none() || error == Error::Aborted {
            self.end = Some(error);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn has_acknowledged_close(&self) -> bool {
        self.told.drained
    }

    pub fn wants_tick(&self) -> bool {
        self.end.is_none() && (self.impaired.is_some() || self.awaits_peer() || self.has_news())
    }

    /// Time is counted in ticks, so a process that was itself stopped does not blame its peer.
    pub fn on_tick(&mut self) {
        self.status_due |= self.has_news();
        self.quiet_ticks = if self.awaits_peer() { self.quiet_ticks + 1 } else { 0 };
        if let Some((error, ticks)) = &mut self.impaired {
            *ticks += 1;
            if *ticks >= LAST_WORD_TICKS {
                self.end.get_or_insert(error.clone());
            }
        } else if TICK * self.quiet_ticks > self.ours.stall {
            let unheld = self.sent.messages - self.heard.held;
            self.on_end(Error::Stalled(format!(
                "nothing reached the peer for {:?}, with {unheld} messages{} undelivered",
                self.ours.stall,
                if self.closed { " and the close" } else { "" }
            )));
        }
    }

    /// The status to send now, if one is due.
    pub fn take_status(&mut self) -> Option<Status> {
        if !std::mem::take(&mut self.status_due) || self.end.is_some() {
            return None;
        }
        self.told = Status {
            sent: self.sent.messages,
            held: self.held.messages,
            read: self.read,
            progress: self.progress,
            closed: self.closed,
            drained: self.peer_is_drained(),
        };
        Some(self.told)
    }

    /// What a read gives once no message is left, or `None` to wait. `flushed` says that every
    /// status taken has left the process: the caller may exit as soon as it has its answer.
    pub fn read_outcome(&self, flushed: bool) -> Option<Error> {
        match &self.end {
            Some(Error::Aborted) => Some(Error::Aborted),
            Some(_) if self.peer_is_drained() => Some(Error::Closed),
            Some(error) => Some(error.clone()),
            None => (self.told.drained && flushed).then_some(Error::Closed),
        }
    }

    /// What a close gives, or `None` to wait.
    pub fn close_outcome(&self, flushed: bool) -> Option<Result<()>> {
        // A peer that closed in good order and left will never read on, so it needs no `Closed`.
        let left_with_all = self.peer_is_drained() && self.heard.held == self.sent.messages;
        match &self.end {
            Some(Error::Aborted) => Some(Err(Error::Aborted)),
            Some(_) if self.heard.drained || left_with_all => Some(Ok(())),
            Some(error) => Some(Err(error.clone())),
            // Taking what the peer had written by then lets two closes cross, and both succeed.
            None => (self.heard.drained && self.told.held >= self.heard.sent && flushed)
                .then_some(Ok(())),
        }
    }

    fn peer_is_drained(&self) -> bool {
        self.heard.closed && self.held.messages == self.heard.sent
    }

    fn awaits_peer(&self) -> bool {
        let close_waits = !self.heard.drained || self.held.messages < self.heard.sent;
        self.heard.held < self.sent.messages || self.closed && close_waits
    }

    fn has_news(&self) -> bool {
        self.held.messages != self.told.held || self.progress != self.told.progress
    }
}

fn violation(what: &str) -> Error {
    Error::Protocol(format!("the peer {what}"))
}
