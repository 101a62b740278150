//! Hosts in network namespaces of the test's own, on one bridge, whose links can be cut in silence.

use std::process::Command;

use crate::process::{succeeds, wrapped};

/// A hub, and hosts that are numbered from 0. Dropping it removes them.
pub struct Network {
    name: String,
    hosts: usize,
    /// The nftables commands that each new host gets.
    firewall: Option<String>,
}

#[track_caller]
fn ip(args: String) {
    assert!(succeeds(&format!("ip {args}")), "ip {args} failed");
}

impl Network {
    /// Where the hosts reach the hub.
    pub const HUB_ADDRESS: &str = "10.77.0.1";

    /// `None` without the right to make namespaces.
    pub fn new() -> Option<Self> {
        let name = format!("overhand-test-{:016x}", fastrand::u64(..));
        succeeds(&format!("ip netns add {name}")).then(|| {
            let network = Self { name, hosts: 0, firewall: None };
            let address = format!("addr add {}/24 dev eth0", Self::HUB_ADDRESS);
            // Newer releases of UCX do not use a bridge, so the hub has a cable to its own. The bridge
            // must not answer for the hub, since its address changes as ports come and go.
            for step in [
                "link add br0 up arp off type bridge",
                "link add hub master br0 up type veth peer name eth0",
                &address,
                "link set eth0 up",
                "link set lo up",
            ] {
                ip(format!("-n {} {step}", network.name));
            }
            network
        })
    }

    /// A host's address.
    pub fn address_of(host: usize) -> String {
        format!("10.77.0.{}", host + 2)
    }

    /// The command, to be run on the hub.
    pub fn on_hub(&self, command: &Command) -> Command {
        wrapped(&["ip", "netns", "exec", &self.name], command)
    }

    /// The command, to be run on a new host.
    pub fn on_new_host(&mut self, command: &Command) -> Command {
        let (hub, number) = (&self.name, self.hosts);
        let host = format!("{hub}-{number}");
        ip(format!("netns add {host}"));
        self.hosts += 1;
        ip(format!("-n {hub} link add port{number} type veth peer name eth0 netns {host}"));
        ip(format!("-n {hub} link set port{number} master br0 up"));
        ip(format!("-n {host} addr add {}/24 dev eth0", Self::address_of(number)));
        ip(format!("-n {host} link set eth0 up"));
        ip(format!("-n {host} link set lo up"));
        self.set_firewall(&host);
        wrapped(&["ip", "netns", "exec", &host], command)
    }

    /// Applies an nftables rule, such as `drop`, to the TCP packets that reach the hub or any host
    /// from another, unless they are from or to one of these ports. It replaces the earlier rule.
    pub fn filter_other_ports(&mut self, open_ports: &[u16], rule: &str) {
        let ports = Vec::from_iter(open_ports.iter().map(u16::to_string)).join(",");
        self.firewall = Some(format!(
            "flush ruleset ; add table ip test ; \
             add chain ip test input {{ type filter hook input priority 0 ; }} ; \
             add rule ip test input tcp sport {{ {ports} }} accept ; \
             add rule ip test input tcp dport {{ {ports} }} accept ; \
             add rule ip test input iifname != lo meta l4proto tcp {rule}"
        ));
        self.namespaces().iter().for_each(|namespace| self.set_firewall(namespace));
    }

    fn set_firewall(&self, namespace: &str) {
        if let Some(commands) = &self.firewall {
            ip(format!("netns exec {namespace} nft {commands}"));
        }
    }

    fn namespaces(&self) -> Vec<String> {
        let hosts = (0..self.hosts).map(|number| format!("{}-{number}", self.name));
        hosts.chain([self.name.clone()]).collect()
    }

    /// Loses all packets between two hosts.
    pub fn cut(&self, a: usize, b: usize) {
        for (from, to) in [(a, b), (b, a)] {
            let nobody = "lladdr 02:00:00:00:00:ff dev eth0 nud permanent";
            ip(format!("-n {}-{from} neigh replace {} {nobody}", self.name, Self::address_of(to)));
        }
    }

    /// Takes a host off the network, or puts it back.
    pub fn set_plugged(&self, host: usize, plugged: bool) {
        ip(format!(
            "-n {} link set port{host} {}",
            self.name,
            if plugged { "master br0" } else { "nomaster" }
        ));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for namespace in self.namespaces() {
            succeeds(&format!("ip netns delete {namespace}"));
        }
    }
}
