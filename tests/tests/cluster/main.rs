//! Clusters of real processes that lose workers, links, memory and disks.

/// Declares a module with a `#[test]` on TCP and one on UCX, from a function that takes a `Rig`.
macro_rules! on_both_transports {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use overhand_tests::peer::{Carrier, Rig};

            #[test]
            fn tcp() {
                super::$name(&Rig::new(Carrier::Tcp));
            }

            #[test]
            #[cfg_attr(not(feature = "ucx"), ignore = "built without UCX")]
            fn ucx() {
                super::$name(&Rig::new(Carrier::SharedMemory));
            }
        }
    )*};
}

mod causes;
mod chaos;
mod commit;
mod detached;
#[cfg(feature = "ucx")]
mod firewall;
mod hidden;
#[cfg(feature = "ucx")]
mod kills;
mod links;
mod log;
mod losses;
mod membership;
mod releases;
mod restarts;
mod resuming;
mod room;
#[cfg(feature = "ucx")]
mod sharing;
mod skew;
mod stages;
mod trial;
