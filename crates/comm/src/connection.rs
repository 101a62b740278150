//! The handle through which programs use a comm, and its two halves.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;

use crate::{Comm, CommInfo, Message, Result};

/// Aborts the comm once both halves are gone.
struct Shared(Box<dyn Comm>);

impl Drop for Shared {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// An open comm, of any backend. Move the halves apart to use them from different tasks.
pub struct Connection {
    /// The reading half.
    pub reader: Reader,
    /// The writing half.
    pub writer: Writer,
}

impl Connection {
    /// Wraps a backend's comm.
    pub fn new(comm: impl Comm) -> Self {
        let shared = Arc::new(Shared(Box::new(comm)));
        Self { reader: Reader(shared.clone()), writer: Writer { shared, closing: false } }
    }

    /// Who is at each end, and what carries the messages.
    pub fn info(&self) -> &CommInfo {
        self.reader.info()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(f)
    }
}

/// The reading half. If it is dropped alone, messages are still held, up to the window.
pub struct Reader(Arc<Shared>);

impl Reader {
    /// The next message, or `Closed` after the last one. Dropping the future loses nothing.
    pub async fn read(&mut self) -> Result<Message> {
        poll_fn(|cx| self.0.0.poll_read(cx)).await
    }

    /// Ends both halves at once. Messages under way may be lost.
    pub fn abort(&self) {
        self.0.0.abort();
    }

    /// Who is at each end, and what carries the messages.
    pub fn info(&self) -> &CommInfo {
        self.0.0.info()
    }
}

/// The writing half. Dropping it before [`close`](Self::close) aborts the comm.
pub struct Writer {
    shared: Arc<Shared>,
    closing: bool,
}

impl Writer {
    /// Queues a message, waiting while the peer's window is full. If the future is dropped before
    /// it is done, none of the message is sent.
    pub async fn write(&mut self, message: Message) -> Result<()> {
        let mut message = Some(message);
        poll_fn(|cx| self.shared.0.poll_write(cx, &mut message)).await
    }

    /// Ends this half, and waits until the peer holds every message in its own memory. Reading
    /// goes on. If the future is dropped, the close goes on too, and can be awaited again.
    pub async fn close(&mut self) -> Result<()> {
        self.closing = true;
        poll_fn(|cx| self.shared.0.poll_close(cx)).await
    }

    /// Ends both halves at once. Messages under way may be lost.
    pub fn abort(&self) {
        self.shared.0.abort();
    }

    /// Who is at each end, and what carries the messages.
    pub fn info(&self) -> &CommInfo {
        self.shared.0.info()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if !self.closing {
            self.abort();
        }
    }
}
