//! Sends control messages in batches, for senders that must never wait.

use std::sync::Arc;

use async_channel::{Receiver, Sender};
use overhand_comm::{Message, Result, Writer};
use parking_lot::Mutex;
use serde::Serialize;

/// A peer that is this far behind has stopped reading, and is dropped.
const MAX_QUEUED: usize = 1 << 22;
/// Keeps a header small, so that the peer can start on it early.
const MAX_BATCH: usize = 1024;

/// A queue in front of a comm. Each message on the comm is a list of what was queued.
pub struct Outbox<T> {
    queue: Arc<Mutex<Option<Vec<T>>>>,
    bell: Sender<()>,
}

impl<T> Clone for Outbox<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), bell: self.bell.clone() }
    }
}

impl<T: Serialize + Send + Sync + 'static> Outbox<T> {
    /// The outbox, and the future that empties it. That closes the comm once the outbox is closed
    /// or dropped; dropping the future aborts the comm.
    pub fn new(writer: Writer) -> (Self, impl Future<Output = Result<()>> + Send) {
        let (bell, rung) = async_channel::bounded(1);
        let queue = Arc::new(Mutex::new(Some(Vec::new())));
        (Self { queue: queue.clone(), bell }, deliver(writer, queue, rung))
    }

    /// Queues messages. If the comm has failed they are dropped: its reader reports that.
    pub fn extend(&self, messages: impl IntoIterator<Item = T>) {
        let mut queue = self.queue.lock();
        if let Some(queue) = &mut *queue {
            queue.extend(messages);
        }
        queue.take_if(|queue| queue.len() > MAX_QUEUED);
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
    queue: Arc<Mutex<Option<Vec<T>>>>,
    rung: Receiver<()>,
) -> Result<()> {
    while rung.recv().await.is_ok() {
        let Some(messages) = queue.lock().as_mut().map(std::mem::take) else {
            return Err(overhand_comm::Error::Stalled("the peer has stopped reading".to_owned()));
        };
        for batch in messages.chunks(MAX_BATCH) {
            writer.write(Message::new(&batch, Vec::new())?).await?;
        }
    }
    writer.close().await
}
