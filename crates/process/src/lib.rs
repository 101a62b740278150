//! What Overhand's programs have in common: logging, signals, child processes, settings and flag values.

mod child;
mod config;
mod identity;
mod logging;
mod machine;
mod slurm;
mod stop;
mod values;

pub use child::Child;
#[doc(hidden)]
pub use config::{
    CONFIG, ConfigArgs, SCHEDULER, SCHEDULER_FILE, parse_with_config, scheduler_file_variable,
};
#[doc(hidden)]
pub use identity::{ProcessIdentity, user_name};
#[doc(hidden)]
pub use logging::capture_log;
pub use logging::{LOG_FORMAT, LogArgs, init, logs_json, printable, route_log};
pub use machine::{cpus, host_name, memory_bytes, place_among_slurm_tasks};
pub use stop::{Stop, Tether, run_draining, serve, stop_requested};
#[doc(hidden)]
pub use values::format_seconds;
pub use values::{MIN_MEMORY_BYTES, format_bytes, parse_bytes, parse_duration, parse_memory_limit};
