//! One comm. Its calls let go of the interpreter while they move bytes.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use overhand_comm::{CommInfo, Connection, Error, Frame, Message, Reader, Writer, encode};
use parking_lot::Mutex;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

use crate::bell::Bell;
use crate::buffers::{Lent, Received, lend, release_sent};
use crate::device_buffer::DeviceBuffer;
use crate::error::raised;
use crate::pending::Pending;

/// No call waits on this ticket.
const NOBODY: u64 = 0;
/// Dask's servers abort right after their last reply, which a socket would still deliver.
const ABORT_LINGER: Duration = Duration::from_secs(1);

/// A message's frames, and the places of those that are CUDA's, in whatever memory they are now.
type Frames<'py> = (Vec<Bound<'py, PyAny>>, Vec<u32>);

struct Reading {
    reader: Option<Reader>,
    /// What was found while looking for the comm's end.
    ahead: Option<Result<Message, Error>>,
    /// That of the last read that had to wait.
    waker: Waker,
}

#[pyclass(frozen)]
pub struct Comm {
    info: CommInfo,
    reading: Mutex<Reading>,
    writer: Mutex<Option<Writer>>,
}

impl Reading {
    fn poll(&mut self) -> Option<Result<Message, Error>> {
        let Some(reader) = &mut self.reader else { return Some(Err(Error::Aborted)) };
        self.ahead.take().or_else(|| {
            match pin!(reader.read()).poll(&mut Context::from_waker(&self.waker)) {
                Poll::Ready(outcome) => Some(outcome),
                Poll::Pending => None,
            }
        })
    }
}

impl Comm {
    pub fn new(Connection { reader, writer }: Connection) -> Self {
        let (info, waker) = (reader.info().clone(), Waker::noop().clone());
        Self {
            info,
            reading: Reading { reader: Some(reader), ahead: None, waker }.into(),
            writer: Some(writer).into(),
        }
    }

    /// Takes both halves, and gives the close that ends them, unless that was done before.
    fn ending(&self) -> Option<impl Future<Output = Result<(), Error>> + use<>> {
        let (mut writer, reader) = (self.writer.lock().take()?, self.reading.lock().reader.take());
        Some(async move {
            let _until_closed = reader;
            writer.close().await
        })
    }
}

#[pymethods]
impl Comm {
    /// Its own host and port, the peer's, the transport with its lanes, and why that is not UCX.
    fn describe(&self) -> ((&str, u16), (&str, u16), String, Option<&str>) {
        let CommInfo { local, peer, fallback, .. } = &self.info;
        ((&local.host, local.port), (&peer.host, peer.port), self.info.path(), fallback.as_deref())
    }

    /// The way of device frames, and whether the peer reads them where they lie.
    fn describe_for_gpu(&self) -> (String, bool) {
        (self.info.path_of(true), !self.info.device_lanes.is_empty())
    }

    /// The next message, or `None` until the bell rings.
    fn read<'py>(
        &self,
        py: Python<'py>,
        bell: &Bell,
        ticket: u64,
    ) -> PyResult<Option<Frames<'py>>> {
        let outcome = py.detach(|| {
            let mut reading = self.reading.lock();
            reading.waker = bell.waker(ticket);
            reading.poll()
        });
        let Some(message) = outcome.transpose().map_err(raised)? else { return Ok(None) };
        let cuda_places = if message.header.is_empty() {
            Vec::new()
        } else {
            message.decode().map_err(raised)?
        };
        let frames = message.frames.into_iter().map(|frame| match frame {
            Frame::Host(bytes) => Ok(Bound::new(py, Received(bytes))?.into_any()),
            Frame::Device(buffer) => Ok(Bound::new(py, DeviceBuffer(buffer))?.into_any()),
        });
        Ok(Some((frames.collect::<PyResult<_>>()?, cuda_places)))
    }

    /// Queues all the frames, or gives `None` and none of them until the bell rings.
    fn write(
        &self,
        py: Python<'_>,
        contents: Frames<'_>,
        bell: &Bell,
        ticket: u64,
    ) -> PyResult<Option<u64>> {
        release_sent(py);
        let when_sent = bell.waker(NOBODY);
        let (frames, cuda_places) = contents;
        let frames = frames.into_iter().map(|frame| match frame.cast::<DeviceBuffer>() {
            Ok(buffer) => {
                let lent = Lent::new(buffer.clone().unbind(), &when_sent);
                Ok(Frame::Device(buffer.get().0.clone().with_guard(lent)))
            }
            Err(_) => lend(py, PyBuffer::get(&frame)?, &when_sent).map(Frame::Host),
        });
        let mut message =
            Message { frames: frames.collect::<PyResult<_>>()?, ..Message::default() };
        if !cuda_places.is_empty() {
            message.header = encode(&cuda_places).map_err(raised)?;
        }
        let (bytes, waker) = (message.bytes(), bell.waker(ticket));
        let polled = py.detach(|| match &mut *self.writer.lock() {
            Some(writer) => pin!(writer.write(message)).poll(&mut Context::from_waker(&waker)),
            None => Poll::Ready(Err(Error::Closed)),
        });
        match polled {
            Poll::Ready(outcome) => outcome.map(|()| Some(bytes)).map_err(raised),
            Poll::Pending => Ok(None),
        }
    }

    /// Whether the peer has closed or been lost, and left nothing to read. Dask asks for every
    /// message, so this keeps the interpreter, which a busy task would be slow to give back.
    fn has_ended(&self) -> bool {
        let mut reading = self.reading.lock();
        reading.ahead = reading.poll();
        if reading.ahead.is_some() {
            reading.waker.wake_by_ref();
        }
        matches!(reading.ahead, Some(Err(_)))
    }

    /// Starts a close, which goes on even if nobody waits for it. The comm then ends.
    fn close(&self) -> Pending {
        let (done, outcome) = futures_channel::oneshot::channel();
        if let Some(ending) = self.ending() {
            overhand_rt::spawn(async move { drop(done.send(ending.await)) }).detach();
        }
        Pending::new(async { outcome.await.unwrap_or(Err(Error::Aborted)).map(|()| true) })
    }

    fn abort(&self) {
        if let Some(ending) = self.ending() {
            overhand_rt::spawn(overhand_rt::timeout(ABORT_LINGER, ending)).detach();
        }
    }
}
