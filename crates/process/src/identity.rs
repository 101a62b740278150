//! Names a process, so that another can tell for certain that it has ended.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::host_name;

/// One process, among all that ever run on any machine.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    /// For people.
    pub host: String,
    /// The kernel's boot and the namespace, within which a process id has a meaning.
    space: Option<String>,
    pub pid: u32,
    /// In ticks since the boot. It tells the process from a later one with its id.
    started: u64,
}

/// What `/proc` says of a process.
struct Stat {
    pid: u32,
    is_zombie: bool,
    started: u64,
}

fn stat(process: &str) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // The name, in brackets, may hold anything.
    let after_name = Vec::from_iter(text.rsplit_once(") ")?.1.split(' '));
    Some(Stat {
        pid: text.split_once(' ')?.0.parse().ok()?,
        is_zombie: *after_name.first()? == "Z",
        started: after_name.get(19)?.parse().ok()?,
    })
}

fn own_space() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{} {}", boot.trim(), namespace.display()))
}

impl ProcessIdentity {
    pub fn own() -> Self {
        let pid = std::process::id();
        // A `/proc` of another namespace knows processes by other ids.
        let own = stat("self").filter(|own| own.pid == pid);
        Self {
            host: host_name(),
            space: own.as_ref().and_then(|_| own_space()),
            pid,
            started: own.map_or(0, |own| own.started),
        }
    }

    /// `None` for a process of another machine or container, which cannot be seen from here.
    pub fn has_ended(&self) -> Option<bool> {
        if self.space.is_none() || self.space != Self::own().space {
            return None;
        }
        if test_kill_process(Pid::from_raw(self.pid.try_into().ok()?)?) == Err(Errno::SRCH) {
            return Some(true);
        }
        stat(&self.pid.to_string()).map(|found| found.is_zombie || found.started != self.started)
    }
}

/// Who runs this process: the login name, or else the user's number.
#[doc(hidden)]
pub fn user_name() -> String {
    let named = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_could_be_seen_is_known_to_have_ended() {
        let own = ProcessIdentity::own();
        assert_eq!(own.has_ended(), Some(false));
        let earlier = ProcessIdentity { started: own.started - 1, ..own.clone() };
        assert_eq!(earlier.has_ended(), Some(true));
        assert_eq!(ProcessIdentity { pid: i32::MAX as u32, ..own }.has_ended(), Some(true));
        let elsewhere = ProcessIdentity { space: Some("another boot".to_owned()), ..earlier };
        assert_eq!(elsewhere.has_ended(), None);
    }
}
