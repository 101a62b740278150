//! Jobs as users run them, on clusters of real processes.

mod api;
mod bench;
mod commands;
mod failures;
mod many_workers;
mod output;
mod settings;
mod shuffle;
mod types;
