//! One link for each peer, dialled on first use and again after it fails. A pool of [shared](Pool::sharing)
//! comms also adopts those that its peers have dialled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_lock::{Semaphore, SemaphoreGuardArc};
use dashmap::DashMap;
use futures_channel::oneshot;
use futures_lite::future;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use overhand_comm::{Address, Connection, Error, Result};
use overhand_rt::{CancelOnDrop, CancelToken};
use parking_lot::Mutex;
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

/// Gives a value to a task that waits for it. Whoever takes the sender first has the only turn.
type Handover<T> = Arc<Mutex<Option<oneshot::Sender<T>>>>;

/// Makes a link of a comm that has been dialled, given why that was over TCP if UCX was wanted.
type MakeLink<T> =
    Arc<dyn Fn(Connection, Option<String>) -> BoxFuture<'static, Result<T>> + Send + Sync>;

struct Entry<Request, Reply> {
    link: Dial<Link<Request, Reply>>,
    /// Ends a dial that is under way when the entry goes.
    dialling: Option<CancelOnDrop>,
    /// While the dial waits for its turn, this gives it a link in place of its own.
    unbegun: Handover<Link<Request, Reply>>,
    history: UcxHistory,
    last_used: Instant,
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
    make_link: Option<MakeLink<Link<Request, Reply>>>,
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
            make_link: None,
            entries: DashMap::new(),
        }
    }

    /// Has the log name the worker whose links these are.
    #[doc(hidden)]
    pub fn of_worker(self, name: Arc<str>) -> Self {
        Self { worker: Some(name), ..self }
    }

    /// Has `make_link` turn each dialled comm into a [`Duplex`](crate::Duplex), and give its link.
    #[doc(hidden)]
    pub fn sharing(
        self,
        make_link: impl Fn(
            Connection,
            Option<String>,
        ) -> BoxFuture<'static, Result<Link<Request, Reply>>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { make_link: Some(Arc::new(make_link)), ..self }
    }

    /// The link to a peer. Callers share one dial, which goes on if they drop their futures.
    pub async fn get(&self, address: &Address) -> Result<Arc<Link<Request, Reply>>> {
        let link = {
            let mut entry = self
                .entries
                .entry(address.clone())
                .or_insert_with(|| self.dial(address, UcxHistory::default(), self.patience));
            if let Some(history) = self.history_if_failed(address, &entry) {
                *entry = self.dial(address, history, self.patience / REDIAL_SHARE);
            }
            entry.last_used = Instant::now();
            entry.link.clone()
        };
        link.await
    }

    fn history_if_failed(
        &self,
        address: &Address,
        entry: &Entry<Request, Reply>,
    ) -> Option<UcxHistory> {
        let (error, on_ucx) = match entry.link.clone().now_or_never()? {
            Ok(link) => (link.failure()?, link.info().transport == "ucx"),
            Err(error) => (error, false),
        };
        tracing::debug!(worker = self.worker.as_deref(), peer = %address, %error, "a link has ended");
        let mut history = entry.history.clone();
        if on_ucx && self.registry.fallback {
            history.on_failure(&error);
            if history.fallback.is_some() {
                tracing::warn!("using TCP instead of UCX to {address}: {error}");
            }
        }
        Some(history)
    }

    /// Offers the link of a comm that the peer has dialled. If both have dialled at once, exactly one of
    /// the two `yields`, and its own comm closes once its present users are done.
    #[doc(hidden)]
    pub fn adopt(&self, address: &Address, link: Link<Request, Reply>, yields: bool) {
        let on_ucx = link.info().transport == "ucx";
        let adopted = |link, dialling, history| Entry {
            link: future::ready(Ok(Arc::new(link))).boxed().shared(),
            dialling,
            unbegun: Arc::default(),
            history,
            last_used: Instant::now(),
        };
        let mut entry = match self.entries.entry(address.clone()) {
            dashmap::Entry::Vacant(place) => {
                return drop(place.insert(adopted(link, None, UcxHistory::default())));
            }
            dashmap::Entry::Occupied(entry) => entry.into_ref(),
        };
        let after_failure = self.history_if_failed(address, &entry);
        let has_failed = after_failure.is_some();
        let history = after_failure.unwrap_or_else(|| entry.history.clone());
        if on_ucx && history.fallback.is_some() {
            return;
        }
        let unbegun = entry.unbegun.lock().take();
        if let Some(dial) = unbegun.filter(|_| !has_failed) {
            return drop(dial.send(link));
        }
        // A peer that has given UCX up adopts no comm over it, so both must settle on the peer's.
        let is_unwanted = matches!(entry.link.clone().now_or_never(), Some(Ok(own))
            if own.is_peer_done() || own.info().transport == "ucx" && link.info().fallback.is_some());
        if yields || has_failed || is_unwanted || entry.dialling.is_none() {
            *entry = adopted(link, entry.dialling.take(), history);
        }
    }

    /// Lets go of the links that nobody has asked for in this time, and that nobody holds.
    #[doc(hidden)]
    pub fn release_idle(&self, time: Duration) {
        let is_unused =
            |link: Result<Arc<_>>| link.ok().is_none_or(|link| Arc::strong_count(&link) <= 2);
        self.entries.retain(|_, entry| {
            entry.last_used.elapsed() < time
                || !entry.link.clone().now_or_never().is_some_and(is_unused)
        });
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
        let (offer, mut offered) = oneshot::channel();
        let unbegun = Arc::new(Mutex::new(Some(offer)));
        let begin = unbegun.clone();
        let make_link = self.make_link.clone();
        let dial = async move {
            let turn = future::or(wait_for_turn(&turns).map(Ok), (&mut offered).map(Err)).await;
            let turn = match turn {
                Ok(turn) if begin.lock().take().is_some() => turn,
                Ok(_) => return offered.await.map_err(|_| Error::Aborted),
                Err(adopted) => return adopted.map_err(|_| Error::Aborted),
            };
            let give_way = async move {
                overhand_rt::sleep(DIAL_TURN).await;
                drop(turn);
                future::pending().await
            };
            let connection = future::or(registry.connect(&address, patience), give_way).await?;
            let transport = &connection.info().transport;
            tracing::debug!(worker = worker.as_deref(), peer, transport, "a link is up");
            match make_link {
                Some(make_link) => make_link(connection, fallback).await,
                None => Ok(Link::new(connection, fallback)),
            }
        };
        let link = overhand_rt::spawn(async move {
            evicted.run_until_cancelled(dial).await.ok_or(Error::Aborted)?.map(Arc::new)
        });
        Entry {
            link: link.boxed().shared(),
            dialling: Some(dialling),
            unbegun,
            history,
            last_used: Instant::now(),
        }
    }
}

async fn wait_for_turn(turns: &Arc<Semaphore>) -> SemaphoreGuardArc {
    if let Some(turn) = turns.try_acquire_arc() {
        return turn;
    }
    // All workers list their peers in the same order, and must not all dial the same one.
    overhand_rt::sleep(Duration::from_micros(fastrand::u64(..2000))).await;
    turns.acquire_arc().await
}
