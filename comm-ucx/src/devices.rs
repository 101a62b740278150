//! What the machine has that UCX could use.

use std::fs;
use std::path::Path;

/// The machine's RDMA ports, as UCX names them, such as `mlx5_0:1`.
pub fn rdma_devices() -> Vec<String> {
    rdma_devices_in(Path::new("/sys"))
}

fn rdma_devices_in(sysfs: &Path) -> Vec<String> {
    let names = |folder: &Path| -> Vec<String> {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    };
    let class = sysfs.join("class/infiniband");
    let mut ports = Vec::new();
    for device in names(&class) {
        for port in names(&class.join(&device).join("ports")) {
            // UCX warns of every listed port that it cannot use.
            let state = class.join(&device).join("ports").join(&port).join("state");
            if fs::read_to_string(state).is_ok_and(|state| state.contains("ACTIVE")) {
                ports.push(format!("{device}:{port}"));
            }
        }
    }
    ports.sort();
    ports
}

/// The value of `UCX_NET_DEVICES` that keeps UCX's TCP ports on one interface. The setting filters
/// RDMA devices too, so off loopback they are all listed.
pub fn net_devices(interface: &str, sysfs: &Path) -> String {
    let rdma = if interface == "lo" { Vec::new() } else { rdma_devices_in(sysfs) };
    [vec![interface.to_owned()], rdma].concat().join(",")
}

/// Equal for two processes only if they can share memory and wake each other, which UCX does
/// through sockets that belong to a network namespace.
pub fn host_identity() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default();
    format!("{} {} {}", boot.trim(), namespace("ipc").display(), namespace("net").display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn active_rdma_ports_are_listed_beside_the_interface() {
        let sysfs = tempfile::tempdir().unwrap();
        for (port, state) in [
            ("mlx5_1/ports/1", "4: ACTIVE"),
            ("mlx5_0/ports/1", "4: ACTIVE"),
            ("mlx5_0/ports/2", "1: DOWN"),
        ] {
            let folder = sysfs.path().join("class/infiniband").join(port);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("state"), state).unwrap();
        }
        assert_eq!(net_devices("ib0", sysfs.path()), "ib0,mlx5_0:1,mlx5_1:1");
        assert_eq!(net_devices("lo", sysfs.path()), "lo");
        assert_eq!(net_devices("eth0", &sysfs.path().join("none")), "eth0");
    }
}
