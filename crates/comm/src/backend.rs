//! The traits by which a backend makes comms.

use async_trait::async_trait;

use crate::{Address, Connection, Result};

/// Accepts comms at one address, until it is dropped.
#[async_trait]
pub trait Listener: Send + Sync {
    /// The address, with the port that was really bound.
    fn address(&self) -> &Address;

    /// The next peer that completed its handshake. Dropping the future loses none.
    async fn accept(&self) -> Result<Connection>;
}

/// Makes comms.
#[async_trait]
pub trait Connector: Send + Sync {
    /// Makes one attempt, which fails with `Unreachable` if another might work. Dropping the future
    /// abandons it.
    async fn connect(&self, address: &Address) -> Result<Connection>;
}

/// Everything that an address scheme stands for.
#[async_trait]
pub trait Backend: Connector {
    /// Starts to listen. Dropping the future leaves nothing bound.
    async fn listen(&self, address: &Address) -> Result<Box<dyn Listener>>;
}
