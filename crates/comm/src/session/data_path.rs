//! What a transport gives a session to carry its frames.

use std::task::Waker;

use async_trait::async_trait;
use overhand_buffer::FrameMut;

use crate::{Frame, Result};

/// A part that is cut at multiples of this may be sent, or taken, piece by piece.
pub const CHUNK_BYTES: usize = 1 << 20;

/// An ordered channel of buffers that takes the frames off the stream. The stream stays as the
/// lifeline, and carries the window and the close.
#[async_trait]
pub trait DataPath: Send {
    /// Sets what to wake when [`take`](Self::take) may have more to say.
    fn set_waker(&mut self, waker: Waker);

    /// Queues a part, which is not empty. The session's window bounds the queue.
    fn send(&mut self, part: Frame) -> Result<()>;

    /// The peer's next part, once it has all arrived in the buffer that `allocate` gives. That is
    /// called once for each part, and says how long the part must be.
    fn take(&mut self, allocate: &dyn Fn() -> Result<FrameMut>) -> Result<Option<Frame>>;

    /// Whether both ends can send from, and receive into, device memory of this kind. If not, the
    /// path is only given host memory.
    fn reaches(&self, kind: &str) -> bool;

    /// How many bytes have arrived, counting those of an unfinished part.
    fn received_bytes(&self) -> u64;

    /// Says that a caller is about to poll in a loop, or has stopped and will sleep.
    fn set_polled(&mut self, polled: bool);

    /// Stops all traffic. What it returns is kept until the peer has stopped too: buffers that the
    /// peer might still read or write directly.
    async fn shut(self: Box<Self>) -> Option<Box<dyn Send>>;
}
