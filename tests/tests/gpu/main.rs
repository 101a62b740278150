//! The GPU path, on the double of the driver.

mod frames;
mod held;
mod jobs;
mod kernels;
mod launcher;
mod pool;
