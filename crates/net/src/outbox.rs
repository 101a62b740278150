//! Sends control messages in batches, for senders that must never wait.

use std::sync::Arc;

use async_channel::{Receiver, Sender};
use futures_lite::future;
use overhand_comm::{Error, Message, Result, Writer};
use parking_lot::Mutex;
use serde::Serialize;

/// A peer that is this far behind has stopped reading, and is dropped.
const MAX_QUEUED: usize = 1 << 22;
/// Keeps a header small, so that the peer can start on it early.
const MAX_BATCH: usize = 1024;

/// A queue in front of a comm. Each message on the comm is a list of what was queued.
pub struct Outbox<T> {
    queue: Arc<Mutex<Vec<T>>>,
    bell: Sender<()>,
    overflow: Sender<()>,
}

impl<T: Serialize + Send + Sync + 'static> Outbox<T> {
    /// The outbox, and the future that empties it. That closes the comm once the outbox is closed
    /// or dropped; dropping the future aborts the comm.
    pub fn new(writer: Writer) -> (Self, impl Future<Output = Result<()>> + Send) {
        let ((bell, rung), (overflow, overflowed)) =
            (async_channel::bounded(1), async_channel::bounded(1));
        let queue = Arc::<Mutex<Vec<T>>>::default();
        let give_up = async move {
            if overflowed.recv().await.is_err() {
                return future::pending().await;
            }
            Err(Error::Stalled("the peer has stopped reading".to_owned()))
        };
        (
            Self { queue: queue.clone(), bell, overflow },
            future::or(give_up, deliver(writer, queue, rung)),
        )
    }

    /// Queues messages. If the comm has failed they are dropped: its reader reports that.
    pub fn extend(&self, messages: impl IntoIterator<Item = T>) {
        let mut queue = self.queue.lock();
        if queue.len() > MAX_QUEUED {
            let _ = self.overflow.try_send(());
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
