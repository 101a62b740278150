//! One link for each peer, dialled on first use and again after it fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_lock::Semaphore;
use dashmap::DashMap;
use futures_lite::future;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use overhand_comm::{Address, Error, Result};
use overhand_rt::{CancelOnDrop, CancelToken};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Link, Registry};

/// If every worker of a large cluster dialled all others at once, the probes would take gigabytes,
/// and every handshake would be slow enough to miss its deadline.
const DIALS_AT_ONCE: usize = 4;
/// A peer that does not answer holds up the other dials for no longer than this.
const DIAL_TURN: Duration = Duration::from_secs(5);

/// A peer whose link has just failed gets this share of the patience, so a cut is soon certain.
const REDIAL_SHARE: u32 = 4;

/// What a dial over UCX gets besides its patience: the time to find that only the socket works.
const FALLBACK_TIME: Duration = Duration::from_secs(3);

/// Two failures of UCX that are further apart than this are taken for separate accidents.
const FAILURE_MEMORY: Duration = Duration::from_secs(300);

type Dial<T> = Shared<BoxFuture<'static, Result<Arc<T>>>>;

struct Entry<Request, Reply> {
    link: Dial<Link<Request, Reply>>,
    /// Ends a dial that is under way when the entry goes.
    _dialling: CancelOnDrop,
    history: UcxHistory,
}

/// How UCX has fared on the earlier links to one peer.
#[derive(Clone, Default)]
struct UcxHistory {
    last_failure: Option<Instant>,
    /// Why links are now dialled over TCP.
    fallback: Option<String>,
}

impl UcxHistory {
    /// A handshake's probe cannot find a fault that shows only under load. So UCX is given up once it
    /// has stalled while its socket lived, or has failed twice in a short time.
    fn on_failure(&mut self, error: &Error) {
        if matches!(error, Error::Stalled(_)) {
            self.fallback = Some("UCX stalled on an earlier link to the peer".to_owned());
        } else if self.last_failure.is_some_and(|last| last.elapsed() < FAILURE_MEMORY) {
            self.fallback = Some("UCX failed on two earlier links to the peer".to_owned());
        }
        self.last_failure = Some(Instant::now());
    }
}

/// Links to peers, by address.
pub struct Pool<Request, Reply> {
    /// The worker whose links these are, for the log. A client has no name.
    worker: Option<Arc<str>>,
    registry: Registry,
    patience: Duration,
    turns: Arc<Semaphore>,
    entries: DashMap<Address, Entry<Request, Reply>>,
}

impl<Request, Reply> Pool<Request, Reply>
where
    Request: Serialize + 'static,
    Reply: DeserializeOwned + Send + 'static,
{
    /// A pool whose dials go on for `patience`.
    pub fn new(registry: Registry, patience: Duration) -> Self {
        Self {
            worker: None,
            registry,
            patience,
            turns: Arc::new(Semaphore::new(DIALS_AT_ONCE)),
            entries: DashMap::new(),
        }
    }

    /// Has the log name the worker whose links these are.
    #[doc(hidden)]
    pub fn of_worker(self, name: Arc<str>) -> Self {
        Self { worker: Some(name), ..self }
    }

    /// The link to a peer. Callers share one dial, which goes on if they drop their futures.
    pub async fn get(&self, address: &Address) -> Result<Arc<Link<Request, Reply>>> {
        let link = {
            let mut entry = self
                .entries
                .entry(address.clone())
                .or_insert_with(|| self.dial(address, UcxHistory::default(), self.patience));
            let failure = match entry.link.clone().now_or_never() {
                Some(Ok(link)) => {
                    link.failure().map(|error| (error, link.info().transport == "ucx"))
                }
                Some(Err(error)) => Some((error, false)),
                None => None,
            };
            if let Some((error, on_ucx)) = failure {
                tracing::debug!(worker = self.worker.as_deref(), peer = %address, %error, "a link has ended");
                let mut history = entry.history.clone();
                if on_ucx && self.registry.fallback {
                    history.on_failure(&error);
                    if history.fallback.is_some() {
                        tracing::warn!("using TCP instead of UCX to {address}: {error}");
                    }
                }
                *entry = self.dial(address, history, self.patience / REDIAL_SHARE);
            }
            entry.link.clone()
        };
        link.await
    }

    /// Ends the link to a peer that is known to be gone, and fails all calls on it.
    pub fn evict(&self, address: &Address) {
        if let Some((_, entry)) = self.entries.remove(address) {
            tracing::debug!(worker = self.worker.as_deref(), peer = %address, "a link is cut");
            overhand_rt::spawn(entry.link.map(|link| _ = link.inspect(|link| link.abort())))
                .detach();
        }
    }

    /// Lets the link to a peer end once its present users are done with it.
    pub fn release(&self, address: &Address) {
        self.entries.remove_if(address, |_, entry| entry.link.peek().is_some());
    }

    fn dial(
        &self,
        address: &Address,
        history: UcxHistory,
        patience: Duration,
    ) -> Entry<Request, Reply> {
        let (registry, mut address) = (self.registry.clone(), address.clone());
        let fallback = history.fallback.clone();
        if fallback.is_some() {
            address.scheme = "tcp".to_owned();
        }
        let patience =
            if address.scheme == "ucx" { patience.saturating_add(FALLBACK_TIME) } else { patience };
        let evicted = CancelToken::new();
        let dialling = evicted.cancel_on_drop();
        let (turns, worker, peer) = (self.turns.clone(), self.worker.clone(), address.to_string());
        tracing::debug!(worker = worker.as_deref(), peer, "a link is being dialled");
        let dial = async move {
            let turn = match turns.try_acquire_arc() {
                Some(turn) => turn,
                None => {
                    // All workers list their peers in the same order, and must not all dial the same one.
                    overhand_rt::sleep(Duration::from_micros(fastrand::u64(..2000))).await;
                    turns.acquire_arc().await
                }
            };
            let give_way = async move {
                overhand_rt::sleep(DIAL_TURN).await;
                drop(turn);
                future::pending().await
            };
            future::or(registry.connect(&address, patience), give_way).await
        };
        let link = overhand_rt::spawn(async move {
            let connection = evicted.run_until_cancelled(dial).await.ok_or(Error::Aborted)??;
            let transport = &connection.info().transport;
            tracing::debug!(worker = worker.as_deref(), peer, transport, "a link is up");
            Ok(Arc::new(Link::new(connection, fallback)))
        });
        Entry { link: link.boxed().shared(), _dialling: dialling, history }
    }
}
