//! The worker's flags for GPUs, and for the transports that reach them.

use anyhow::bail;
use overhand_gpu::{Gpu, MemoryLimit, VISIBLE_DEVICES, has_driver};
use overhand_net::Settings;

use crate::accelerator::Accelerator;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "GPUs")]
pub struct GpuArgs {
    /// GPUs, by index, UUID or MIG name; empty for none [default: $CUDA_VISIBLE_DEVICES, else all]
    #[arg(long, value_name = "GPU[,GPU]", value_parser = overhand_gpu::parse_devices)]
    devices: Option<std::vec::Vec<String>>,
    /// GPU memory for each worker: a size, or a share of the GPU's; more goes to the host's
    #[arg(long, value_name = "SIZE", default_value = "0.8", value_parser = parse_device_memory_limit)]
    device_memory_limit: MemoryLimit,
    /// Fail unless UCX can use NVLink [default: it is used if UCX can]
    #[arg(long, overrides_with = "disable_nvlink")]
    enable_nvlink: bool,
    /// Keep UCX off NVLink, and off other direct copies between GPUs
    #[arg(long)]
    disable_nvlink: bool,
    /// Fail unless UCX can use InfiniBand or other RDMA [default: it is used if UCX can]
    #[arg(long, overrides_with = "disable_infiniband")]
    enable_infiniband: bool,
    /// Keep UCX off RDMA ports
    #[arg(long)]
    disable_infiniband: bool,
    /// The GPU that the launcher has put first in the list.
    #[arg(long, hide = true)]
    own_device: Option<String>,
    /// For a cluster that will run one job, on CPUs.
    #[arg(long, hide = true)]
    leave_device_idle: bool,
}

/// Reads a size, or a share from 0 to 1.
pub fn parse_device_memory_limit(text: &str) -> Result<MemoryLimit, String> {
    match text.parse::<f64>() {
        Ok(share) if share > 0.0 && share <= 1.0 => Ok(MemoryLimit::Share(share)),
        _ => overhand_process::parse_bytes(text)
            .ok()
            .filter(|bytes| *bytes > 0)
            .map(MemoryLimit::Bytes)
            .ok_or_else(|| "expected a size such as 16GiB, or a share such as 0.5".to_owned()),
    }
}

impl GpuArgs {
    /// The GPUs to start workers on.
    pub fn devices(&self, needs_driver: bool) -> anyhow::Result<Vec<String>> {
        let devices = self.devices.clone().unwrap_or_else(overhand_gpu::visible_devices);
        if devices.is_empty() || !needs_driver || has_driver() {
            return Ok(devices);
        }
        if self.devices.is_some() {
            bail!("--devices names GPUs, but no NVIDIA driver was found (libcuda.so.1)");
        }
        if !self.leave_device_idle {
            tracing::warn!(
                "no GPU is used: {VISIBLE_DEVICES} or NVML lists some, but libcuda.so.1 was not found"
            );
        }
        Ok(Vec::new())
    }

    /// Makes this worker's context, and tells the comms what they may use.
    pub fn open(&self, settings: &mut Settings) -> anyhow::Result<Accelerator> {
        let mut accelerator = Accelerator { name: self.own_device.clone(), ..Accelerator::none() };
        if let Some(name) = self.own_device.as_ref().filter(|_| !self.leave_device_idle) {
            match Gpu::open(self.device_memory_limit) {
                Ok(gpu) => (settings.device, accelerator.gpu) = (Some(gpu.clone() as _), Ok(gpu)),
                Err(error) if self.devices.is_some() => bail!("GPU {name} cannot be used: {error}"),
                // Jobs on CPUs should not fail for a GPU that nobody asked for.
                Err(error) => {
                    tracing::warn!("this worker goes on without GPU {name}: {error}");
                    accelerator = Accelerator {
                        name: None,
                        gpu: Err(format!("GPU {name} cannot be used: {error}")),
                    };
                }
            }
        }
        (settings.nvlink, settings.infiniband) = (!self.disable_nvlink, !self.disable_infiniband);
        settings.insists_on_rdma = self.enable_infiniband;
        Ok(accelerator)
    }

    /// Fails unless UCX has the transports that are asked for. It may load UCX, so the comms must
    /// already have been told of the GPU.
    pub fn check_transports(&self) -> anyhow::Result<()> {
        for (flag, enabled, transports, disabled, variable) in [
            ("nvlink", self.enable_nvlink, &["cuda_ipc"][..], self.disable_nvlink, "UCX_TLS"),
            (
                "infiniband",
                self.enable_infiniband,
                &["rc", "dc", "ud", "srd"],
                self.disable_infiniband,
                "UCX_NET_DEVICES",
            ),
        ] {
            if disabled && std::env::var_os(variable).is_some() {
                tracing::warn!("--disable-{flag} has no effect, because {variable} is set");
            }
            let is_one = |name: &String| transports.iter().any(|start| name.starts_with(start));
            match enabled.then(overhand_net::describe_ucx) {
                Some(Err(reason)) => bail!("--enable-{flag} needs UCX: {reason}"),
                Some(Ok(ucx)) if !ucx.transports.iter().any(is_one) => bail!(
                    "--enable-{flag} is set, but UCX {} has only {} here; point OVERHAND_UCX_LIB at one that was built for it",
                    ucx.version,
                    ucx.transports.join(", ")
                ),
                _ => {}
            }
        }
        Ok(())
    }
}
