//! The machine's RDMA ports, and the memory that a process may pin for them.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

/// How long a reading of the pinned memory is reused. Every shard that is stored asks for one.
const PINNED_READING_LIFE: Duration = Duration::from_millis(20);

/// One port of an RDMA device.
pub struct Port {
    /// As UCX names it, such as `mlx5_0:1`.
    pub name: String,
    pub is_active: bool,
    /// Whether other machines have a way to name it: an IP address for RoCE, or a LID from the
    /// subnet manager for InfiniBand.
    pub has_address: bool,
}

/// The machine's active RDMA ports, as UCX names them, such as `mlx5_0:1`.
pub fn rdma_devices() -> Vec<String> {
    active_names(&ports())
}

/// Whether RDMA cards can reach GPU memory. UCX looks for the same kernel modules. It can also do so by
/// dma-buf, which nothing shows from outside, so there the user must say so.
pub fn has_gpu_direct() -> bool {
    let setting = std::env::var("UCX_IB_GPU_DIRECT_RDMA").unwrap_or_default().to_ascii_lowercase();
    let modules = [
        "/sys/module/nvidia_peermem/version",
        "/sys/module/nv_peer_mem/version",
        "/sys/kernel/mm/memory_peers/nv_mem/version",
    ];
    match setting.as_str() {
        "y" | "yes" | "on" | "1" => true,
        "n" | "no" | "off" | "0" => false,
        _ => modules.iter().any(|module| Path::new(module).exists()),
    }
}

pub fn active_names(ports: &[Port]) -> Vec<String> {
    ports.iter().filter(|port| port.is_active).map(|port| port.name.clone()).collect()
}

pub fn ports() -> Vec<Port> {
    ports_in(Path::new("/sys/class/infiniband"))
}

fn ports_in(class: &Path) -> Vec<Port> {
    let mut ports = Vec::new();
    for device in names_in(class) {
        let folder = class.join(&device).join("ports");
        for number in names_in(&folder) {
            let port = folder.join(&number);
            ports.push(Port {
                name: format!("{device}:{number}"),
                is_active: read(&port.join("state")).contains("ACTIVE"),
                has_address: has_address(&port),
            });
        }
    }
    ports
}

fn has_address(port: &Path) -> bool {
    match read(&port.join("link_layer")).as_str() {
        "InfiniBand" => read(&port.join("lid")) != "0x0",
        // A GID is written like an IPv6 address. Every port has a link-local one.
        "Ethernet" => names_in(&port.join("gids")).iter().any(|index| {
            let gid = read(&port.join("gids").join(index)).parse::<std::net::Ipv6Addr>();
            gid.is_ok_and(|gid| !gid.is_unspecified() && !gid.is_unicast_link_local())
        }),
        _ => true,
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
    names.sort();
    names
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().to_owned()
}

/// Whether the process may open the devices. A container sees the ports of its host either way.
pub fn can_open_devices() -> bool {
    let folder = Path::new("/dev/infiniband");
    let access = rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK;
    names_in(folder).iter().any(|name| {
        name.starts_with("uverbs") && rustix::fs::access(folder.join(name), access).is_ok()
    })
}

/// Raises the soft limit of locked memory to the hard one, and gives that. It is `None` if the
/// process may lock all the memory that the machine has.
pub fn raise_lock_limit() -> Option<u64> {
    let hard = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: hard, maximum: hard });
    let machine = rustix::system::sysinfo();
    let machine_bytes = machine.totalram as u64 * u64::from(machine.mem_unit);
    getrlimit(Resource::Memlock).current.filter(|limit| *limit < machine_bytes && !is_exempt())
}

/// The kernel lets a process with `CAP_IPC_LOCK` past the limit, unless it has that capability
/// only in a user namespace, as in a rootless container.
fn is_exempt() -> bool {
    let capabilities = rustix::thread::capabilities(None);
    let maps_every_user = read(Path::new("/proc/self/uid_map")).ends_with("4294967295");
    maps_every_user && capabilities.is_ok_and(|own| own.effective.contains(CapabilitySet::IPC_LOCK))
}

/// What the process has pinned now, as the kernel counts it.
pub fn pinned_bytes() -> u64 {
    static LAST_READING: Mutex<Option<(Instant, u64)>> = Mutex::new(None);
    let mut last = LAST_READING.lock();
    if let Some((taken, bytes)) = *last
        && taken.elapsed() < PINNED_READING_LIFE
    {
        return bytes;
    }
    let status = read(Path::new("/proc/self/status"));
    let field = status.lines().find_map(|line| line.strip_prefix("VmPin:")?.strip_suffix("kB"));
    let bytes = field.and_then(|kib| kib.trim().parse::<u64>().ok()).unwrap_or(0) << 10;
    *last = Some((Instant::now(), bytes));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_listed_with_their_state_and_address() {
        let class = tempfile::tempdir().unwrap();
        let link_local = "fe80:0000:0000:0000:5054:00ff:fe12:3456";
        let ipv4 = "0000:0000:0000:0000:0000:ffff:0a00:0001";
        let unused = "0000:0000:0000:0000:0000:0000:0000:0000";
        for (port, state, layer, lid, gids) in [
            ("mlx5_1/ports/1", "4: ACTIVE", "Ethernet", "0x0", [link_local, ipv4]),
            ("mlx5_2/ports/1", "4: ACTIVE", "Ethernet", "0x0", [link_local, unused]),
            ("mlx5_0/ports/1", "4: ACTIVE", "InfiniBand", "0x1f", [link_local, unused]),
            ("mlx5_0/ports/2", "1: DOWN", "InfiniBand", "0x0", [link_local, unused]),
        ] {
            let folder = class.path().join(port);
            fs::create_dir_all(folder.join("gids")).unwrap();
            let files = ["state", "link_layer", "lid", "gids/0", "gids/1"];
            for (file, text) in files.iter().zip([state, layer, lid, gids[0], gids[1]]) {
                fs::write(folder.join(file), format!("{text}\n")).unwrap();
            }
        }
        let ports = ports_in(class.path());
        assert_eq!(active_names(&ports), ["mlx5_0:1", "mlx5_1:1", "mlx5_2:1"]);
        let has_address = Vec::from_iter(ports.iter().map(|port| port.has_address));
        assert_eq!(has_address, [true, false, true, false]);
        assert!(ports_in(&class.path().join("none")).is_empty());
    }
}
