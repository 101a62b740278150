//! Answers the requests of other workers and of clients, on the comms that either side has dialled.

use std::sync::Arc;

use futures_lite::{StreamExt, future};
use futures_util::FutureExt;
use futures_util::future::{self as futures, BoxFuture};
use futures_util::stream::FuturesUnordered;
use overhand_comm::{Connection, Error, Frame, Listener, Result};
use overhand_net::Replier;
use overhand_protocol::peer::{Parcel, Reply, Request, SharedFrame};
use overhand_protocol::{Peer, WorkerId};
use overhand_rt::CancelToken;

use super::credits::Credits;
use super::shared::Shared;
use super::{broadcast, fetch, loans};
use crate::limits::MAX_OPEN_REQUESTS;
use crate::links::PeerComm;

/// A comm that has yet to be served.
enum Arrival {
    Accepted(Connection),
    Dialled(PeerComm),
}

/// Serves until it is dropped, which ends every comm.
pub async fn serve(shared: Shared, listener: Box<dyn Listener>) {
    let shared = Arc::new(shared);
    let stop_all = CancelToken::new();
    let _stop_on_drop = stop_all.cancel_on_drop();
    let start = |number, arrival| {
        let comm = ServedComm {
            shared: shared.clone(),
            number,
            stop: CancelToken::new(),
            peer: None,
            credits: Arc::default(),
            pushes: Vec::new(),
        };
        let stop_all = stop_all.clone();
        overhand_rt::spawn(async move { stop_all.run_until_cancelled(comm.run(arrival)).await })
            .detach();
    };
    let accepting = async {
        while let Ok(connection) = listener.accept().await {
            start(shared.links.new_number(), Arrival::Accepted(connection));
        }
    };
    let dialling = async {
        while let Some(comm) = shared.links.next_dialled().await {
            start(shared.links.new_number(), Arrival::Dialled(comm));
        }
    };
    future::or(accepting, dialling).await;
}

/// A request that is being answered.
type Answering = BoxFuture<'static, ()>;

/// One peer's comm. The credits that it has not spent go back with it.
struct ServedComm {
    shared: Arc<Shared>,
    number: u64,
    stop: CancelToken,
    /// The worker at the other end, once that has named itself.
    peer: Option<WorkerId>,
    credits: Arc<Credits>,
    /// The pushes that are being kept. An owner may have to lend them, and the worker that it
    /// asks may be waiting for a loan of its own on this very comm. So the comm is read meanwhile.
    pushes: Vec<futures::Shared<Answering>>,
}

impl ServedComm {
    async fn run(mut self, arrival: Arrival) {
        let peer = match &arrival {
            Arrival::Accepted(connection) => connection.info().peer.clone(),
            Arrival::Dialled(comm) => comm.info().peer.clone(),
        };
        let stop = self.stop.clone();
        match stop.run_until_cancelled(self.answer_all(arrival)).await {
            Some(Err(error @ (Error::Protocol(_) | Error::TooLarge(_)))) => {
                tracing::warn!("dropped the peer at {peer}: {error}");
            }
            outcome => tracing::debug!("the comm with {peer} has ended: {outcome:?}"),
        }
    }

    async fn answer_all(&mut self, arrival: Arrival) -> Result<()> {
        let mut requests = match arrival {
            Arrival::Accepted(connection) => PeerComm::accept(connection).await?,
            Arrival::Dialled(comm) => comm,
        };
        // Requests that wait must not hold up the pushes that would free their credit.
        let mut open = FuturesUnordered::new();
        loop {
            let (request, mut frames, replier) = alongside(&mut open, requests.next()).await?;
            if open.len() + self.credits.len() > MAX_OPEN_REQUESTS {
                let what = format!("it has over {MAX_OPEN_REQUESTS} open requests");
                return Err(Error::TooLarge(what));
            }
            let shared = self.shared.clone();
            let answering = match request {
                Request::Hello { from, fallback } => {
                    alongside(&mut open, self.on_hello(from, fallback, &mut requests)).await?;
                    continue;
                }
                Request::Reserve { credit, bytes } => self.on_reserve(credit, bytes, replier)?,
                Request::Push { credit, parcel } => self.on_push(credit, parcel, frames)?,
                Request::Share { frame, parcel } => self.on_share(frame, parcel, replier)?,
                Request::ReturnCredit(credit) => {
                    self.credits.take_back(credit);
                    continue;
                }
                Request::Owners { job, exchange, version } => Box::pin(async move {
                    let owners = match shared.jobs.get(job) {
                        Some(job) => job.owners.wait_for(exchange, version).await,
                        None => None,
                    };
                    replier.reply(owners.map_or(Reply::Gone, Reply::Owners), Vec::new()).await;
                }),
                Request::Seal { credit, seal } => {
                    self.credits.take_back(credit);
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
                    let asker = from.map(|worker| (worker, requests.info().clone()));
                    Box::pin(async move {
                        let (reply, frames) = fetch::answer(&shared, asker, results).await;
                        replier.reply_with_frames(reply, frames).await;
                    })
                }
                Request::FetchPart { from, result, offset } => {
                    let asker = from.map(|worker| (worker, requests.info().clone()));
                    Box::pin(async move {
                        let (reply, frames) =
                            fetch::answer_part(&shared, asker, result, offset).await;
                        replier.reply_with_frames(reply, frames).await;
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

    async fn on_hello(
        &mut self,
        from: Peer,
        fallback: Option<String>,
        comm: &mut PeerComm,
    ) -> Result<()> {
        if self.peer.is_some() {
            return Err(Error::Protocol("it named itself twice".to_owned()));
        }
        self.peer = Some(from.id);
        let links = &self.shared.links;
        links.watch_served(from.id, self.number, &self.stop);
        if links.is_gone(from.id) {
            return Err(Error::PeerLost("it has been evicted".to_owned()));
        }
        links.adopt(&from, fallback, comm).await
    }

    fn on_reserve(&mut self, credit: u64, bytes: u64, replier: Replier) -> Result<Answering> {
        if self.peer.is_none() {
            return Err(Error::Protocol("it asked for credit without naming itself".to_owned()));
        }
        let store = self.shared.store.clone();
        let credits = self.credits.clone();
        Ok(Box::pin(async move {
            let ahead = credits.grant(credit, bytes, &store).await;
            replier.reply(Reply::Credit { ahead }, Vec::new()).await;
        }))
    }

    fn on_push(&mut self, credit: u64, parcel: Parcel, frames: Vec<Frame>) -> Result<Answering> {
        let mismatch =
            || Error::Protocol("it pushed shards that do not match their credit".to_owned());

        let [frame] = <[Frame; 1]>::try_from(frames).map_err(|_| mismatch())?;
        let bytes = frame_bytes(&parcel).ok_or_else(mismatch)?;
        let spent = self.credits.spend(credit, bytes).filter(|_| frame.len() as u64 == bytes);
        let (room, took) = spent.ok_or_else(mismatch)?;
        if let Some(sender) = self.peer {
            self.shared.links.transfers.on_received(sender, bytes, took);
        }
        let job = self.shared.jobs.get(parcel.origin.job);
        let keeping = async move {
            if let Some(job) = job {
                job.endpoint.receiver.receive(parcel, frame).await;
            }
            drop(room);
        };
        let keeping = keeping.boxed().shared();
        self.pushes.retain(|push| push.peek().is_none());
        self.pushes.push(keeping.clone());
        Ok(keeping.boxed())
    }

    /// The sender seals its piece only after the reply, so a seal need not wait for this.
    fn on_share(&self, frame: SharedFrame, parcel: Parcel, replier: Replier) -> Result<Answering> {
        let (Some(sender), Some(bytes)) = (self.peer, frame_bytes(&parcel)) else {
            return Err(Error::Protocol("it shared empty shards, or has no name".to_owned()));
        };
        let job = self.shared.jobs.get(parcel.origin.job);
        let Some((job, frame)) = job.zip(self.shared.store.shared_frame(frame, bytes)) else {
            return Ok(replier.reply(Reply::Gone, Vec::new()).boxed());
        };
        self.shared.links.transfers.on_received(sender, bytes, None);
        Ok(Box::pin(async move {
            job.endpoint.receiver.receive(parcel, frame.into()).await;
            replier.reply(Reply::Done, Vec::new()).await;
        }))
    }
}

/// `None` if a shard is empty, since that would take memory that nothing accounts for.
fn frame_bytes(parcel: &Parcel) -> Option<u64> {
    let mut lengths = parcel.shards.iter().map(|header| header.bytes);
    lengths.try_fold(0u64, |sum, bytes| sum.checked_add(bytes).filter(|_| bytes > 0))
}

impl Drop for ServedComm {
    fn drop(&mut self) {
        if let Some(peer) = self.peer {
            self.shared.links.forget_served(peer, self.number);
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
