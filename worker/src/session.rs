//! A worker's life: it joins its scheduler, serves it, and joins again, clean, if it is lost.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future;
use overhand_comm::{Address, Backend, CommInfo, Connection, Error, Listener, Message, Reader};
use overhand_net::{Outbox, Registry, scheduler_file};
use overhand_process::MIN_MEMORY_BYTES;
use overhand_protocol::overview::Vitals;
use overhand_protocol::worker::{FromWorker, ToWorker, WorkerInfo};
use overhand_protocol::{Failure, Hello, Resources, code};
use parking_lot::Mutex;

use crate::accelerator::Accelerator;
use crate::allocator::{self, Thrift};
use crate::compute::Compute;
use crate::credits::Credits;
use crate::limits::{Budget, REJOIN_PAUSE};
use crate::node::{Node, Site};
use crate::spill::SpillFolder;
use crate::store::Memory;
use crate::{Functions, peers};

/// Where a worker finds its scheduler.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Scheduler {
    /// At an address.
    Address(Address),
    /// In a scheduler file, which is read again for each attempt.
    File(PathBuf),
}

/// How a worker behaves.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Where its scheduler is.
    pub scheduler: Scheduler,
    /// Unique in the cluster. By default the machine's name and the process id.
    pub name: String,
    /// Its compute threads. By default one for each CPU.
    pub nthreads: usize,
    /// In bytes. By default 80% of what the process may use.
    pub memory_limit: u64,
    /// What tasks can ask for, such as `GPU=1`.
    pub resources: Resources,
    /// The scheme to listen with. By default the scheduler's.
    pub protocol: Option<String>,
    /// The host to listen on. By default the one that reaches the scheduler.
    pub host: Option<String>,
    /// It listens on the first of these that is free. By default on any.
    pub ports: std::ops::RangeInclusive<u16>,
    /// What others dial, if not the address that it listens on.
    pub contact_address: Option<Address>,
    /// Where it spills. By default `TMPDIR`, else `/var/tmp`.
    pub local_directory: Option<PathBuf>,
    /// The most bytes that it spills.
    pub spill_limit: Option<u64>,
    /// How long it goes on without a scheduler. 60 s.
    pub death_timeout: Duration,
    /// How long it may take to hand its data over when it retires. 20 s.
    pub drain_timeout: Duration,
}

impl Options {
    /// The defaults, for a worker that has its machine to itself.
    pub fn new(scheduler: Scheduler) -> Self {
        Self {
            scheduler,
            name: format!("{}-{}", overhand_process::host_name(), std::process::id()),
            nthreads: overhand_process::cpus(),
            memory_limit: overhand_process::memory_bytes() / 5 * 4,
            resources: Resources::new(),
            protocol: None,
            host: None,
            ports: 0..=0,
            contact_address: None,
            local_directory: None,
            spill_limit: None,
            death_timeout: Duration::from_secs(60),
            drain_timeout: Duration::from_secs(20),
        }
    }
}

/// A worker. Dropping it ends its runs, and removes what it has spilled.
pub struct Worker {
    options: Options,
    site: Arc<Site>,
    node: Mutex<Option<Arc<Node>>>,
    /// Ends when the worker starts to retire.
    staying: async_channel::Receiver<()>,
}

/// Why a worker's time with a scheduler ended.
enum End {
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
        crate::bench::add_to(&mut functions, options.memory_limit);
        if options.memory_limit < MIN_MEMORY_BYTES {
            let [least, given] =
                [MIN_MEMORY_BYTES, options.memory_limit].map(overhand_process::format_bytes);
            let what = format!(
                "a worker needs at least {least}, and has {given}; raise --memory-limit, or start fewer"
            );
            return Err(Failure::new(code::CONFIG, what));
        }
        if let Some(folder) = &options.local_directory {
            let unusable = |error| {
                Failure::new(
                    code::CONFIG,
                    format!("{} cannot be spilled to: {error}", folder.display()),
                )
            };
            std::fs::create_dir_all(folder).map_err(unusable)?;
        }
        let threads = options.nthreads.max(1);
        let budget = Budget::new(options.memory_limit, threads);
        overhand_buffer::set_pool_limit(budget.pool_bytes as usize);
        allocator::at_least(if budget.is_tight { Thrift::Frugal } else { Thrift::Generous });
        let pool = |name, threads| {
            Compute::new(name, threads).map_err(|error| {
                Failure::new(code::CONFIG, format!("threads cannot be started: {error}"))
            })
        };
        let (stay, staying) = async_channel::bounded(1);
        let site = Site {
            name: options.name.clone(),
            threads,
            memory_limit: options.memory_limit,
            registry: registry.clone(),
            functions,
            accelerator,
            compute: pool("overhand-task", threads)?,
            spilling: pool("overhand-spill", 1)?,
            spill: SpillFolder::new(options.local_directory.clone(), options.spill_limit),
            memory: Memory::new(budget.store_bytes, registry),
            budget,
            credits: Credits::new(budget.credit_bytes),
            work: Credits::new(budget.work_bytes),
            staying: stay,
        };
        Ok(Self { options, site: Arc::new(site), node: Mutex::new(None), staying })
    }

    /// Serves until the cluster is shut down, or the worker has retired. It fails once it has had no
    /// scheduler for the death timeout, or is refused. Dropping the future leaves the cluster.
    pub async fn run(&self) -> Result<(), Failure> {
        let overdue = async {
            let _ = self.staying.recv().await;
            if self.node.lock().is_some() {
                let (name, timeout) = (&self.site.name, self.options.drain_timeout);
                overhand_rt::sleep(timeout).await;
                tracing::warn!(
                    "worker {name} leaves after {timeout:?}, with its data not all handed over"
                );
            }
            Ok(())
        };
        future::or(self.stay(), overdue).await
    }

    /// Has the worker hand its data to others. [`run`](Self::run) then returns, at the latest after
    /// the drain timeout.
    pub fn retire(&self) {
        self.node.lock().iter().for_each(|node| node.report(FromWorker::Leaving));
        self.staying.close();
    }

    async fn stay(&self) -> Result<(), Failure> {
        let mut alone_since = Instant::now();
        loop {
            let patience = self.options.death_timeout.saturating_sub(alone_since.elapsed());
            let end = self.serve(patience).await;
            self.leave(false);
            match end? {
                End::Stopped => return Ok(()),
                _ if self.staying.is_closed() => return Ok(()),
                End::NotAdmitted(why)
                    if alone_since.elapsed() + REJOIN_PAUSE >= self.options.death_timeout =>
                {
                    return Err(Failure::new(
                        code::REFUSED,
                        format!("the scheduler did not admit this worker: {why}"),
                    ));
                }
                End::NotAdmitted(why) => {
                    tracing::warn!("the scheduler did not admit this worker: {why}; trying again")
                }
                End::Lost(error) => {
                    tracing::warn!(
                        "worker {} lost its scheduler ({error}), and will try to join again",
                        self.site.name
                    );
                    alone_since = Instant::now();
                }
            }
            overhand_rt::sleep(REJOIN_PAUSE).await;
        }
    }

    /// Ends all jobs. With `discard_outputs` their files go too, since their client is gone.
    pub(crate) fn leave(&self, discard_outputs: bool) {
        self.node.lock().take().inspect(|node| node.end_all(discard_outputs));
    }

    async fn serve(&self, patience: Duration) -> Result<End, Failure> {
        let (scheduler, Connection { mut reader, mut writer }) = self.connect(patience).await?;
        let listener = self.listen(&scheduler, &reader.info().local).await?;
        let address = self.options.contact_address.clone().unwrap_or_else(|| {
            let is_wildcard = listener
                .address()
                .host
                .parse()
                .is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified());
            let host =
                if is_wildcard { &reader.info().local.host } else { &listener.address().host };
            Address { host: host.clone(), ..listener.address().clone() }
        });
        self.site.registry.check(&address)?;
        let hello = Message::new(
            &Hello::Worker(Box::new(self.info(address.clone(), reader.info()))),
            Vec::new(),
        )?;
        let answered = async {
            writer.write(hello).await?;
            read(&mut reader).await
        };
        let first = match answered.await {
            Ok(messages) => messages,
            Err(error) => return Ok(End::NotAdmitted(error.to_string())),
        };
        let (id, heartbeat) = match first.first() {
            Some(&ToWorker::Welcome(id, heartbeat)) => (id, heartbeat),
            Some(ToWorker::Refused(why)) => return Ok(End::NotAdmitted(why.clone())),
            _ => return Ok(End::NotAdmitted("it did not say welcome".to_owned())),
        };
        tracing::info!(
            "worker {} listens on {} and has joined {scheduler} over {}",
            self.site.name,
            listener.address(),
            reader.info().path()
        );
        let (outbox, writing) = Outbox::new(writer);
        let node = Node::new(id, self.site.clone(), outbox);
        *self.node.lock() = Some(node.clone());
        let _writing = overhand_rt::spawn(writing);
        let _serving = overhand_rt::spawn(peers::serve(node.clone(), listener));
        Ok(overhand_rt::spawn(future::or(obey(node.clone(), reader, first), beat(node, heartbeat)))
            .await)
    }

    async fn connect(&self, patience: Duration) -> Result<(Address, Connection), Failure> {
        let registry = &self.site.registry;
        let connected = match &self.options.scheduler {
            Scheduler::File(path) => scheduler_file::connect(registry, path, patience)
                .await
                .map_err(|error| (String::new(), error)),
            Scheduler::Address(address) => match registry.connect(address, patience).await {
                Ok(connection) => Ok((address.clone(), connection)),
                Err(error) => Err((format!(" at {address}"), error)),
            },
        };
        connected.map_err(|(place, error)| {
            let what = format!("cannot join the scheduler{place}: {error}");
            Failure::new(&Failure::from(error).code, what)
        })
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
            outcome = self.site.registry.listen(&Address::new(scheme, host, port)).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn info(&self, address: Address, to_scheduler: &CommInfo) -> WorkerInfo {
        // Only a comm of the listener's own scheme shows what links to it will be like.
        let (transport, fallback) = if address.scheme == to_scheduler.local.scheme {
            (to_scheduler.transport.clone(), to_scheduler.fallback.clone())
        } else {
            (address.scheme.clone(), None)
        };
        WorkerInfo {
            transport,
            fallback,
            name: self.site.name.clone(),
            address,
            pid: std::process::id(),
            device: self.site.accelerator.name.clone(),
            nthreads: self.site.threads as u32,
            memory_limit: self.options.memory_limit,
            resources: self.options.resources.clone(),
            functions: self.site.functions.names(),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.leave(false);
        self.site.spill.remove();
    }
}

async fn read(reader: &mut Reader) -> Result<Vec<ToWorker>, Error> {
    reader.read().await?.decode()
}

async fn obey(node: Arc<Node>, mut reader: Reader, mut messages: Vec<ToWorker>) -> End {
    while !node.obey(messages) {
        messages = match read(&mut reader).await {
            Ok(messages) => messages,
            Err(error) => return End::Lost(error),
        };
    }
    End::Stopped
}

async fn beat(node: Arc<Node>, interval: Duration) -> End {
    let mut told = (0, 0);
    loop {
        overhand_rt::sleep(interval.max(Duration::from_millis(10))).await;
        node.report(FromWorker::Heartbeat(node.site.memory.used_bytes()));
        let (bytes_on_disk, links) = (node.site.spill.used_bytes(), node.transfers.log(true));
        let bytes_on_device = node.site.accelerator.gpu().map_or(0, |gpu| gpu.used_bytes());
        if std::mem::replace(&mut told, (bytes_on_disk, bytes_on_device)) != told
            || !links.is_empty()
        {
            node.report(FromWorker::Vitals(Box::new(Vitals {
                bytes_on_disk,
                bytes_on_device,
                links,
            })));
        }
    }
}
