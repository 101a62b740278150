//! The conformance suite on every built-in way that a comm can be carried.

use overhand_comm::conformance::Subject;
use overhand_comm::{Limits, Role, Token, conformance_tests};
use overhand_net::{Registry, Settings, Tls};

/// Checks that every comm really is on the path that the suite is run for.
struct Insisting(Registry, fn(&overhand_comm::CommInfo) -> bool);

#[overhand_comm::async_trait]
impl overhand_comm::Connector for Insisting {
    async fn connect(
        &self,
        address: &overhand_comm::Address,
    ) -> overhand_comm::Result<overhand_comm::Connection> {
        let comm = overhand_comm::Connector::connect(&self.0, address).await?;
        assert!(self.1(comm.info()), "{comm:?}");
        Ok(comm)
    }
}

fn subject(
    address: &str,
    limits: Limits,
    adjust: impl Fn(&mut Settings),
    is_right: fn(&overhand_comm::CommInfo) -> bool,
) -> Subject {
    let mut settings = Settings::new(Token::new("conformance").unwrap());
    // Abandoned handshakes hold their places for a moment.
    (settings.limits, settings.max_shared_memory_comms) = (limits, 64);
    adjust(&mut settings);
    Subject::new(
        Registry::new(Role::Other, &settings),
        Insisting(Registry::new(Role::Other, &settings), is_right),
        address,
    )
}

mod tcp {
    super::conformance_tests!(|limits| super::subject(
        "tcp://127.0.0.1:0",
        limits,
        |_| {},
        |comm| comm.path() == "tcp"
    ));
}

mod tls {
    fn secure(settings: &mut super::Settings) {
        let folder = tempfile::tempdir().unwrap();
        let [ca, cert, key] = overhand_tests::certificates::write(folder.path(), "test");
        settings.tls = Some(super::Tls::from_files(&ca, &cert, &key).unwrap());
    }

    super::conformance_tests!(|limits| super::subject(
        "tls://127.0.0.1:0",
        limits,
        secure,
        |comm| comm.path() == "tls"
    ));
}

mod fallen_back {
    super::conformance_tests!(|limits| super::subject(
        "ucx://127.0.0.1:0",
        limits,
        |settings| settings.max_shared_memory_comms = 0,
        |comm| comm.path() == "tcp" && comm.fallback.is_some()
    ));
}

#[cfg(feature = "ucx")]
mod ucx_shared_memory {
    super::conformance_tests!(|limits| super::subject(
        "ucx://127.0.0.1:0",
        limits,
        |_| {},
        |comm| comm.lanes.iter().any(|lane| lane == "sysv" || lane == "posix")
    ));
}

/// UCX's TCP, unless `OVERHAND_TEST_LANE` names the lane that the `UCX_*` variables lead to.
#[cfg(feature = "ucx")]
mod ucx_network {
    super::conformance_tests!(|limits| super::subject(
        "ucx://127.0.0.1:0",
        limits,
        |settings| settings.shared_memory = false,
        |comm| comm.lanes == [std::env::var("OVERHAND_TEST_LANE").unwrap_or("tcp".to_owned())]
    ));
}
