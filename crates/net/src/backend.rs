//! The built-in backends. Each makes its comms on a socket, in the same steps.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;

use overhand_comm::handshake::{self, Greeted, PeerInfo, Side};
use overhand_comm::{
    Address, CommInfo, Connection, Connector, Error, Result, Role, Stream, async_trait, session,
};
use overhand_rt::TcpStream;
use parking_lot::Mutex;

use crate::Settings;
use crate::upgrade::{Outcome, Upgrader};

/// Reasons for a fallback that are remembered, so that each is a warning only once.
const MAX_REMEMBERED_REASONS: usize = 64;

#[derive(Clone)]
pub struct SocketBackend(Arc<Shared>);

struct Shared {
    scheme: &'static str,
    role: Role,
    settings: Settings,
    upgrader: Option<Upgrader>,
    warned: Mutex<HashSet<String>>,
}

/// A socket whose peer has proved the token.
pub struct Authenticated {
    greeted: Greeted,
    local: SocketAddr,
    peer: SocketAddr,
}

impl SocketBackend {
    pub fn new(scheme: &'static str, role: Role, settings: Settings) -> Self {
        let upgrader = (scheme == "ucx").then(|| Upgrader::new(&settings));
        Self(Arc::new(Shared { scheme, role, settings, upgrader, warned: Mutex::default() }))
    }

    pub fn scheme(&self) -> &'static str {
        self.0.scheme
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn shared_memory_comms(&self) -> usize {
        self.0.upgrader.as_ref().map_or(0, Upgrader::shared_memory_comms)
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.0.upgrader.as_ref().map_or(0, Upgrader::pinned_bytes)
    }

    /// Takes a connected socket through TLS and the proofs of the token.
    pub async fn authenticate(&self, socket: TcpStream, side: Side) -> Result<Authenticated> {
        let Shared { role, settings, upgrader, .. } = &*self.0;
        let (local, peer) = socket.ends().map_err(|error| Error::Unreachable(error.to_string()))?;
        overhand_comm_tcp::tune(&socket, settings.limits.stall)?;
        let (stream, binding): (Box<dyn Stream>, _) = match &settings.tls {
            None => (Box::new(socket), None),
            Some(tls) => {
                let securing = tls.secure_and_bind(socket, side);
                let secured = overhand_rt::timeout(settings.limits.handshake_step, securing).await;
                let silent = Error::Unreachable("the peer was silent in the TLS handshake".into());
                let (stream, binding) = secured.ok_or(silent)??;
                (stream, Some(binding))
            }
        };
        let mut ours = PeerInfo::new(*role, settings.limits, upgrader.is_some());
        ours.upgrade_required = ours.upgrade && !settings.fallback;
        let device = settings.device.clone();
        let greeted =
            handshake::greet_bound(stream, binding, side, &settings.token, ours, device).await?;
        Ok(Authenticated { greeted, local, peer })
    }

    /// Starts the comm: on UCX if both sides want that and it works, and otherwise on the socket.
    pub async fn start(&self, authenticated: Authenticated) -> Result<Connection> {
        // Some UCX builds abort the process if an endpoint is closed while it is still connecting.
        // So these steps, which have deadlines, run to their end even if the caller gives up.
        let (backend, (done, connection)) = (self.clone(), futures_channel::oneshot::channel());
        overhand_rt::spawn(async move { _ = done.send(backend.upgrade(authenticated).await) })
            .detach();
        connection.await.unwrap_or(Err(Error::Aborted))
    }

    async fn upgrade(&self, authenticated: Authenticated) -> Result<Connection> {
        let Authenticated { mut greeted, local, peer } = authenticated;
        let Shared { scheme, settings, upgrader, .. } = &*self.0;
        let mut info = CommInfo::new(
            if settings.tls.is_some() { "tls" } else { "tcp" },
            Address::of_socket(scheme, local),
            Address::of_socket(scheme, peer),
            greeted.peer().role,
        );
        let outcome = match upgrader {
            Some(upgrader) if greeted.peer().upgrade => {
                upgrader.run(&mut greeted, local.ip(), peer.ip()).await?
            }
            Some(_) => Outcome::Stay("the peer uses tcp://".to_owned()),
            None if greeted.peer().upgrade_required => {
                Outcome::Stay("this side uses tcp://".to_owned())
            }
            None => return Ok(session::start(greeted, None, info)),
        };
        match outcome {
            Outcome::Move { path, lanes, device_lanes } => {
                info.transport = "ucx".to_owned();
                info.lanes = lanes;
                info.device_lanes = device_lanes;
                Ok(session::start(greeted, Some(path), info))
            }
            Outcome::Stay(reason)
                if !settings.fallback && upgrader.is_some() || greeted.peer().upgrade_required =>
            {
                Err(Error::Refused(format!(
                    "--no-fallback is set, and UCX cannot be used: {reason}"
                )))
            }
            Outcome::Stay(reason) => {
                let mut warned = self.0.warned.lock();
                if warned.len() < MAX_REMEMBERED_REASONS && warned.insert(reason.clone()) {
                    tracing::warn!("using TCP instead of UCX: {reason}");
                }
                info.fallback = Some(reason);
                Ok(session::start(greeted, None, info))
            }
        }
    }
}

#[async_trait]
impl Connector for SocketBackend {
    async fn connect(&self, address: &Address) -> Result<Connection> {
        let socket = overhand_comm_tcp::dial(address).await?;
        self.start(self.authenticate(socket, Side::Connector).await?).await
    }
}
