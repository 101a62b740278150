//! A worker's GPU, and whether it may be given work.

use std::sync::Arc;

use overhand_gpu::{Gpu, has_driver};
use overhand_protocol::{Failure, code};

#[derive(Clone)]
pub struct Accelerator {
    /// As the user's list names it.
    pub name: Option<String>,
    /// Or why there is none.
    pub gpu: Result<Arc<Gpu>, String>,
}

impl Accelerator {
    pub fn none() -> Self {
        Self { name: None, gpu: Err("it has no GPU".to_owned()) }
    }

    pub fn gpu(&self) -> Option<&Arc<Gpu>> {
        self.gpu.as_ref().ok()
    }

    /// Fails unless there is a GPU whose kernels agree with the CPU. It may wait for the GPU.
    pub fn check(&self, worker: &str) -> Result<(), Failure> {
        let checked = self.gpu.clone().and_then(|gpu| gpu.check_kernels().map_err(|error| error.0));
        checked.map_err(|why| {
            let driver = if has_driver() { "" } else { ", and no NVIDIA driver (libcuda.so.1)" };
            Failure::new(
                code::NO_GPU,
                format!("worker {worker} refuses --engine gpu: {why}{driver}; use --engine cpu"),
            )
        })
    }
}
