//! What `overhand doctor` says about this machine's UCX and RDMA.

use bytesize::ByteSize;

use crate::limits::PINNED_BYTES_PER_PORT;
use crate::profile::{self, RAISE_LOCK_LIMIT};
use crate::rdma::{self, Port};
use crate::release::Release;
use crate::transports::Resource;

/// What the advice depends on.
pub struct Findings {
    pub release: Release,
    /// What UCX can use, under the user's settings.
    pub resources: Vec<Resource>,
    pub ports: Vec<Port>,
    pub can_open_devices: bool,
    /// See [`rdma::raise_lock_limit`].
    pub lock_limit: Option<u64>,
    /// The variables of the user's that could rule RDMA out.
    pub filters: Vec<&'static str>,
}

impl Findings {
    pub fn of_this_machine(release: Release, resources: Vec<Resource>) -> Self {
        let filters = ["UCX_TLS", "UCX_NET_DEVICES"].into_iter();
        Self {
            release,
            resources,
            ports: rdma::ports(),
            can_open_devices: rdma::can_open_devices(),
            lock_limit: rdma::raise_lock_limit(),
            filters: filters.filter(|name| std::env::var_os(name).is_some()).collect(),
        }
    }

    /// One line for each thing that is wrong, with what to do about it.
    pub fn advice(&self) -> Vec<String> {
        let mut advice = Vec::new();
        if !Release::TESTED.contains(&self.release) {
            advice.push(format!(
                "UCX {} has not been tested with Overhand; the tested releases are {}",
                self.release,
                Release::TESTED.map(|release| release.to_string()).join(", ")
            ));
        }
        let active = rdma::active_names(&self.ports);
        if active.is_empty() {
            if !self.ports.is_empty() {
                advice
                    .push("no RDMA port is active; check the cables and the subnet manager".into());
            }
            return advice;
        }
        let usable = profile::rdma_ports(&self.resources);
        if usable.is_empty() {
            advice.push(self.why_no_verbs());
        } else if let Err(refusal) = profile::check_release(self.release, false) {
            advice.push(refusal.to_string());
        }
        let ports = if usable.is_empty() { &active } else { &usable };
        let needed = ports.len() as u64 * PINNED_BYTES_PER_PORT;
        if let Err(refusal) = profile::check_lock_limit(needed, self.lock_limit) {
            advice.push(refusal.to_string());
        } else if let Some(limit) = self.lock_limit {
            advice.push(format!(
                "ulimit -l (memlock) allows {} of locked memory, so RDMA copies frames instead of \
                 sending them in place; {RAISE_LOCK_LIMIT}",
                ByteSize(limit)
            ));
        }
        for port in self.ports.iter().filter(|port| !port.has_address && ports.contains(&port.name))
        {
            advice.push(format!(
                "RDMA port {} is active but has no address, so it may reach nobody; give its \
                 interface one, or name the other ports in UCX_NET_DEVICES",
                port.name
            ));
        }
        advice
    }

    fn why_no_verbs(&self) -> String {
        let cause = if !self.can_open_devices {
            "no /dev/infiniband/uverbs* can be opened; load the ib_uverbs module, and pass \
             /dev/infiniband to a container"
                .to_owned()
        } else if !self.filters.is_empty() {
            format!(
                "{} may rule them out; otherwise it was built without verbs, so point \
                 OVERHAND_UCX_LIB at the site's UCX, or at conda-forge's",
                self.filters.join(" or ")
            )
        } else {
            "it was built without verbs, or lacks their drivers (ibverbs-providers); point \
             OVERHAND_UCX_LIB at the site's UCX, or at conda-forge's"
                .to_owned()
        };
        format!("this UCX cannot use the machine's RDMA ports: {cause}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sound() -> Findings {
        Findings {
            release: Release(19),
            resources: vec![Resource { transport: "rc_mlx5".into(), device: "mlx5_0:1".into() }],
            ports: vec![Port { name: "mlx5_0:1".into(), is_active: true, has_address: true }],
            can_open_devices: true,
            lock_limit: None,
            filters: Vec::new(),
        }
    }

    #[track_caller]
    fn assert_advice(fault: impl FnOnce(&mut Findings), words: &str) {
        let mut findings = sound();
        fault(&mut findings);
        let advice = findings.advice();
        assert!(advice.len() == 1 && advice[0].contains(words), "{advice:?}");
    }

    #[test]
    fn each_fault_gets_its_own_line() {
        assert_eq!(sound().advice(), [""; 0]);
        assert_advice(|all| all.release = Release(23), "UCX 1.23 has not been tested");
        assert_advice(|all| all.release = Release(13), "OVERHAND_UNSAFE_RDMA=1");
        assert_advice(|all| all.lock_limit = Some(64 << 10), "allows 64.0 KiB; make its hard");
        assert_advice(|all| all.lock_limit = Some(128 << 20), "RDMA copies frames");
        assert_advice(|all| all.ports[0].has_address = false, "mlx5_0:1 is active but has no");
        assert_advice(|all| all.ports[0].is_active = false, "no RDMA port is active");
        assert_advice(|all| all.resources.clear(), "built without verbs");
        assert_advice(|all| (all.resources, all.can_open_devices) = (vec![], false), "container");
        assert_advice(
            |all| (all.resources, all.filters) = (vec![], vec!["UCX_TLS"]),
            "UCX_TLS may",
        );
    }
}
