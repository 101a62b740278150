//! Runs the handshake on a stream, with a deadline for each step.

pub(crate) mod machine;
pub(crate) mod record;
mod sides;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::machine::Machine;
use self::record::{Head, Kind, Record};
pub use self::sides::{ChannelBinding, PeerInfo, Side};
use crate::token::random_bytes;
use crate::{DeviceMemory, Error, Result, Stream, Token, decode, encode};

/// How long a refused peer has to read why.
const REFUSAL_LINGER: Duration = Duration::from_secs(1);
const HTTP_REFUSAL: &[u8] = b"HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n\
    This is an Overhand comm port. It does not speak HTTP.\n";

/// A stream whose two ends have proved the token to each other.
pub struct Greeted {
    pub(crate) stream: Box<dyn Stream>,
    pub(crate) ours: PeerInfo,
    pub(crate) peer: PeerInfo,
    pub(crate) device: Option<Arc<dyn DeviceMemory>>,
}

/// Greets the peer. If that fails, the peer is told why. Dropping the future drops the stream.
///
/// With a `device`, the peer's device frames of its kind arrive in its memory.
pub async fn greet(
    stream: Box<dyn Stream>,
    side: Side,
    token: &Token,
    ours: PeerInfo,
    device: Option<Arc<dyn DeviceMemory>>,
) -> Result<Greeted> {
    greet_bound(stream, None, side, token, ours, device).await
}

/// Like [`greet`]. With a binding, whoever has a session with each side cannot relay their proofs.
#[doc(hidden)]
pub async fn greet_bound(
    mut stream: Box<dyn Stream>,
    binding: Option<ChannelBinding>,
    side: Side,
    token: &Token,
    mut ours: PeerInfo,
    device: Option<Arc<dyn DeviceMemory>>,
) -> Result<Greeted> {
    ours.memory_types.extend(device.as_ref().map(|device| device.kind().to_owned()));
    let deadline = ours.limits.handshake_step;
    let (mut machine, mut reply) = Machine::new(side, token.clone(), random_bytes()?, &ours)?;
    machine.bind(binding);
    let outcome = async {
        loop {
            if let Some(record) = reply.take() {
                step(deadline, send(&mut *stream, &record)).await?;
            }
            if let Some(peer) = machine.peer() {
                return Ok(peer.clone());
            }
            reply = machine.on_record(step(deadline, receive(&mut *stream)).await?)?;
        }
    };
    match outcome.await {
        Ok(peer) => Ok(Greeted { stream, ours, peer, device }),
        Err(error) => {
            if let Error::Refused(reason) | Error::Protocol(reason) = &error {
                let answer = match reason.as_str() {
                    record::SPEAKS_HTTP => HTTP_REFUSAL.to_vec(),
                    reason => Record::new(Kind::Refusal, reason.as_bytes()).to_bytes(),
                };
                turn_away(stream, &answer).await;
            }
            Err(error)
        }
    }
}

/// The bytes that tell a peer to try again later, for a listener with too many handshakes.
pub fn busy(limit: usize) -> Vec<u8> {
    let reason = format!("the listener is at its limit of {limit} unfinished handshakes");
    Record::new(Kind::Busy, reason.as_bytes()).to_bytes()
}

impl Greeted {
    /// What the peer said of itself.
    pub fn peer(&self) -> &PeerInfo {
        &self.peer
    }

    /// Sends a value and receives the peer's, for backends that have more to agree on.
    /// If the future is dropped, the stream is of no more use.
    pub async fn swap<T: Serialize + DeserializeOwned + Sync>(&mut self, value: &T) -> Result<T> {
        let record = Record::new(Kind::Swap, &encode(value)?);
        let stream = &mut *self.stream;
        let answer = step(self.ours.limits.handshake_step, async {
            send(stream, &record).await?;
            receive(stream).await
        });
        decode(&answer.await?.expect(Kind::Swap)?)
    }
}

async fn step<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    overhand_rt::timeout(deadline, work).await.unwrap_or_else(|| {
        Err(Error::Unreachable(format!("the peer was silent for {deadline:?} in the handshake")))
    })
}

async fn send(stream: &mut dyn Stream, record: &Record) -> Result<()> {
    stream.write_all(&record.to_bytes()).await.map_err(broken)?;
    stream.flush().await.map_err(broken)
}

async fn receive(stream: &mut dyn Stream) -> Result<Record> {
    let mut head = [0; record::HEAD_BYTES];
    // Another protocol's first words may be shorter than our head, so look at them early.
    let (start, rest) = head.split_at_mut(record::START_BYTES);
    stream.read_exact(start).await.map_err(broken)?;
    record::check_start(start)?;
    stream.read_exact(rest).await.map_err(broken)?;
    let head = Head::parse(&head)?;
    let mut body = vec![0; head.body_bytes];
    stream.read_exact(&mut body).await.map_err(broken)?;
    head.with_body(body)
}

fn broken(error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::UnexpectedEof => {
            Error::Unreachable("the peer hung up in the handshake".to_owned())
        }
        // TLS 1.3 reports a refused certificate only at the first read.
        std::io::ErrorKind::InvalidData => Error::Refused(format!("TLS failed: {error}")),
        _ => Error::Unreachable(format!("the handshake broke off: {error}")),
    }
}

/// Reads on after answering, because a close with unread input would reset the answer away.
async fn turn_away(mut stream: Box<dyn Stream>, answer: &[u8]) {
    let farewell = async {
        stream.write_all(answer).await?;
        stream.close().await?;
        let unread = stream.take(crate::limits::MAX_GREETING_BYTES as u64);
        futures_lite::io::copy(unread, futures_lite::io::sink()).await
    };
    overhand_rt::timeout(REFUSAL_LINGER, farewell).await;
}
