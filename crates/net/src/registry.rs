//! Finds the backend for an address, and retries connects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use overhand_comm::{
    Address, Backend, Connection, Connector, Error, Limits, Listener, Result, Role, async_trait,
};

use crate::Settings;
use crate::backend::SocketBackend;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

/// The backends that a process can use, by scheme. Clones share them.
#[derive(Clone, Default)]
pub struct Registry {
    backends: BTreeMap<String, Arc<dyn Backend>>,
    pub(crate) fallback: bool,
    limits: Limits,
    /// The built-in `ucx` backend, to count its comms.
    ucx: Option<SocketBackend>,
}

#[async_trait]
impl Connector for Registry {
    async fn connect(&self, address: &Address) -> Result<Connection> {
        self.backend(address)?.connect(address).await
    }
}

#[async_trait]
impl Backend for Registry {
    async fn listen(&self, address: &Address) -> Result<Box<dyn Listener>> {
        self.backend(address)?.listen(address).await
    }
}

impl Registry {
    /// A registry of `ucx` and `tcp`, or of `tls` alone.
    pub fn new(role: Role, settings: &Settings) -> Self {
        let schemes: &[_] = if settings.tls.is_some() { &["tls"] } else { &["ucx", "tcp"] };
        let mut registry =
            Self { fallback: settings.fallback, limits: settings.limits, ..Self::default() };
        for scheme in schemes {
            let backend = SocketBackend::new(scheme, role, settings.clone());
            registry.ucx = registry.ucx.or((*scheme == "ucx").then(|| backend.clone()));
            registry.register(scheme, backend);
        }
        registry
    }

    /// How long a comm may make no progress.
    pub fn comm_timeout(&self) -> Duration {
        self.limits.stall
    }

    /// How many comms use UCX's shared memory now.
    pub fn shared_memory_comms(&self) -> usize {
        self.ucx.as_ref().map_or(0, SocketBackend::shared_memory_comms)
    }

    /// The memory that RDMA has pinned now.
    #[doc(hidden)]
    pub fn pinned_bytes(&self) -> u64 {
        self.ucx.as_ref().map_or(0, SocketBackend::pinned_bytes)
    }

    /// Adds a backend, or replaces the one that has its scheme.
    pub fn register(&mut self, scheme: &str, backend: impl Backend + 'static) {
        self.backends.insert(scheme.to_owned(), Arc::new(backend));
    }

    /// Connects, trying again with jittered backoff for `patience`. A refusal is final at once.
    /// Dropping the future abandons the attempt.
    pub async fn connect(&self, address: &Address, patience: Duration) -> Result<Connection> {
        let backend = self.backend(address)?;
        let started = Instant::now();
        let mut cause = "it did not answer".to_owned();
        let attempts = async {
            let mut pause = FIRST_RETRY;
            loop {
                match backend.connect(address).await {
                    Err(Error::Unreachable(why)) => cause = why,
                    outcome => return outcome,
                }
                overhand_rt::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
                pause = LONGEST_RETRY.min(pause * 2);
            }
        };
        overhand_rt::timeout(patience, attempts).await.unwrap_or_else(|| {
            let seconds = started.elapsed().as_secs_f64();
            Err(Error::Unreachable(format!("{cause}; gave up after {seconds:.0} s")))
        })
    }

    /// Fails unless the address has a scheme that this process may use.
    pub fn check(&self, address: &Address) -> Result<()> {
        self.backend(address).map(drop)
    }

    fn backend(&self, address: &Address) -> Result<&dyn Backend> {
        self.backends.get(&address.scheme).map(Arc::as_ref).ok_or_else(|| {
            let known = Vec::from_iter(self.backends.keys().map(|scheme| format!("{scheme}://")));
            Error::Config(match address.scheme.as_str() {
                "tls" => "tls:// needs --tls-ca-file and --tls-cert".to_owned(),
                _ if known == ["tls://"] => format!("{address} is not encrypted; use tls://"),
                other => format!("{other}:// is not a known protocol; use {}", known.join(" or ")),
            })
        })
    }
}
