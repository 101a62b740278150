//! Accepts comms from other workers and from clients, and answers their requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures_lite::{StreamExt, future};
use futures_util::FutureExt;
use futures_util::future::{self as futures, BoxFuture};
use futures_util::stream::FuturesUnordered;
use overhand_comm::{Connection, Error, Frame, Listener, Result};
use overhand_net::{Replier, Requests};
use overhand_protocol::WorkerId;
use overhand_protocol::peer::{Parcel, Reply, Request};
use overhand_rt::CancelToken;
use parking_lot::Mutex;

use super::shared::Shared;
use super::{broadcast, fetch, loans};
use crate::limits::MAX_OPEN_REQUESTS;
use crate::store::Reservation;

/// Serves until it is dropped, which ends every comm that it has accepted.
pub async fn serve(shared: Shared, listener: Box<dyn Listener>) {
    let shared = Arc::new(shared);
    let stop_all = CancelToken::new();
    let _stop_on_drop = stop_all.cancel_on_drop();
    let mut number = 0;
    while let Ok(connection) = listener.accept().await {
        number += 1;
        let comm = AcceptedComm {
            shared: shared.clone(),
            number,
            stop: CancelToken::new(),
            sender: None,
            credits: Arc::default(),
            credits_requested: 0,
            pushes: Vec::new(),
        };
        let stop_all = stop_all.clone();
        overhand_rt::spawn(async move { stop_all.run_until_cancelled(comm.run(connection)).await })
            .detach();
    }
}

/// Room that a sender may fill with one push.
struct Credit {
    room: Reservation,
    granted_at: Instant,
}

/// A request that is being answered.
type Answering = BoxFuture<'static, ()>;

/// One peer's comm. The credits that it has not spent go back with it.
struct AcceptedComm {
    shared: Arc<Shared>,
    number: u64,
    stop: CancelToken,
    /// The worker that sends shards on it, once that has named itself.
    sender: Option<WorkerId>,
    credits: Arc<Mutex<HashMap<u64, Credit>>>,
    credits_requested: u64,
    /// The pushes that are being kept. An owner may have to lend them, and the worker that it
    /// asks may be waiting for a loan of its own on this very comm. So the comm is read meanwhile.
    pushes: Vec<futures::Shared<Answering>>,
}

impl AcceptedComm {
    async fn run(mut self, connection: Connection) {
        let peer = connection.info().peer.clone();
        let stop = self.stop.clone();
        match stop.run_until_cancelled(self.answer_all(connection)).await {
            Some(Err(error @ (Error::Protocol(_) | Error::TooLarge(_)))) => {
                tracing::warn!("dropped the peer at {peer}: {error}");
            }
            outcome => tracing::debug!("the comm from {peer} has ended: {outcome:?}"),
        }
    }

    async fn answer_all(&mut self, connection: Connection) -> Result<()> {
        let mut requests = Requests::new(connection).await?;
        // Requests that wait must not hold up the pushes that would free their credit.
        let mut open = FuturesUnordered::new();
        loop {
            let (request, mut frames, replier) = alongside(&mut open, requests.next()).await?;
            if open.len() + self.credits.lock().len() > MAX_OPEN_REQUESTS {
                let what = format!("it has over {MAX_OPEN_REQUESTS} open requests");
                return Err(Error::TooLarge(what));
            }
            let shared = self.shared.clone();
            let answering = match request {
                Request::Reserve { from, bytes } => self.on_reserve(from, bytes, replier)?,
                Request::Push { credit, parcel } => self.on_push(credit, parcel, frames)?,
                Request::Seal(seal) => {
                    let earlier_pushes = futures::join_all(self.pushes.clone());
                    Box::pin(async move {
                        earlier_pushes.await;
                        let job = shared.jobs.get(seal.origin.job);
                        let is_kept = job.is_some_and(|job| job.endpoint.receiver.seal(&seal));
                        let reply = if is_kept { Reply::Done } else { Reply::Gone };
                        replier.reply(reply, Vec::new()).await;
                    })
                }
                Request::Lend { loan, lengths } => {
                    // A loan needs no credit, so nothing more is read until it is stored.
                    let accepting = loans::accept(&shared, loan, lengths, frames);
                    replier.reply(alongside(&mut open, accepting).await?, Vec::new()).boxed()
                }
                Request::ReadLoan { loan, shard } => {
                    let path = requests.info().path();
                    Box::pin(async move {
                        let (reply, frames) = loans::read(&shared, loan, shard, path).await;
                        replier.reply(reply, frames).await;
                    })
                }
                Request::EndLoan(loan) => {
                    if let Some(job) = shared.jobs.get(loan.job) {
                        job.holdings().end_loan(loan);
                    }
                    continue;
                }
                Request::Fetch { from, results } => {
                    let asker = from.map(|worker| (worker, requests.info().path()));
                    Box::pin(async move {
                        let (reply, frames) = fetch::answer(&shared, asker, results).await;
                        replier.reply(reply, frames).await;
                    })
                }
                Request::Put(chunk) => Box::pin(async move {
                    let frame = frames.pop().unwrap_or_default();
                    replier.reply(broadcast::answer(&shared, chunk, frame).await, Vec::new()).await;
                }),
                Request::Transfers => replier
                    .reply(Reply::Transfers(shared.links.transfers.all()), Vec::new())
                    .boxed(),
            };
            open.push(answering);
        }
    }

    fn on_reserve(&mut self, from: WorkerId, bytes: u64, replier: Replier) -> Result<Answering> {
        if self.sender.is_none() {
            self.sender = Some(from);
            self.shared.links.watch_accepted(from, self.number, &self.stop);
        }
        if self.shared.links.is_gone(from) {
            return Err(Error::PeerLost("it has been evicted".to_owned()));
        }
        self.credits_requested += 1;
        let number = self.credits_requested;
        let store = self.shared.store.clone();
        let credits = self.credits.clone();
        Ok(Box::pin(async move {
            let room = store.reserve_incoming(bytes).await;
            credits.lock().insert(number, Credit { room, granted_at: Instant::now() });
            replier.reply(Reply::Credit { number }, Vec::new()).await;
        }))
    }

    fn on_push(&mut self, credit: u64, parcel: Parcel, frames: Vec<Frame>) -> Result<Answering> {
        let mismatch =
            || Error::Protocol("it pushed shards that do not match their credit".to_owned());
        let credit = self.credits.lock().remove(&credit).ok_or_else(mismatch)?;
        let [frame] = <[Frame; 1]>::try_from(frames).map_err(|_| mismatch())?;
        let bytes = parcel.shards.iter().map(|header| header.bytes).fold(0, u64::saturating_add);
        if credit.room.bytes() != bytes || frame.len() as u64 != bytes {
            return Err(mismatch());
        }
        if let Some(sender) = self.sender {
            let took = credit.granted_at.elapsed();
            self.shared.links.transfers.on_received(sender, bytes, Some(took));
        }
        let job = self.shared.jobs.get(parcel.origin.job);
        let keeping = async move {
            if let Some(job) = job {
                job.endpoint.receiver.receive(parcel, frame).await;
            }
            drop(credit);
        };
        let keeping = keeping.boxed().shared();
        self.pushes.retain(|push| push.peek().is_none());
        self.pushes.push(keeping.clone());
        Ok(keeping.boxed())
    }
}

impl Drop for AcceptedComm {
    fn drop(&mut self) {
        if let Some(sender) = self.sender {
            self.shared.links.forget_accepted(sender, self.number);
        }
    }
}

/// Waits for `main`, and meanwhile moves the open requests on.
async fn alongside<T>(open: &mut FuturesUnordered<Answering>, main: impl Future<Output = T>) -> T {
    let others = async {
        while open.next().await.is_some() {}
        future::pending().await
    };
    future::or(others, main).await
}
