//! Comms between real processes, under the faults that they must survive.

mod closing;
mod dying;
#[cfg(feature = "ucx")]
mod fallback;
mod greeting;
mod resources;
mod security;
#[cfg(feature = "ucx")]
mod versions;
