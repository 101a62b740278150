//! The cluster that a command starts when none is named.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use overhand_client::{Client, Engine, Error, LocalCluster, Program, code};
use overhand_process::parse_bytes;

use crate::cluster::ClusterArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Local cluster, started when none is named")]
pub struct LocalArgs {
    /// Worker processes [default: one for every 4 CPUs, from 2 to 8; with --engine gpu, one for each GPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    workers: Option<u16>,
    /// Transport; ucx falls back to TCP [default: ucx, or tls with --tls-cert]
    #[arg(long, value_parser = ["ucx", "tcp", "tls"], requires_if("tls", "tls_cert"))]
    protocol: Option<String>,
    /// Compute threads for each worker [default: the CPUs, divided among the workers]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    nthreads: Option<u16>,
    /// Memory for each worker, such as 4GiB [default: 80% of all, divided among the workers]
    #[arg(long, value_name = "SIZE", value_parser = overhand_process::parse_memory_limit)]
    memory_limit: Option<u64>,
    /// Where to spill [default: $TMPDIR, else /var/tmp]
    #[arg(long, value_name = "DIR")]
    local_directory: Option<PathBuf>,
    /// The most that each worker may spill
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    spill_limit: Option<u64>,
    /// GPUs, by index, UUID or MIG name [default: $CUDA_VISIBLE_DEVICES, else all]
    #[arg(long, value_name = "GPU[,GPU]", value_parser = |text: &str| overhand_gpu::parse_devices(text).map(|list| list.join(",")))]
    devices: Option<String>,
    /// GPU memory for each worker: a size, or a share such as 0.5 [default: 0.8]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| overhand_worker::parse_device_memory_limit(text).map(|_| text.to_owned()))]
    device_memory_limit: Option<String>,
}

impl LocalArgs {
    fn worker_flags(&self) -> Vec<OsString> {
        let numbers = [
            ("nthreads", self.nthreads.map(u64::from)),
            ("memory-limit", self.memory_limit),
            ("spill-limit", self.spill_limit),
        ];
        let numbers = numbers
            .into_iter()
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?).into()));
        let folder = self
            .local_directory
            .as_ref()
            .map(|path| OsString::from_iter(["--local-directory=".as_ref(), path.as_os_str()]));
        let texts =
            [("devices", &self.devices), ("device-memory-limit", &self.device_memory_limit)];
        let texts = texts
            .into_iter()
            .filter_map(|(flag, text)| Some(format!("--{flag}={}", text.as_ref()?).into()));
        numbers.chain(folder).chain(texts).collect()
    }

    /// Joins the cluster that is named, or else starts one of at least `least` workers, which also get
    /// the `inherited` flags.
    pub async fn connect(
        &self,
        named: &ClusterArgs,
        inherited: impl Iterator<Item = &'static str>,
        engine: Engine,
        least: u32,
        patience: Duration,
    ) -> Result<Client, Error> {
        let mut flags = self.worker_flags();
        if named.names_a_cluster()? {
            if self.workers.is_some() || self.protocol.is_some() || !flags.is_empty() {
                tracing::warn!(
                    "a cluster is named, so the flags for a local one, such as --workers, have no effect"
                );
            }
            return named.connect(Some(patience)).await;
        }
        flags.extend(inherited.map(OsString::from));
        let program = std::env::current_exe()
            .map(Program::new)
            .map_err(|error| Error::new(code::CONFIG, error))?;
        let mut cluster = LocalCluster::default();
        if engine == Engine::Gpu {
            cluster.workers = self.gpus()?;
        } else {
            // A context takes longer to make than a small job to run.
            flags.push("--leave-device-idle".into());
        }
        cluster.workers = self.workers.map_or(cluster.workers.max(least as usize), usize::from);
        (cluster.protocol, cluster.net) = (self.protocol.clone(), named.net.clone());
        cluster.scheduler = program.clone().arg("scheduler");
        cluster.worker = flags.into_iter().fold(program.arg("worker"), Program::arg);
        Client::local(&cluster).await
    }

    fn gpus(&self) -> Result<usize, Error> {
        let listed =
            self.devices.as_deref().and_then(|list| overhand_gpu::parse_devices(list).ok());
        let lack = match listed.unwrap_or_else(overhand_gpu::visible_devices).len() {
            _ if !overhand_gpu::has_driver() => "no NVIDIA driver was found (libcuda.so.1)",
            0 => "none is visible; look at --devices and CUDA_VISIBLE_DEVICES",
            gpus => return Ok(gpus),
        };
        Err(Error::new(
            code::NO_GPU,
            format!("--engine gpu needs a GPU, and {lack}; or use --engine cpu"),
        ))
    }
}
