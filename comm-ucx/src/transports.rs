//! UCX's transports by kind, and the printouts that name them.

/// One transport on one device, such as `rc_verbs` on `mlx5_0:1`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resource {
    pub transport: String,
    pub device: String,
}

pub fn is_shared_memory(transport: &str) -> bool {
    matches!(transport, "sysv" | "posix")
}

pub fn is_rdma(transport: &str) -> bool {
    matches!(transport.split('_').next(), Some("rc" | "dc" | "ud" | "srd" | "gga"))
}

/// Whether it copies between the GPUs of two processes, and carries nothing else.
fn is_between_gpus(transport: &str) -> bool {
    transport.ends_with("_ipc")
}

/// Whether registering host memory with it may pin or map pages. Unknown transports are taken to.
pub fn registers_host_memory(transport: &str) -> bool {
    let does_nothing = matches!(transport, "self" | "tcp" | "cma");
    !(does_nothing || is_shared_memory(transport) || is_between_gpus(transport))
}

/// Reads a context's lines such as `#  resource 2 : md 2 dev 0 flags -- sysv/memory`.
pub fn resources(printout: &str) -> Vec<Resource> {
    let lines = printout.lines().filter(|line| line.contains(" resource "));
    lines
        .filter_map(|line| line.split_whitespace().find_map(|word| word.split_once('/')))
        .map(|(transport, device)| Resource { transport: transport.into(), device: device.into() })
        .collect()
}

/// The transports of one endpoint, by the kind of frame that they carry.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Lanes {
    pub host: Vec<String>,
    pub between_gpus: Vec<String>,
}

/// What a process has found out about one link's GPUs.
#[derive(Clone, Copy)]
pub struct Access {
    /// It has mapped some memory of the peer's GPU.
    pub maps_peer: bool,
    /// Its RDMA cards can read and write GPU memory.
    pub has_gpu_direct: bool,
}

impl Lanes {
    /// Those that copy straight from one GPU to the other, if any do. On all others UCX would move a
    /// device frame 8 KiB at a time, and wait for the GPU after each.
    pub fn for_device_frames(self, access: Access) -> Vec<String> {
        if access.maps_peer && !self.between_gpus.is_empty() {
            self.between_gpus
        } else if access.has_gpu_direct && self.host.iter().all(|lane| is_rdma(lane)) {
            self.host
        } else {
            Vec::new()
        }
    }
}

/// Reads an endpoint's lines such as `#  lane[0]:  2:sysv/memory.0 md[2] -> md[2]/sysv am am_bw#0`.
/// UCX lists every lane that it could use, for whatever memory.
pub fn lanes(printout: &str) -> Lanes {
    let mut lanes = Lanes::default();
    for line in printout.lines().filter(|line| line.contains("lane[")) {
        let mut words = line.split_whitespace();
        let transport = words.find_map(|word| Some(word.split_once('/')?.0.rsplit_once(':')?.1));
        let carries_data =
            words.any(|word| ["am", "rma", "tag"].iter().any(|usage| word.starts_with(usage)));
        let Some(transport) = transport.filter(|_| carries_data) else { continue };
        let list =
            if is_between_gpus(transport) { &mut lanes.between_gpus } else { &mut lanes.host };
        if !list.iter().any(|listed| listed == transport) {
            list.push(transport.to_owned());
        }
    }
    lanes
}

#[cfg(test)]
mod tests {
    use super::*;

    const RDMA: &str = "#  peer: <no debug data>\n\
        #  lane[0]:  7:rc_mlx5/mlx5_0:1.0 md[4] -> md[4]/ib/sysdev[255] rma_bw#0 am am_bw#0\n\
        #  lane[1]: 12:rc_mlx5/mlx5_1:1.0 md[5] -> md[5]/ib/sysdev[255] rma_bw#1\n\
        #  lane[2]:  1:tcp/ib0.0 md[1] -> md[1]/tcp/sysdev[255] keepalive wireup\n";

    #[test]
    fn only_lanes_that_carry_data_are_named() {
        let Lanes { host, between_gpus } = lanes(RDMA);
        assert_eq!((host, between_gpus.len()), (vec!["rc_mlx5".to_owned()], 0));
    }

    #[test]
    fn a_lane_between_gpus_is_not_one_of_host_frames() {
        for transport in ["cuda_ipc", "rocm_ipc"] {
            let line = format!("#  lane[3]:  9:{transport}/cuda.0 md[6] -> md[6]/x rma_bw#2\n");
            let Lanes { host, between_gpus } = lanes(&format!("{RDMA}{line}"));
            assert_eq!([host, between_gpus], [["rc_mlx5"], [transport]]);
        }
    }

    #[test]
    fn device_frames_go_straight_only_by_ipc_that_works_or_by_gpu_direct() {
        let shared = "#  lane[0]:  2:sysv/memory.0 md[2] -> md[2]/sysv am am_bw#0\n";
        let ipc = "#  lane[3]:  9:cuda_ipc/cuda.0 md[6] -> md[6]/cuda_ipc rma_bw#2\n";
        for (printout, maps_peer, has_gpu_direct, due) in [
            (shared.to_owned(), true, true, ""),
            (format!("{shared}{ipc}"), true, false, "cuda_ipc"),
            (format!("{shared}{ipc}"), false, true, ""),
            (RDMA.to_owned(), true, false, ""),
            (RDMA.to_owned(), false, true, "rc_mlx5"),
            (format!("{RDMA}{ipc}"), true, true, "cuda_ipc"),
            (format!("{RDMA}{ipc}"), false, true, "rc_mlx5"),
        ] {
            let found = lanes(&printout).for_device_frames(Access { maps_peer, has_gpu_direct });
            assert_eq!(found.join("+"), due, "{printout} {maps_peer} {has_gpu_direct}");
        }
    }
}
