//! Accepts sockets, and runs each handshake in its own task so that none can hold up another.

use std::net::SocketAddr;
use std::time::Duration;

use async_channel::{Receiver, Sender};
use futures_lite::{AsyncWriteExt, future};
use overhand_comm::handshake::{self, Side};
use overhand_comm::{Address, Backend, Connection, Error, Listener, Result, async_trait};
use overhand_rt::{Task, TcpListener, TcpStream};
use rustix::process::{Resource, getrlimit};

use crate::backend::SocketBackend;
use crate::pending::{PendingHandshakes, Place};

/// The pause after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

struct SocketListener {
    address: Address,
    ready: Receiver<Connection>,
    _accepting: Task<()>,
}

#[async_trait]
impl Backend for SocketBackend {
    async fn listen(&self, address: &Address) -> Result<Box<dyn Listener>> {
        let socket = overhand_comm_tcp::bind(address).await?;
        let bound = socket.local_addr().map_err(|error| Error::Config(error.to_string()))?;
        let address = Address::of_socket(self.scheme(), bound);
        Ok(Box::new(SocketListener::start(self.clone(), socket, address)))
    }
}

impl SocketListener {
    fn start(backend: SocketBackend, socket: TcpListener, address: Address) -> Self {
        let (sender, ready) = async_channel::bounded(1);
        Self { address, ready, _accepting: overhand_rt::spawn(accept(backend, socket, sender)) }
    }
}

#[async_trait]
impl Listener for SocketListener {
    fn address(&self) -> &Address {
        &self.address
    }

    async fn accept(&self) -> Result<Connection> {
        self.ready.recv().await.map_err(|_| Error::Aborted)
    }
}

async fn accept(backend: SocketBackend, listener: TcpListener, ready: Sender<Connection>) {
    // Strangers must not take every descriptor either.
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |most| most as usize);
    let limit = backend.settings().limits.pending_handshakes.min(descriptors / 2);
    let pending = PendingHandshakes::new(limit);
    loop {
        let mut socket = match listener.accept().await {
            Ok(socket) => socket,
            Err(error) => {
                tracing::warn!("a connection cannot be accepted: {error}");
                overhand_rt::sleep(ACCEPT_BACKOFF).await;
                continue;
            }
        };
        let Ok((_, peer)) = socket.ends() else { continue };
        let Some(mut place) = pending.admit(peer.ip()) else {
            // A TLS client would take the words for a refusal. It retries after a hang-up too.
            if backend.settings().tls.is_none() {
                future::poll_once(socket.write_all(&handshake::busy(limit))).await;
            }
            continue;
        };
        let (backend, ready) = (backend.clone(), ready.clone());
        overhand_rt::spawn(async move {
            let serve = async {
                match establish(&backend, socket, &mut place).await {
                    Ok(connection) => _ = ready.send(connection).await,
                    Err(error) => log_failure(peer, &error),
                }
            };
            future::or(serve, ready.closed()).await;
        })
        .detach();
        // In a flood, the handshakes must get their turns before they are the oldest.
        overhand_rt::yield_now().await;
    }
}

fn log_failure(peer: SocketAddr, error: &Error) {
    match error {
        Error::Aborted => tracing::debug!("dropped the peer at {peer} for a newer one"),
        // Port checks and clients that give up are no cause for alarm.
        Error::Unreachable(_) => tracing::info!("dropped the peer at {peer}: {error}"),
        _ => tracing::warn!("dropped the peer at {peer}: {error}"),
    }
}

/// Fails with `Aborted` if the place goes to a newcomer first.
async fn establish(
    backend: &SocketBackend,
    socket: TcpStream,
    place: &mut Place,
) -> Result<Connection> {
    let evicted = async {
        place.evicted().await;
        Err(Error::Aborted)
    };
    let authenticated = future::or(backend.authenticate(socket, Side::Listener), evicted).await?;
    place.keep();
    backend.start(authenticated).await
}
