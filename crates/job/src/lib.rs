//! The course of a table job: its plan, the graph of each round, and the review that commits it.
//!
//! A client starts a job with this, and workers carry it on with the same code. It is no interface for
//! programs, which use `overhand-client`.

#[doc(hidden)]
pub mod course;
#[doc(hidden)]
pub mod deadline;
#[doc(hidden)]
pub mod graph;
mod hot_key;
#[doc(hidden)]
pub mod request;
#[doc(hidden)]
pub mod review;
mod stages;

pub use hot_key::HotKey;
