//! Jobs as users run them, on clusters of real processes.

mod api;
mod commands;
mod failures;
mod losses;
mod many_workers;
mod output;
mod shuffle;
mod types;
