//! What workers and clients ask of each other: shards, results and scattered data.

mod broadcast;
mod credits;
mod fetch;
mod loans;
mod server;
mod shared;

pub use self::fetch::{FetchError, fetch};
pub use self::server::serve;
pub use self::shared::Shared;
