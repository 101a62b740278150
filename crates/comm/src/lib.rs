//! The [`Comm`] trait, and the protocols that keep its promises.
//!
//! A [`Message`] is a list of frames. Messages arrive whole, once and in order, or the comm fails
//! and says why. Programs use a [`Connection`]; a backend implements [`Comm`], [`Listener`] and
//! [`Connector`]. A backend that has a byte stream gets all of `Comm` from [`handshake`] and
//! [`session`].

mod address;
mod backend;
pub mod conformance;
mod connection;
mod error;
#[doc(hidden)]
pub mod fuzz;
pub mod handshake;
mod limits;
mod message;
pub mod session;
mod token;
mod traits;

pub use address::Address;
pub use async_trait::async_trait;
pub use backend::{Backend, Connector, Listener};
pub use connection::{Connection, Reader, Writer};
pub use error::{Error, Result};
pub use limits::Limits;
pub use message::{Message, decode, encode};
pub use overhand_buffer::{DeviceBuffer, DeviceMemory, Frame};
pub use token::Token;
pub use traits::{Comm, CommInfo, Role, Stream};
