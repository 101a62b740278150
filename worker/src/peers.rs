//! Answers the requests of other workers and of clients.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures_lite::{StreamExt, future};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use overhand_comm::{CommInfo, Connection, Error, Frame, Listener, Result};
use overhand_net::{Replier, Requests};
use overhand_protocol::peer::{Chunk, Parcel, Reply, Request};
use overhand_protocol::{RunId, WorkerId};
use parking_lot::Mutex;

use crate::credits::Credit;
use crate::limits::MAX_OPEN_REQUESTS;
use crate::node::Node;
use crate::spread;
use crate::store::{Stored, device_failure};

/// Serves until it is dropped, which ends every comm that it accepted.
pub async fn serve(node: Arc<Node>, listener: Box<dyn Listener>) {
    let (_serving, stopped) = async_channel::bounded::<()>(1);
    let mut number = 0;
    while let Ok(connection) = listener.accept().await {
        number += 1;
        let (node, stopped, peer) = (node.clone(), stopped.clone(), connection.info().peer.clone());
        overhand_rt::spawn(async move {
            let (alive, evicted) = async_channel::bounded(1);
            let mut comm = Comm {
                node,
                number,
                alive: Some(alive),
                sender: None,
                credits: Arc::default(),
                credits_made: 0,
            };
            let ended = async {
                let _ = future::or(stopped.recv(), evicted.recv()).await;
                Ok(())
            };
            match future::or(ended, comm.serve(connection)).await {
                Err(error @ (Error::Protocol(_) | Error::TooLarge(_))) => {
                    tracing::warn!("dropped the peer at {peer}: {error}")
                }
                outcome => tracing::debug!("the comm from {peer} has ended: {outcome:?}"),
            }
        })
        .detach();
    }
}

/// One peer's comm. Its credits return to the pool with it.
struct Comm {
    node: Arc<Node>,
    number: u64,
    /// Goes to the node once the peer has named itself, so that its eviction ends the comm.
    alive: Option<async_channel::Sender<()>>,
    sender: Option<WorkerId>,
    credits: Arc<Mutex<HashMap<u64, (Credit, Instant)>>>,
    credits_made: u64,
}

impl Comm {
    async fn serve(&mut self, connection: Connection) -> Result<()> {
        let mut requests = Requests::new(connection).await?;
        // Requests that wait must not hold up the pushes that would free their credit.
        let mut open = FuturesUnordered::new();
        loop {
            let (request, frames, replier) = alongside(&mut open, requests.next()).await?;
            if open.len() + self.credits.lock().len() > MAX_OPEN_REQUESTS {
                return Err(Error::TooLarge(format!(
                    "it has over {MAX_OPEN_REQUESTS} open requests"
                )));
            }
            match request {
                Request::Reserve { from, bytes } => open.push(self.reserve(from, bytes, replier)?),
                // The seal that follows is answered only once this is stored.
                Request::Push(credit, parcel) => {
                    alongside(&mut open, self.push(credit, parcel, frames)).await?
                }
                Request::Seal(seal) => {
                    let stored = self.node.job(seal.origin.job).is_some_and(|job| job.seal(&seal));
                    open.push(Box::pin(
                        replier.reply(if stored { Reply::Done } else { Reply::Gone }, Vec::new()),
                    ));
                }
                Request::Fetch(from, results) => {
                    let asker = from.map(|worker| (worker, requests.info().clone()));
                    open.push(Box::pin(fetch(self.node.clone(), asker, results, replier)));
                }
                Request::Put(chunk) => {
                    open.push(Box::pin(put(self.node.clone(), chunk, frames, replier)))
                }
                Request::Transfers => open.push(Box::pin(
                    replier.reply(Reply::Transfers(self.node.transfers.log(false)), Vec::new()),
                )),
            }
        }
    }

    fn reserve(
        &mut self,
        from: WorkerId,
        bytes: u64,
        replier: Replier,
    ) -> Result<BoxFuture<'static, ()>> {
        if let Some(alive) = self.alive.take() {
            self.sender = Some(from);
            self.node.senders.insert((from, self.number), alive);
        }
        if self.node.is_gone(from) {
            return Err(Error::PeerLost("it has been evicted".to_owned()));
        }
        self.credits_made += 1;
        let (pool, credits, number) =
            (self.node.site.credits.clone(), self.credits.clone(), self.credits_made);
        Ok(Box::pin(async move {
            let credit = pool.reserve(bytes).await;
            credits.lock().insert(number, (credit, Instant::now()));
            replier.reply(Reply::Credit(number), Vec::new()).await;
        }))
    }

    async fn push(&self, credit: u64, parcel: Parcel, frames: Vec<Frame>) -> Result<()> {
        let credit = self.credits.lock().remove(&credit);
        let listed =
            parcel.shards.iter().fold(0u64, |sum, (_, _, bytes)| sum.saturating_add(*bytes));
        match (credit, <[Frame; 1]>::try_from(frames)) {
            (Some((credit, granted)), Ok([frame]))
                if credit.bytes == listed && frame.len() as u64 == listed =>
            {
                self.sender.inspect(|sender| {
                    self.node.transfers.received(*sender, listed, Some(granted.elapsed()))
                });
                if let Some(job) = self.node.job(parcel.origin.job) {
                    job.receive(&self.node, parcel, frame).await;
                }
                Ok(())
            }
            _ => Err(Error::Protocol("it pushed shards that do not match their credit".to_owned())),
        }
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        self.sender.inspect(|sender| drop(self.node.senders.remove(&(*sender, self.number))));
    }
}

/// Waits for `main`, and meanwhile moves the open requests on.
async fn alongside<T>(
    open: &mut FuturesUnordered<BoxFuture<'static, ()>>,
    main: impl Future<Output = T>,
) -> T {
    let others = async {
        while open.next().await.is_some() {}
        future::pending().await
    };
    future::or(others, main).await
}

async fn put(node: Arc<Node>, chunk: Chunk, mut frames: Vec<Frame>, replier: Replier) {
    let received = async {
        let bytes = frames.pop().unwrap_or_default().into_host().await.map_err(device_failure)?;
        spread::receive(&node, chunk, bytes).await
    };
    let reply = match received.await {
        Ok(()) => Reply::Done,
        Err(failure) if failure.worker.is_some() => Reply::Failed(failure),
        Err(failure) => Reply::Failed(failure.on(&node.site.name)),
    };
    replier.reply(reply, Vec::new()).await;
}

async fn fetch(
    node: Arc<Node>,
    asker: Option<(WorkerId, CommInfo)>,
    results: Vec<RunId>,
    replier: Replier,
) {
    let found: Option<Vec<Stored>> = results
        .iter()
        .map(|result| node.results.get(result).map(|stored| stored.clone()))
        .collect();
    let Some(found) = found else { return replier.reply(Reply::Gone, Vec::new()).await };
    asker.inspect(|(worker, comm)| {
        node.transfers.sent(
            *worker,
            comm.path(),
            found.iter().map(|stored| stored.len() as u64).sum(),
        )
    });
    let in_memory = found.iter().all(|stored| matches!(stored, Stored::Memory(_)));
    let load = move || found.iter().map(Stored::load).collect();
    match if in_memory { load() } else { node.site.spilling.run(load).await } {
        Ok(frames) => replier.reply(Reply::Done, frames).await,
        Err(failure) => replier.reply(Reply::Failed(failure.on(&node.site.name)), Vec::new()).await,
    }
}
