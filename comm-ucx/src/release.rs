//! What is known about each release of UCX.

use std::fmt;

/// Set to 1, it allows RDMA on a release where a failing peer can end the process.
pub const UNSAFE_RDMA_VARIABLE: &str = "OVERHAND_UNSAFE_RDMA";

/// A release of UCX 1, by its minor version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32);

impl Release {
    pub const OLDEST: Self = Self(12);
    /// Those that `scripts/test-ucx` runs.
    pub const TESTED: [Self; 8] =
        [Self(12), Self(13), Self(16), Self(17), Self(18), Self(19), Self(20), Self(22)];

    /// Whether it uses UCX's "protocols v2" by default. These take a memory handle from the caller,
    /// and make a failed registration an error of the request. Older releases abort the process on
    /// that, and on a peer that vanishes while an RDMA endpoint is connecting.
    pub fn has_proto_v2(self) -> bool {
        self >= Self(16)
    }

    /// Whether an aborted rendezvous uses the registration cache without looking if there is one.
    pub fn needs_registration_cache(self) -> bool {
        (Self(16)..Self(22)).contains(&self)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}
