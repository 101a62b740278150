//! A worker's life: it joins its scheduler, serves it, and joins again, clean, if it is lost.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future;
use overhand_comm::{Address, Backend, CommInfo, Connection, Error, Listener, Message, Reader};
use overhand_net::{Outbox, Registry, scheduler_file};
use overhand_process::{MIN_MEMORY_BYTES, format_bytes};
use overhand_protocol::hello::{Hello, RELEASE};
use overhand_protocol::worker::{ToWorker, WorkerInfo};
use overhand_protocol::{Failure, Peer, code};
use overhand_rt::CancelToken;
use parking_lot::Mutex;

use super::driver::{Driver, Services};
use super::options::{Options, Scheduler};
use crate::accelerator::Accelerator;
use crate::limits::REJOIN_PAUSE;
use crate::peers;
use crate::run::{Compute, Functions, add_benchmarks, add_datasets, add_device_datasets};
use crate::store::{Budget, SpillFolder, Store};
use crate::threads::{COMPUTE_THREADS, ThreadPool};

/// A worker. Dropping it ends its runs, and removes what it has spilled.
pub struct Worker {
    options: Options,
    services: Services,
    /// While it belongs to a scheduler.
    driver: Mutex<Option<Arc<Driver>>>,
}

/// Why a session with a scheduler ended.
enum SessionEnd {
    Stopped,
    NotAdmitted(String),
    Lost(Error),
}

impl Worker {
    /// Starts the worker's threads. It can use any backend of the registry.
    pub fn new(
        registry: Registry,
        functions: Functions,
        options: Options,
    ) -> Result<Self, Failure> {
        Self::with_accelerator(registry, functions, options, Accelerator::none())
    }

    pub(crate) fn with_accelerator(
        registry: Registry,
        mut functions: Functions,
        options: Options,
        accelerator: Accelerator,
    ) -> Result<Self, Failure> {
        if options.memory_limit < MIN_MEMORY_BYTES {
            let [least, given] = [MIN_MEMORY_BYTES, options.memory_limit].map(format_bytes);
            let what = format!(
                "a worker needs at least {least}, and has {given}; raise --memory-limit, or start fewer"
            );
            return Err(Failure::new(code::CONFIG, what));
        }
        if let Some(folder) = &options.local_directory
            && let Err(error) = std::fs::create_dir_all(folder)
        {
            let what = format!("{} cannot be spilled to: {error}", folder.display());
            return Err(Failure::new(code::CONFIG, what));
        }
        add_benchmarks(&mut functions, options.memory_limit);
        add_datasets(&mut functions);
        add_device_datasets(&mut functions);
        let threads = options.nthreads.max(1);
        let budget = Budget::new(options.memory_limit, threads);
        let folder = SpillFolder::new(options.local_directory.clone(), options.spill_limit);
        let store = Store::new(budget, folder, accelerator.gpu().cloned(), registry.clone())?;
        let compute = Compute {
            worker_name: options.name.as_str().into(),
            threads: ThreadPool::new(COMPUTE_THREADS, threads)?,
            accelerator,
        };
        let services = Services {
            registry,
            store,
            compute: Arc::new(compute),
            functions: Arc::new(functions),
            retiring: CancelToken::new(),
            orphans: Arc::default(),
        };
        Ok(Self { options, services, driver: Mutex::new(None) })
    }

    /// Serves until the cluster is shut down, or the worker has retired. It fails once it has had no
    /// scheduler for the death timeout, or is refused. Dropping the future leaves the cluster.
    pub async fn run(&self) -> Result<(), Failure> {
        let overdue = async {
            self.services.retiring.cancelled().await;
            if self.driver.lock().is_some() {
                let Options { name, drain_timeout, .. } = &self.options;
                overhand_rt::sleep(*drain_timeout).await;
                tracing::warn!(
                    "worker {name} leaves after {drain_timeout:?}, with its data not all handed over"
                );
            }
            Ok(())
        };
        future::or(self.run_sessions(), overdue).await
    }

    /// Has the worker hand its data to others. [`run`](Self::run) then returns, at the latest after
    /// the drain timeout.
    pub fn retire(&self) {
        if let Some(driver) = &*self.driver.lock() {
            driver.ask_to_retire();
        }
        self.services.retiring.cancel();
    }

    async fn run_sessions(&self) -> Result<(), Failure> {
        let Options { name, death_timeout, .. } = &self.options;
        let mut alone_since = Instant::now();
        loop {
            let end = self.run_session(death_timeout.saturating_sub(alone_since.elapsed())).await;
            self.end_session();
            match end? {
                SessionEnd::Stopped => return Ok(()),
                _ if self.services.retiring.is_cancelled() => return Ok(()),
                SessionEnd::NotAdmitted(why) => {
                    let what = format!("the scheduler did not admit this worker: {why}");
                    if alone_since.elapsed() + REJOIN_PAUSE >= *death_timeout {
                        return Err(Failure::new(code::REFUSED, what));
                    }
                    tracing::warn!("{what}; trying again");
                }
                SessionEnd::Lost(error) => {
                    tracing::warn!(
                        "worker {name} lost its scheduler ({error}), and will try to join again"
                    );
                    alone_since = Instant::now();
                }
            }
            overhand_rt::sleep(REJOIN_PAUSE).await;
        }
    }

    /// Ends all jobs, since their client is gone, and removes the files of those with no finished part. It waits for the disk.
    pub(crate) fn abandon_jobs(&self) {
        self.end_session();
        self.services.orphans.release_all();
    }

    fn end_session(&self) {
        let driver = self.driver.lock().take();
        if let Some(driver) = driver {
            driver.end_all_jobs();
        }
    }

    async fn run_session(&self, patience: Duration) -> Result<SessionEnd, Failure> {
        let (scheduler, Connection { mut reader, mut writer }) = self.connect(patience).await?;
        let listener = self.listen(&scheduler, &reader.info().local).await?;
        let address = self.contact_address(listener.address(), &reader.info().local);
        self.services.registry.check(&address)?;
        let hello = Hello::from_worker(self.info(address.clone(), reader.info()));
        let hello = Message::new(&hello, Vec::new())?;
        let answered = async {
            writer.write(hello).await?;
            read_messages(&mut reader).await
        };
        let first = match answered.await {
            Ok(messages) => messages,
            Err(error) => return Ok(SessionEnd::NotAdmitted(error.to_string())),
        };
        let (id, heartbeat) = match first.first() {
            Some(&ToWorker::Welcome { id, heartbeat }) => (id, heartbeat),
            Some(ToWorker::Refused(why)) => return Err(Failure::new(code::REFUSED, why)),
            Some(ToWorker::NotAdmitted(why)) => return Ok(SessionEnd::NotAdmitted(why.clone())),
            _ => return Ok(SessionEnd::NotAdmitted("it did not say welcome".to_owned())),
        };
        tracing::info!(
            "worker {} listens on {} and has joined {scheduler} over {}",
            self.options.name,
            listener.address(),
            reader.info().path()
        );
        let (outbox, writing) = Outbox::new(writer);
        let driver = Driver::new(Peer { id, address }, self.services.clone(), outbox);
        *self.driver.lock() = Some(driver.clone());
        let _writing = overhand_rt::spawn(writing);
        let _serving = overhand_rt::spawn(peers::serve(driver.shared_with_peers(), listener));
        let session = async move {
            future::or(follow(&driver, reader, first), driver.send_heartbeats(heartbeat)).await
        };
        Ok(overhand_rt::spawn(session).await)
    }

    async fn connect(&self, patience: Duration) -> Result<(Address, Connection), Failure> {
        let registry = &self.services.registry;
        match &self.options.scheduler {
            Scheduler::File(path) => scheduler_file::connect(registry, path, patience)
                .await
                .map_err(|error| Failure::from(error).context("cannot join the scheduler")),
            Scheduler::Address(address) => {
                match registry.connect(address, patience).await {
                    Ok(connection) => Ok((address.clone(), connection)),
                    Err(error) => Err(Failure::from(error)
                        .context(format!("cannot join the scheduler at {address}"))),
                }
            }
        }
    }

    async fn listen(
        &self,
        scheduler: &Address,
        local: &Address,
    ) -> Result<Box<dyn Listener>, Error> {
        let scheme = self.options.protocol.as_ref().unwrap_or(&scheduler.scheme);
        let host = self.options.host.as_ref().unwrap_or(&local.host);
        let mut outcome = Err(Error::Config("--worker-port names no port".to_owned()));
        for port in self.options.ports.clone() {
            outcome = self.services.registry.listen(&Address::new(scheme, host, port)).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// What others dial. A listener on all interfaces is reached at the one that reaches the scheduler.
    fn contact_address(&self, listening: &Address, towards_scheduler: &Address) -> Address {
        if let Some(given) = &self.options.contact_address {
            return given.clone();
        }
        let mut address = listening.clone();
        if address.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified()) {
            address.host.clone_from(&towards_scheduler.host);
        }
        address
    }

    fn info(&self, address: Address, to_scheduler: &CommInfo) -> WorkerInfo {
        // Only a comm of the listener's own scheme shows what links to it will be like.
        let (transport, fallback) = if address.scheme == to_scheduler.local.scheme {
            (to_scheduler.transport.clone(), to_scheduler.fallback.clone())
        } else {
            (address.scheme.clone(), None)
        };
        let compute = &self.services.compute;
        WorkerInfo {
            transport,
            fallback,
            name: self.options.name.clone(),
            version: RELEASE.to_owned(),
            address,
            pid: std::process::id(),
            device: compute.accelerator.name.clone(),
            nthreads: compute.threads.len() as u32,
            memory_limit: self.options.memory_limit,
            resources: self.options.resources.clone(),
            functions: self.services.functions.names(),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end_session();
        self.services.store.remove_spill_folder();
    }
}

async fn read_messages(reader: &mut Reader) -> Result<Vec<ToWorker>, Error> {
    reader.read().await?.decode()
}

/// Passes the scheduler's messages to the driver, starting with those that are read already.
async fn follow(
    driver: &Arc<Driver>,
    mut reader: Reader,
    mut messages: Vec<ToWorker>,
) -> SessionEnd {
    while driver.on_messages(messages).is_continue() {
        messages = match read_messages(&mut reader).await {
            Ok(messages) => messages,
            Err(error) => return SessionEnd::Lost(error),
        };
    }
    SessionEnd::Stopped
}
