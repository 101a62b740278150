//! Relates network interfaces to addresses.

use std::net::IpAddr;

use if_addrs::Interface;
use overhand_comm::{Address, Error, Result};

fn all() -> Vec<Interface> {
    let mut found = if_addrs::get_if_addrs().unwrap_or_default();
    found.sort_by_key(|interface| (interface.is_link_local(), interface.ip().is_ipv6()));
    found
}

/// The address of an interface such as `ib0`: IPv4 if it has one.
pub fn host_of_interface(name: &str) -> Result<String> {
    let all = all();
    let found = all.iter().find(|interface| interface.name == name);
    found.map(|interface| interface.ip().to_string()).ok_or_else(|| {
        let names: std::collections::BTreeSet<_> = all.iter().map(|i| i.name.as_str()).collect();
        let names = Vec::from_iter(names).join(", ");
        Error::Config(format!("no interface {name:?} has an address; this machine has {names}"))
    })
}

#[cfg(feature = "ucx")]
pub fn interface_of(ip: IpAddr) -> Result<String, String> {
    let ip = ip.to_canonical();
    if ip.is_loopback() {
        return Ok("lo".to_owned());
    }
    let found = all().into_iter().find(|interface| interface.ip() == ip);
    found.map(|interface| interface.name).ok_or(format!("no interface has the address {ip}"))
}

/// The address that others should dial. A listener on all interfaces names the first real one.
pub fn advertised(bound: &Address) -> Address {
    if !bound.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        return bound.clone();
    }
    let real =
        all().into_iter().find(|interface| !interface.is_loopback() && interface.is_oper_up());
    let host = real.map_or("127.0.0.1".to_owned(), |interface| interface.ip().to_string());
    Address { host, ..bound.clone() }
}
