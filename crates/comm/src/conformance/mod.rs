//! The promises of [`Comm`](crate::Comm), as tests that any backend can run.
//!
//! ```ignore
//! overhand_comm::conformance_tests!(|limits| {
//!     Subject::new(MyBackend::new(limits), MyBackend::new(limits), "mine://host:0")
//! });
//! ```

pub mod cancellation;
mod declare;
pub mod delivery;
pub mod ending;

use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;

use crate::{Address, Backend, Connection, Connector, Frame, Limits, Listener, Message, Reader};

/// No case is timed. This only turns a hang into a failure, even under valgrind.
const HANG: Duration = Duration::from_secs(600);

/// The two sides of a backend under test.
pub struct Subject {
    listening: Box<dyn Backend>,
    connecting: Box<dyn Connector>,
    address: Address,
}

impl Subject {
    /// `listening` is bound to `address`, and `connecting` dials it.
    ///
    /// # Panics
    /// If `address` is malformed.
    pub fn new(
        listening: impl Backend + 'static,
        connecting: impl Connector + 'static,
        address: &str,
    ) -> Self {
        Self {
            listening: Box::new(listening),
            connecting: Box::new(connecting),
            address: address.parse().unwrap(),
        }
    }

    async fn bind(self) -> Bound {
        Bound {
            listener: self.listening.listen(&self.address).await.unwrap(),
            connector: self.connecting,
        }
    }
}

/// Makes a subject whose two sides have these limits.
pub type Make = fn(Limits) -> Subject;

struct Bound {
    listener: Box<dyn Listener>,
    connector: Box<dyn Connector>,
}

impl Bound {
    /// The connector's end, and the listener's.
    async fn pair(&self) -> (Connection, Connection) {
        future::try_zip(self.connector.connect(self.listener.address()), self.listener.accept())
            .await
            .unwrap()
    }
}

async fn pair(make: Make, limits: Limits) -> (Connection, Connection) {
    make(limits).bind().await.pair().await
}

/// Runs one case.
///
/// # Panics
/// If the backend breaks the promise, or hangs.
pub fn run(case: impl Future<Output = ()>) {
    overhand_rt::block_on(overhand_rt::timeout(HANG, case)).expect("the case hung");
}

/// Bytes that depend on the seed and on their place, so that nothing can be swapped unnoticed.
pub fn pattern(seed: u64, len: usize) -> Bytes {
    // A prime, so that no chunk size is a multiple of it.
    let mut block = vec![0; len.min(4093)];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(len.div_ceil(block.len().max(1)));
    bytes.truncate(len);
    bytes.into()
}

/// The message with this number and these frame sizes.
fn numbered(number: u64, sizes: &[usize]) -> Message {
    let frames =
        (0..).zip(sizes).map(|(index, len)| pattern(number << 20 | index, *len).into()).collect();
    Message::new(&number, frames).unwrap()
}

/// A message whose shape also comes from its number: mostly small, sometimes past a rendezvous.
fn varied(number: u64) -> Message {
    let mut random = fastrand::Rng::with_seed(number);
    let frames = random.usize(..8);
    let sizes = (0..frames).map(|_| {
        let longest = random.choice([1, 100, 100, 20_000, 20_000, 300_000]).unwrap();
        random.usize(..longest)
    });
    numbered(number, &Vec::from_iter(sizes))
}

async fn expect(reader: &mut Reader, due: &Message) {
    let message = reader.read().await.unwrap();
    let sizes = |message: &Message| Vec::from_iter(message.frames.iter().map(Frame::len));
    assert_eq!((&message.header, sizes(&message)), (&due.header, sizes(due)));
    assert!(message == *due, "a frame's bytes differ");
    assert!(
        message.frames.iter().all(|frame| frame.is_empty() || frame.as_ptr().addr() % 64 == 0),
        "a frame is not aligned"
    );
}
