//! A thread with a stream, which owns the buffers of each copy until the copy has ended.

use std::sync::{Arc, mpsc};

use bytes::Bytes;
use futures_channel::oneshot;
use overhand_buffer::{BufferMut, Copying, DeviceBuffer, DeviceError};

use crate::Result;
use crate::copy_stream::CopyStream;
use crate::driver::Context;
use crate::pinned::Pinned;

enum Order {
    Download(DeviceBuffer, BufferMut, oneshot::Sender<Result<BufferMut>>),
    Upload(Bytes, DeviceBuffer, oneshot::Sender<Result<()>>),
}

/// Those who wait for copies bound the queue. The thread ends after this handle.
pub struct Copier(mpsc::Sender<Order>);

impl Copier {
    pub fn start(context: Context, pinned: Arc<Pinned>) -> Result<Self> {
        let mut stream = CopyStream::new(context)?;
        let (sender, orders) = mpsc::channel::<Order>();
        let copy = move || {
            while let Ok(first) = orders.recv() {
                let mut batch = Vec::from_iter([first].into_iter().chain(orders.try_iter()));
                // SAFETY: the orders are left alone until the stream is synchronised.
                let begun =
                    batch.iter_mut().map(|order| unsafe { order.begin(&mut stream, &pinned) });
                let (begun, ended) = (Vec::from_iter(begun), stream.finish());
                for (order, begun) in batch.into_iter().zip(begun) {
                    order.answer(begun.and(ended.clone()));
                }
            }
        };
        let thread = std::thread::Builder::new().name("overhand-copy".to_owned()).spawn(copy);
        thread.map_err(|error| DeviceError(format!("a thread cannot be started: {error}")))?;
        Ok(Self(sender))
    }

    pub fn download(&self, from: DeviceBuffer, to: BufferMut) -> Copying<BufferMut> {
        self.order(|done| Order::Download(from, to, done))
    }

    pub fn upload(&self, from: Bytes, to: DeviceBuffer) -> Copying<()> {
        self.order(|done| Order::Upload(from, to, done))
    }

    fn order<T: Send + 'static>(
        &self,
        make: impl FnOnce(oneshot::Sender<Result<T>>) -> Order,
    ) -> Copying<T> {
        let (done, outcome) = oneshot::channel();
        let _ = self.0.send(make(done));
        Box::pin(async {
            outcome.await.unwrap_or(Err(DeviceError("the GPU's copies have stopped".to_owned())))
        })
    }
}

impl Order {
    /// # Safety
    /// The order must not be used or dropped until the stream has been synchronised.
    unsafe fn begin(&mut self, stream: &mut CopyStream, pinned: &Pinned) -> Result<()> {
        // SAFETY: the order owns both buffers, and their lengths are equal.
        unsafe {
            match self {
                Self::Download(from, to, _) if from.len() == to.len() => match pinned.has(to) {
                    true => stream.busy().download(from.address(), to.as_mut_ptr(), from.len()),
                    false => stream.download(from.address(), to),
                },
                Self::Upload(from, to, _) if from.len() == to.len() => match pinned.has(from) {
                    true => stream.busy().upload(from, to.address()),
                    false => stream.upload(from, to.address()),
                },
                _ => Err(DeviceError("the two buffers of a copy differ in length".to_owned())),
            }
        }
    }

    /// The caller finds the buffers free again.
    fn answer(self, outcome: Result<()>) {
        match self {
            Self::Download(from, to, done) => {
                drop(from);
                let _ = done.send(outcome.map(|()| to));
            }
            Self::Upload(from, to, done) => {
                drop((from, to));
                let _ = done.send(outcome);
            }
        }
    }
}
