//! The hosts that UCX has lately failed to reach, so that not every comm waits to find that out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// After this long a host is probed again, so a mended network is found without a restart.
const MEMORY: Duration = Duration::from_secs(300);

/// Each host with the reason, and when that was found.
#[derive(Default)]
pub struct BlockedHosts(HashMap<IpAddr, (String, Instant)>);

impl BlockedHosts {
    pub fn add(&mut self, host: IpAddr, reason: String, now: Instant) {
        self.0.retain(|_, (_, found)| now - *found < MEMORY);
        self.0.insert(host.to_canonical(), (reason, now));
    }

    pub fn reason(&self, host: IpAddr, now: Instant) -> Option<String> {
        let (reason, found) = self.0.get(&host.to_canonical())?;
        (now - *found < MEMORY).then(|| reason.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_remembered_for_a_while() {
        let [host, other] = ["10.0.0.1", "10.0.0.2"].map(|ip| ip.parse().unwrap());
        let (mut blocked, now) = (BlockedHosts::default(), Instant::now());
        blocked.add(host, "silent".to_owned(), now);
        assert_eq!(blocked.reason(host, now + MEMORY / 2).unwrap(), "silent");
        assert_eq!([blocked.reason(other, now), blocked.reason(host, now + MEMORY)], [None, None]);
        blocked.add(other, "silent".to_owned(), now + MEMORY);
        assert_eq!(blocked.0.len(), 1);
    }
}
