//! Sends control messages in batches, for senders that must never wait.

use std::sync::Arc;

use async_channel::{Receiver, Sender};
use overhand_comm::{Error, Message, Result, Writer};
use overhand_rt::CancelToken;
use parking_lot::Mutex;
use serde::Serialize;

/// A peer that is this far behind has stopped reading, and is dropped.
const MAX_QUEUED: usize = 1 << 22;
/// Keeps a header small, so that the peer can start on it early.
const MAX_BATCH: usize = 1024;

/// A queue in front of a comm. Each message on the comm is a list of what was queued.
pub struct Outbox<T> {
    queue: Arc<Mutex<Vec<T>>>,
    /// Wakes the writer when there is something to send.
    bell: Sender<()>,
    overflow: CancelToken,
}

impl<T: Serialize + Send + Sync + 'static> Outbox<T> {
    /// The outbox, and the future that empties it. That closes the comm once the outbox is closed
    /// or dropped; dropping the future aborts the comm.
    pub fn new(writer: Writer) -> (Self, impl Future<Output = Result<()>> + Send) {
        let (bell, rung) = async_channel::bounded(1);
        let outbox = Self { queue: Arc::default(), bell, overflow: CancelToken::new() };
        let overflow = outbox.overflow.clone();
        let delivering = deliver(writer, outbox.queue.clone(), rung);
        let writing = async move {
            let outcome = overflow.run_until_cancelled(delivering).await;
            outcome.unwrap_or(Err(Error::Stalled("the peer has stopped reading".to_owned())))
        };
        (outbox, writing)
    }

    /// Queues messages. If the comm has failed they are dropped: its reader reports that.
    pub fn extend(&self, messages: impl IntoIterator<Item = T>) {
        let mut queue = self.queue.lock();
        if queue.len() > MAX_QUEUED {
            self.overflow.cancel();
        } else if !self.bell.is_closed() {
            queue.extend(messages);
        }
        drop(queue);
        let _ = self.bell.try_send(());
    }

    /// Queues one message.
    pub fn push(&self, message: T) {
        self.extend([message]);
    }

    /// Sends what is queued, then closes the comm's writing half.
    pub fn close(&self) {
        self.bell.close();
    }
}

async fn deliver<T: Serialize + Sync>(
    mut writer: Writer,
    queue: Arc<Mutex<Vec<T>>>,
    rung: Receiver<()>,
) -> Result<()> {
    while rung.recv().await.is_ok() {
        let messages = std::mem::take(&mut *queue.lock());
        for batch in messages.chunks(MAX_BATCH) {
            match writer.write(Message::new(&batch, Vec::new())?).await {
                Err(Error::TooLarge(_)) => {
                    for one in batch.chunks(1) {
                        writer.write(Message::new(&one, Vec::new())?).await?;
                    }
                }
                outcome => outcome?,
            }
        }
    }
    writer.close().await
}
