//! Declines every move onto UCX, in a build without it.

use std::net::IpAddr;

use overhand_comm::Result;
use overhand_comm::handshake::Greeted;
use overhand_comm::session::DataPath;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::{Settings, UcxInfo};

const REASON: &str = "Overhand was built without its `ucx` feature";

pub enum Outcome {
    #[expect(dead_code, reason = "the caller is the same in both builds")]
    Move {
        path: Box<dyn DataPath>,
        lanes: Vec<String>,
        device_lanes: Vec<String>,
    },
    Stay(String),
}

/// Reads as the first step's `Result` does.
#[derive(Serialize, Deserialize)]
enum Offer {
    #[serde(skip_serializing)]
    Ok(IgnoredAny),
    Err(String),
}

pub struct Upgrader;

impl Upgrader {
    pub fn new(_: &Settings) -> Self {
        Self
    }

    pub fn shared_memory_comms(&self) -> usize {
        0
    }

    pub fn pinned_bytes(&self) -> u64 {
        0
    }

    pub async fn run(&self, greeted: &mut Greeted, _: IpAddr, _: IpAddr) -> Result<Outcome> {
        greeted.swap(&Offer::Err(REASON.to_owned())).await?;
        Ok(Outcome::Stay(REASON.to_owned()))
    }
}

/// Says why UCX is unusable.
pub fn describe_ucx() -> Result<UcxInfo, String> {
    Err(REASON.to_owned())
}

/// This build looks nowhere.
pub fn look_for_ucx_last_in(_: std::path::PathBuf) {}

/// Nothing in this build could use an RDMA port, so none is listed.
pub fn rdma_devices() -> Vec<String> {
    Vec::new()
}
