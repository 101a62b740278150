//! Overhand's client of S3. It is no interface for other programs.
//!
//! Each request runs on this crate's own threads, and gives a [`Pending`] that any thread can wait for.
//! Requests are repeated while their faults may pass, and errors say their cause in a user's words.

#![doc(hidden)]

mod bucket;
mod credentials;
mod fault;
mod http;
mod pending;
mod settings;
mod uploads;

pub use self::bucket::{Bucket, Condition, Object, Page};
pub use self::pending::Pending;
pub use self::settings::Access;
pub use self::uploads::Upload;
