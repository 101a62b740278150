//! A listener's places for unfinished handshakes.
//!
//! Anybody can take a place by opening a socket. So when none is free, a newcomer gets that of a
//! stranger, a peer that has not proved the token: the oldest of the host that has the most. A flood
//! from one host then evicts only its own sockets, and a real peer on that host proves the token
//! long before it could become the oldest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use overhand_rt::{CancelOnDrop, CancelToken};
use parking_lot::Mutex;

pub struct PendingHandshakes {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    arrivals: u64,
    /// The places of strangers, and of peers that are moving onto UCX or waiting to be accepted.
    taken: usize,
    /// Each host's strangers, in order of arrival. Removing an entry evicts one.
    strangers: HashMap<IpAddr, BTreeMap<u64, CancelOnDrop>>,
}

/// One handshake's place. Dropping it frees the place.
pub struct Place {
    pending: Arc<PendingHandshakes>,
    host: IpAddr,
    arrival: u64,
    is_proved: bool,
    eviction: CancelToken,
}

impl PendingHandshakes {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::default() })
    }

    /// A place, unless all are taken by peers that have proved the token.
    pub fn admit(self: &Arc<Self>, host: IpAddr) -> Option<Place> {
        let mut state = self.state.lock();
        if state.taken >= self.limit {
            let (host, arrival) = state.next_to_evict()?;
            state.remove_stranger(host, arrival);
        }
        state.taken += 1;
        state.arrivals += 1;
        let arrival = state.arrivals;
        let eviction = CancelToken::new();
        state.strangers.entry(host).or_default().insert(arrival, eviction.cancel_on_drop());
        Some(Place { pending: self.clone(), host, arrival, is_proved: false, eviction })
    }
}

impl State {
    fn next_to_evict(&self) -> Option<(IpAddr, u64)> {
        let oldest_of_each_host = self.strangers.iter().filter_map(|(host, sockets)| {
            Some((sockets.len(), Reverse(*sockets.keys().next()?), *host))
        });
        let (_, Reverse(arrival), host) = oldest_of_each_host.max()?;
        Some((host, arrival))
    }

    /// Frees a stranger's place, if it still has one.
    fn remove_stranger(&mut self, host: IpAddr, arrival: u64) {
        let Some(sockets) = self.strangers.get_mut(&host) else { return };
        if sockets.remove(&arrival).is_some() {
            self.taken -= 1;
        }
        if sockets.is_empty() {
            self.strangers.remove(&host);
        }
    }
}

impl Place {
    /// Waits until the place has been given to a newcomer.
    pub async fn evicted(&self) {
        self.eviction.cancelled().await;
    }

    /// Keeps the place for good, now that the peer has proved the token. If it has just been given
    /// away, this one is past the limit: the peer already takes the handshake for done.
    pub fn keep(&mut self) {
        let mut state = self.pending.state.lock();
        state.remove_stranger(self.host, self.arrival);
        state.taken += 1;
        self.is_proved = true;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.pending.state.lock();
        if self.is_proved {
            state.taken -= 1;
        } else {
            state.remove_stranger(self.host, self.arrival);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u8) -> IpAddr {
        [10, 0, 0, number].into()
    }

    #[test]
    fn only_strangers_lose_their_places_and_the_oldest_first() {
        let pending = PendingHandshakes::new(3);
        let [mut proved, oldest, mut younger] = [1, 2, 3].map(|n| pending.admit(host(n)).unwrap());
        proved.keep();
        let mut newcomer = pending.admit(host(4)).unwrap();
        assert!(oldest.eviction.is_cancelled() && !younger.eviction.is_cancelled());
        drop(oldest);
        younger.keep();
        newcomer.keep();
        assert!(pending.admit(host(5)).is_none());
        drop(proved);
        assert!(pending.admit(host(5)).is_some());
    }

    #[test]
    fn a_flood_evicts_no_stranger_of_another_host() {
        let pending = PendingHandshakes::new(4);
        let distant = pending.admit(host(1)).unwrap();
        let flood = Vec::from_iter((0..100).map(|_| pending.admit(host(2)).unwrap()));
        assert!(!distant.eviction.is_cancelled());
        assert_eq!(flood.iter().filter(|place| !place.eviction.is_cancelled()).count(), 3);
    }
}
