//! A comm on which both ends ask and both answer, so that two workers need only one.
//!
//! Neither end may close it alone, since the other may be about to ask. Each says that it is *done* when
//! its [`Link`] is dropped, and the comm closes once both have.

use std::marker::PhantomData;
use std::sync::Arc;

use overhand_comm::{CommInfo, Connection, Error, Frame, Message, Reader, Result};
use overhand_rt::{CancelToken, Task};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::link::{Calls, Link, Packet, Reading, Replier, SharedWriter, first_message, open};

/// The reading end of such a comm. Its link gets replies only while [`next`](Self::next) is awaited.
/// Dropping it aborts the comm.
pub struct Duplex<Request, Reply> {
    first: Option<Message>,
    reader: Reader,
    writer: SharedWriter,
    calls: Arc<Mutex<Calls<Reply>>>,
    stop: CancelToken,
    peer_is_done: CancelToken,
    closing: Option<Task<Result<()>>>,
    _request: PhantomData<fn(Request)>,
}

impl<Request: Serialize + DeserializeOwned, Reply: DeserializeOwned + Send + 'static>
    Duplex<Request, Reply>
{
    /// For a comm that this process has dialled.
    pub fn new(Connection { reader, writer }: Connection) -> Self {
        Self {
            first: None,
            reader,
            writer: Arc::new(writer.into()),
            calls: Calls::new(),
            stop: CancelToken::new(),
            peer_is_done: CancelToken::new(),
            closing: None,
            _request: PhantomData,
        }
    }

    /// Serves an accepted comm, once its first request has come. Dropping the future aborts it.
    pub async fn accept(mut connection: Connection) -> Result<Self> {
        let first = first_message(&mut connection).await?;
        let mut duplex = Self::new(connection);
        duplex.first = Some(first);
        Ok(duplex)
    }

    /// Who is at each end, and what carries the messages.
    pub fn info(&self) -> &CommInfo {
        self.reader.info()
    }

    /// The asking end, which describes itself with this `info`. There is only one.
    pub fn link(&mut self, info: CommInfo) -> Option<Link<Request, Reply>> {
        if self.closing.is_some() {
            return None;
        }
        let released = CancelToken::new();
        let reading = Reading::Shared {
            _release: released.cancel_on_drop(),
            peer_is_done: self.peer_is_done.clone(),
        };
        let writer = self.writer.clone();
        let peer_is_done = self.peer_is_done.clone();
        self.closing = Some(overhand_rt::spawn(async move {
            released.cancelled().await;
            writer.lock().await.write(Message::new(&Packet::<(), ()>::Done, Vec::new())?).await?;
            peer_is_done.cancelled().await;
            writer.lock().await.close().await
        }));
        Some(Link::of_parts(
            info,
            self.writer.clone(),
            self.calls.clone(),
            self.stop.clone(),
            reading,
        ))
    }

    /// The next request. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<(Request, Vec<Frame>, Replier)> {
        let stop = self.stop.clone();
        let next =
            stop.run_until_cancelled(self.read_request()).await.unwrap_or(Err(Error::Aborted));
        next.inspect_err(|error| self.calls.lock().fail(error.clone()))
    }

    async fn read_request(&mut self) -> Result<(Request, Vec<Frame>, Replier)> {
        loop {
            let message = match self.first.take() {
                Some(message) => message,
                None => self.reader.read().await?,
            };
            match open(message)? {
                (Packet::Request(id, request), frames) => {
                    return Ok((request, frames, Replier { id, writer: self.writer.clone() }));
                }
                (Packet::Reply(id, reply), frames) => self.calls.lock().on_reply(id, reply, frames),
                (Packet::Done, _) => self.peer_is_done.cancel(),
            }
        }
    }
}

impl<Request, Reply> Drop for Duplex<Request, Reply> {
    fn drop(&mut self) {
        self.calls.lock().fail(Error::Aborted);
        self.reader.abort();
    }
}
