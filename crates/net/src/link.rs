//! Requests and replies on one comm, many at a time.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use futures_channel::oneshot;
use overhand_comm::{CommInfo, Connection, Error, Frame, Message, Reader, Result, Writer};
use overhand_rt::{CancelOnDrop, CancelToken, Task};
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

/// The header of a message. An id pairs a reply with its request.
#[derive(Serialize, Deserialize)]
pub(crate) enum Packet<Request, Reply> {
    Request(u64, Request),
    Reply(u64, Reply),
    /// Only on a [`Duplex`](crate::Duplex): the sender will ask nothing more.
    Done,
}

pub(crate) type SharedWriter = Arc<async_lock::Mutex<Writer>>;

/// The requests of one link that wait for their replies.
pub(crate) struct Calls<Reply> {
    made: u64,
    waiting: HashMap<u64, oneshot::Sender<(Reply, Vec<Frame>)>>,
    failure: Option<Error>,
}

impl<Reply> Calls<Reply> {
    pub fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { made: 0, waiting: HashMap::new(), failure: None }))
    }

    pub fn on_reply(&mut self, id: u64, reply: Reply, frames: Vec<Frame>) {
        if let Some(caller) = self.waiting.remove(&id) {
            let _ = caller.send((reply, frames));
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.waiting.clear();
    }
}

/// Who reads a link's replies.
pub(crate) enum Reading {
    Own {
        _task: Task<()>,
    },
    /// A [`Duplex`](crate::Duplex), which outlives the link until the peer is done too.
    Shared {
        _release: CancelOnDrop,
        peer_is_done: CancelToken,
    },
}

/// The asking end of a comm. Dropping it aborts the comm.
pub struct Link<Request, Reply> {
    info: CommInfo,
    writer: SharedWriter,
    calls: Arc<Mutex<Calls<Reply>>>,
    /// Ends the comm without the writer, whose holder may be waiting for the window.
    stop: CancelToken,
    reading: Reading,
    _request: PhantomData<fn(Request)>,
}

impl<Request: Serialize, Reply: DeserializeOwned + Send + 'static> Link<Request, Reply> {
    /// `fallback` is why the comm was dialled over TCP, if UCX was wanted.
    pub(crate) fn new(
        Connection { mut reader, writer }: Connection,
        fallback: Option<String>,
    ) -> Self {
        let calls = Calls::new();
        let stop = CancelToken::new();
        let stopped = stop.clone();
        let shared = calls.clone();
        let reading = overhand_rt::spawn(async move {
            let error = stopped.run_until_cancelled(read_replies(&mut reader, &shared)).await;
            shared.lock().fail(error.unwrap_or(Error::Aborted));
            reader.abort();
        });
        let mut info = writer.info().clone();
        info.fallback = fallback.or(info.fallback);
        Self::of_parts(info, Arc::new(writer.into()), calls, stop, Reading::Own { _task: reading })
    }

    pub(crate) fn of_parts(
        info: CommInfo,
        writer: SharedWriter,
        calls: Arc<Mutex<Calls<Reply>>>,
        stop: CancelToken,
        reading: Reading,
    ) -> Self {
        Self { info, writer, calls, stop, reading, _request: PhantomData }
    }

    /// Whether the comm is shared with a peer that has stopped using it.
    pub(crate) fn is_peer_done(&self) -> bool {
        matches!(&self.reading, Reading::Shared { peer_is_done, .. } if peer_is_done.is_cancelled())
    }

    /// Who is at each end, and what carries the messages.
    pub fn info(&self) -> &CommInfo {
        &self.info
    }

    /// Why the link has ended, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.calls.lock().failure.clone()
    }

    /// Fails every call, at once.
    pub fn abort(&self) {
        self.calls.lock().fail(Error::Aborted);
        self.stop.cancel();
    }

    /// Sends a request that has no reply. Dropping the future sends all of it or none.
    pub async fn tell(&self, request: Request, frames: Vec<Frame>) -> Result<()> {
        self.write(0, request, frames).await
    }

    /// Sends a request and waits for its reply. If the future is dropped, the reply is too.
    pub async fn ask(&self, request: Request, frames: Vec<Bytes>) -> Result<(Reply, Vec<Bytes>)> {
        let (reply, frames) = self.ask_for_frames(request, frames).await?;
        let mut on_host = Vec::with_capacity(frames.len());
        for frame in frames {
            on_host.push(frame.into_host().await?);
        }
        Ok((reply, on_host))
    }

    /// The same, where the reply's frames stay in the memory that they arrive in.
    #[doc(hidden)]
    pub async fn ask_for_frames(
        &self,
        request: Request,
        frames: Vec<Bytes>,
    ) -> Result<(Reply, Vec<Frame>)> {
        let (sender, reply) = oneshot::channel();
        let id = {
            let mut calls = self.calls.lock();
            calls.failure.clone().map_or(Ok(()), Err)?;
            calls.made += 1;
            let id = calls.made;
            calls.waiting.insert(id, sender);
            id
        };
        let _entry = Entry { calls: &self.calls, id };
        self.write(id, request, frames.into_iter().map(Frame::Host).collect()).await?;
        reply.await.map_err(|_| self.failure().unwrap_or(Error::Aborted))
    }

    async fn write(&self, id: u64, body: Request, frames: Vec<Frame>) -> Result<()> {
        let message = Message::new(&Packet::<_, ()>::Request(id, body), frames)?;
        let written = self.writer.lock().await.write(message).await;
        written.map_err(|error| self.failure().unwrap_or(error))
    }
}

/// Forgets a call when its future goes.
struct Entry<'a, Reply> {
    calls: &'a Mutex<Calls<Reply>>,
    id: u64,
}

impl<Reply> Drop for Entry<'_, Reply> {
    fn drop(&mut self) {
        self.calls.lock().waiting.remove(&self.id);
    }
}

async fn read_replies<Reply: DeserializeOwned>(
    reader: &mut Reader,
    calls: &Mutex<Calls<Reply>>,
) -> Error {
    loop {
        match reader.read().await.and_then(open) {
            Ok((Packet::<IgnoredAny, _>::Reply(id, reply), frames)) => {
                calls.lock().on_reply(id, reply, frames)
            }
            Ok(_) => return Error::Protocol("it sent what is no reply".to_owned()),
            Err(error) => return error,
        }
    }
}

pub(crate) fn open<T: DeserializeOwned>(message: Message) -> Result<(T, Vec<Frame>)> {
    Ok((message.decode()?, message.frames))
}

/// The header of a message that a listener drops: MessagePack's nil.
pub const DISCARD: &[u8] = &[0xc0];

/// The first message on an accepted comm. Until then, those with no header are sent straight back and
/// [`DISCARD`]s are dropped, so that the path to any listener can be timed.
/// Dropping the future may lose an echo.
pub async fn first_message(connection: &mut Connection) -> Result<Message> {
    loop {
        match connection.reader.read().await? {
            echo if echo.header.is_empty() => connection.writer.write(echo).await?,
            message if message.header == DISCARD => {}
            message => return Ok(message),
        }
    }
}

/// The answering end of a [`Link`]. Dropping it aborts the comm.
pub struct Requests {
    first: Option<Message>,
    reader: Reader,
    writer: SharedWriter,
}

impl Requests {
    /// Serves an accepted comm, once its first request has come. Dropping the future aborts it.
    pub async fn new(mut connection: Connection) -> Result<Self> {
        let first = Some(first_message(&mut connection).await?);
        Ok(Self { first, reader: connection.reader, writer: Arc::new(connection.writer.into()) })
    }

    /// Who is at each end, and what carries the messages.
    pub fn info(&self) -> &CommInfo {
        self.reader.info()
    }

    /// The next request. Dropping the future loses nothing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<(T, Vec<Frame>, Replier)> {
        let message = match self.first.take() {
            Some(message) => message,
            None => self.reader.read().await?,
        };
        let (Packet::<_, IgnoredAny>::Request(id, body), frames) = open(message)? else {
            return Err(Error::Protocol("it sent what is no request".to_owned()));
        };
        Ok((body, frames, Replier { id, writer: self.writer.clone() }))
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// The right to answer one request.
pub struct Replier {
    pub(crate) id: u64,
    pub(crate) writer: SharedWriter,
}

impl Replier {
    /// Sends the reply. One that cannot be sent ends the comm, so that the caller does not wait.
    pub async fn reply(self, body: impl Serialize, frames: Vec<Bytes>) {
        self.reply_with_frames(body, frames.into_iter().map(Frame::Host).collect()).await;
    }

    /// The same, with frames in any memory.
    #[doc(hidden)]
    pub async fn reply_with_frames(self, body: impl Serialize, frames: Vec<Frame>) {
        let message = Message::new(&Packet::<(), _>::Reply(self.id, body), frames);
        let mut writer = self.writer.lock().await;
        if async { writer.write(message?).await }.await.is_err() {
            writer.abort();
        }
    }
}
