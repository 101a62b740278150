//! What goes into the core, and what comes out.

use overhand_protocol::WorkerId;
use overhand_protocol::client::{FromClient, ToClient};
use overhand_protocol::worker::{FromWorker, ToWorker, WorkerInfo};

/// Names a client until it leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// A client's question that is answered later.
pub struct Asker {
    pub client: ClientId,
    pub number: u64,
}

/// Something that has happened.
#[derive(Debug, Clone)]
pub enum Event {
    /// A worker has said hello.
    WorkerJoined(WorkerId, Box<WorkerInfo>),
    /// A worker's comm has ended.
    WorkerLeft {
        /// The worker.
        worker: WorkerId,
        /// Why, for the log.
        cause: String,
    },
    /// A worker's message.
    Worker(WorkerId, FromWorker),
    /// A client has exited, or has closed its comm.
    ClientLeft(ClientId),
    /// A client's comm has been given up, because the client was silent. It may come back.
    ClientCutOff(ClientId),
    /// A client's message.
    Client(ClientId, FromClient),
    /// Time has passed.
    Tick,
}

/// Something to do.
#[derive(Debug, Clone)]
pub enum Instruction {
    /// Send to a worker.
    Worker(WorkerId, ToWorker),
    /// Send to a client.
    Client(ClientId, ToClient),
    /// Close a worker's comm.
    Disconnect(WorkerId),
    /// Close every comm, and stop.
    Exit,
}
