//! The owners of a job's exchanges, as the worker has them from the scheduler or from a peer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture, Shared};
use overhand_protocol::peer::{Reply, Request};
use overhand_protocol::worker::{Owners, OwnersSource};
use overhand_protocol::{ExchangeId, JobId};
use parking_lot::Mutex;

use crate::limits::{JOB_POLL, JOB_WAIT};
use crate::links::Links;

type Fetching = Shared<BoxFuture<'static, Option<Arc<Owners>>>>;

/// The latest of each exchange.
#[derive(Default)]
pub struct KnownOwners(Mutex<HashMap<ExchangeId, (u64, Fetching)>>);

impl KnownOwners {
    /// If a peer does not give the owners, `on_failure` is called before anybody hears so.
    pub fn insert(
        &self,
        job: JobId,
        exchange: ExchangeId,
        source: OwnersSource,
        links: Arc<Links>,
        on_failure: impl FnOnce() + Send + 'static,
    ) {
        let version = source.version();
        let fetching = match source {
            OwnersSource::Scheduler(owners) => future::ready(Some(owners)).boxed(),
            OwnersSource::Peer { holder, .. } => overhand_rt::spawn(async move {
                let request = Request::Owners { job, exchange, version };
                match async { links.get(&holder).await?.ask(request, Vec::new()).await }.await {
                    Ok((Reply::Owners(owners), _)) if owners.version == version => Some(owners),
                    _ => {
                        on_failure();
                        None
                    }
                }
            })
            .boxed(),
        };
        self.0.lock().insert(exchange, (version, fetching.shared()));
    }

    /// `None` if they cannot be had any more.
    pub async fn get(&self, exchange: ExchangeId, source: OwnersSource) -> Option<Arc<Owners>> {
        match source {
            OwnersSource::Scheduler(owners) => Some(owners),
            OwnersSource::Peer { version, .. } => self.wait_for(exchange, version).await,
        }
    }

    /// Waits a while for a version, since a peer's request can overtake the scheduler's word of it.
    pub async fn wait_for(&self, exchange: ExchangeId, version: u64) -> Option<Arc<Owners>> {
        let started = Instant::now();
        while started.elapsed() < JOB_WAIT {
            let latest = self.0.lock().get(&exchange).cloned();
            match latest {
                Some((known, fetching)) if known == version => return fetching.await,
                Some((known, _)) if known > version => break,
                _ => overhand_rt::sleep(JOB_POLL).await,
            }
        }
        None
    }
}
