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
        self.checked().map(drop).map_err(|why| {
            let what = format!("worker {worker} refuses --engine gpu: {why}; use --engine cpu");
            Failure::new(code::NO_GPU, what)
        })
    }

    /// The same for a task on a device dataset, which gets the GPU.
    pub fn for_dataset(&self) -> Result<&Arc<Gpu>, Failure> {
        self.checked().map_err(|why| {
            let advice =
                "every worker needs one, and those of a local Client get theirs by devices=";
            Failure::new(
                code::NO_GPU,
                format!("the worker cannot hold a table on a GPU: {why}; {advice}"),
            )
        })
    }

    fn checked(&self) -> Result<&Arc<Gpu>, String> {
        let gpu = self.gpu.as_ref().map_err(String::clone);
        let checked =
            gpu.and_then(|gpu| gpu.check_kernels().map(|()| gpu).map_err(|error| error.0));
        checked.map_err(|why| match has_driver() {
            true => why,
            false => format!("{why}, and no NVIDIA driver (libcuda.so.1)"),
        })
    }
}
