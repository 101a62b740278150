//! Safe owners of UCX's handles. All of the crate's `unsafe` is below here.

mod api;
mod context;
mod library;
mod log;
mod worker;

pub use context::{Context, Setting};
pub use library::Library;
pub use worker::{Arrival, Endpoint, Receiving, Sending, Worker};
