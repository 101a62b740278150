//! Addresses of the form `scheme://host:port`.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

const DEFAULT_SCHEME: &str = "ucx";
const DEFAULT_PORT: u16 = 8786;

/// Where a listener is. In text, the scheme defaults to `ucx` and the port to 8786.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    /// Names the backend.
    pub scheme: String,
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// A listener given 0 picks a free port.
    pub port: u16,
}

impl Address {
    /// An address from its parts.
    pub fn new(scheme: &str, host: &str, port: u16) -> Self {
        let host = host.trim_start_matches('[').trim_end_matches(']');
        Self { scheme: scheme.to_owned(), host: host.to_owned(), port }
    }

    /// The address of one end of a socket.
    pub fn of_socket(scheme: &str, socket: SocketAddr) -> Self {
        Self::new(scheme, &socket.ip().to_canonical().to_string(), socket.port())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |why| Error::Config(format!("{text:?} is not like ucx://host:8786: {why}"));
        let (scheme, rest) = text.trim().split_once("://").unwrap_or((DEFAULT_SCHEME, text.trim()));
        let rest = rest.trim_end_matches('/');
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if !rest.ends_with(']') => {
                (host, port.parse().map_err(|_| bad("the port is not a number up to 65535"))?)
            }
            _ => (rest, DEFAULT_PORT),
        };
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        let in_brackets = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        if !is_name(scheme) {
            return Err(bad("the scheme is not a name"));
        }
        if !in_brackets.map_or(is_name(host), |ip| ip.parse::<Ipv6Addr>().is_ok()) {
            return Err(bad("the host is not a name, an IPv4 address or an [IPv6] address"));
        }
        Ok(Self::new(&scheme.to_ascii_lowercase(), host, port))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, host, port } = self;
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")
        } else {
            write!(f, "{scheme}://{host}:{port}")
        }
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_parts_get_defaults() {
        for (text, whole) in [
            ("node1", "ucx://node1:8786"),
            ("TCP://127.0.0.1:1/", "tcp://127.0.0.1:1"),
            ("[::1]", "ucx://[::1]:8786"),
            (" tls://[::1]:9 ", "tls://[::1]:9"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), whole);
        }
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in ["", "://a:1", "a:b", "a:65536", "::1", "[x]:1", "a b:1", "tcp://:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
