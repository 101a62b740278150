//! Overhand's worker: it runs tasks, holds their results, and exchanges shards with its peers.
//!
//! To run your own functions, build a worker binary that registers them:
//!
//! ```no_run
//! use overhand_worker::Functions;
//!
//! let mut functions = Functions::new();
//! functions.add("double", |call| call.returning(&(2 * call.args::<i64>()?)));
//! overhand_worker::main(functions);
//! ```

// Imports go down this list, and never up.
//
//   program      flags, and the launcher of processes
//   session      joins a scheduler, and drives the core
//   run, peers   the steps of tasks; the requests of other workers and of clients
//   jobs         what the worker has of each job
//   exchange     sends and receives shards
//   links, store comms with other workers; memory and spill files
//   core         the pure state machines
mod accelerator;
#[doc(hidden)]
pub mod core;
mod errors;
mod exchange;
mod jobs;
mod limits;
mod links;
mod peers;
mod program;
mod run;
mod session;
mod store;
mod threads;
mod waits;

pub use arrow_array;
pub use bytes::Bytes;
#[doc(hidden)]
pub use program::{S3Args, parse_device_memory_limit};
pub use program::{WorkerArgs, main};
pub use run::{Call, CallError, Functions};
pub use session::{Options, Scheduler, Worker};
#[doc(hidden)]
pub use store::{GuestStore, Kept};
