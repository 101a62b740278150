//! Jobs as users run them, on clusters of real processes.

mod commands;
mod failures;
mod output;
mod shuffle;
mod types;
