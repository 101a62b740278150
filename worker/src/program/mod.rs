//! What only the worker's program needs: its flags, and the launcher of its processes.

mod args;
mod gpu_args;
mod launcher;
mod s3_args;

pub use self::args::{WorkerArgs, main};
pub use self::gpu_args::parse_device_memory_limit;
pub use self::s3_args::S3Args;
