//! Finds out whether a new UCX path carries data both ways.
//!
//! A blocked path and a busy peer are both silent, and only the first is a reason to give up. So time
//! is counted in rounds, each of which ends with an exchange on the socket. On an idle machine the
//! verdict takes 2 s, and on a busy one it takes as much longer as the two sides are slower.

use std::future::poll_fn;
use std::sync::LazyLock;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use overhand_buffer::{BufferMut, FrameMut};
use overhand_comm::Result;
use overhand_comm::handshake::Greeted;
use overhand_comm::session::DataPath;
use overhand_comm_ucx::UcxPath;
use serde::{Deserialize, Serialize};

/// One probe fits UCX's shortest protocol. The other needs its rendezvous, and full-sized packets.
const PROBE_BYTES: [usize; 2] = [8, 256 << 10];
const ROUND: Duration = Duration::from_millis(100);
/// Enough for TCP to send a lost first packet again, which it does after 1 s.
const ROUNDS: u32 = 20;

/// Why a path is of no use.
pub enum Fault {
    /// Nothing came, in one direction or both.
    Silent,
    /// UCX gave this error.
    Failed(String),
}

/// What one side says at the end of a round.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Report {
    Waiting,
    Arrived,
    Failed(String),
}

/// Both sides see the same reports, so they find a fault together or not at all. An error is one
/// of the socket.
pub async fn run(greeted: &mut Greeted, path: &mut UcxPath) -> Result<Option<Fault>> {
    static PATTERN: LazyLock<Bytes> =
        LazyLock::new(|| (0..PROBE_BYTES[1]).map(|i| (i % 251) as u8).collect());
    for len in PROBE_BYTES {
        if let Some(fault) = exchange(greeted, path, PATTERN.slice(..len)).await? {
            return Ok(Some(fault));
        }
    }
    Ok(None)
}

async fn exchange(
    greeted: &mut Greeted,
    path: &mut UcxPath,
    probe: Bytes,
) -> Result<Option<Fault>> {
    let mut ours = match path.send(probe.clone().into()) {
        Ok(()) => Report::Waiting,
        Err(error) => Report::Failed(error.to_string()),
    };
    for _ in 0..ROUNDS {
        if ours == Report::Waiting {
            ours = overhand_rt::timeout(ROUND, receive(path, &probe)).await.unwrap_or(ours);
        }
        match (&ours, &greeted.swap(&ours).await?) {
            (Report::Arrived, Report::Arrived) => return Ok(None),
            (Report::Failed(error), _) | (_, Report::Failed(error)) => {
                return Ok(Some(Fault::Failed(error.clone())));
            }
            _ => {}
        }
    }
    Ok(Some(Fault::Silent))
}

/// Dropping the future loses nothing: the path keeps what has arrived.
async fn receive(path: &mut UcxPath, probe: &Bytes) -> Report {
    let arrival = poll_fn(|cx| {
        path.set_waker(cx.waker().clone());
        let taken = path.take(&|| Ok(FrameMut::Host(BufferMut::new(probe.len())?)));
        taken.transpose().map_or(Poll::Pending, Poll::Ready)
    });
    match arrival.await {
        Ok(frame) if frame.as_host() == Some(probe) => Report::Arrived,
        Ok(_) => Report::Failed("it arrived damaged".to_owned()),
        Err(error) => Report::Failed(error.to_string()),
    }
}
