//! Carries a comm's frames over UCX, which is loaded at run time.
//!
//! A comm comes about in steps that the two sides take together: [`Ucx::offer`],
//! [`Ucx::reserve`], [`Seat::open`], then [`UcxPath::connect`] to the peer's [`Card`].
//! All but the last can block for milliseconds.

#![cfg(feature = "ucx")]

mod advice;
mod channel;
mod devices;
#[allow(unsafe_code)]
mod ffi;
mod hub;
mod limits;
mod locate;
mod path;
mod pool;
mod profile;
mod rdma;
mod release;
mod repeats;
mod tcp_settings;
mod transports;
#[cfg(test)]
mod wireup_tests;

pub use locate::look_last_in;
pub use path::{Card, UcxPath};
pub use pool::{Description, Offer, Seat, Ucx};
pub use profile::Hardware;
pub use rdma::rdma_devices;

/// Why UCX cannot be used, in words for the user.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct UcxError(String);

type Result<T, E = UcxError> = std::result::Result<T, E>;
