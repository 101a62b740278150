//! The first message on a comm to the scheduler, which keeps different releases apart.
//!
//! All other messages may change from one release to the next. So [`Release`] and [`Refusal`] must
//! keep their encoding for good: they are all that two releases have in common.

use serde::{Deserialize, Serialize};

use crate::worker::WorkerInfo;

/// The release of this process.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Says who is calling. Each later message is a list of [`FromWorker`](crate::worker::FromWorker) or
/// of [`FromClient`](crate::client::FromClient), and the scheduler answers with lists too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hello {
    release: String,
    /// What a worker says of itself. A client has `None`.
    pub worker: Option<Box<WorkerInfo>>,
}

impl Hello {
    /// A client's hello.
    pub fn from_client() -> Self {
        Self { release: RELEASE.to_owned(), worker: None }
    }

    /// A worker's hello.
    pub fn from_worker(info: WorkerInfo) -> Self {
        Self { release: RELEASE.to_owned(), worker: Some(Box::new(info)) }
    }
}

/// The part of a [`Hello`] that can be decoded whichever release has sent it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Release {
    /// Such as `0.1.1`.
    pub release: String,
}

/// A scheduler's only message to a process of another release. It is encoded as
/// [`ToWorker::Refused`](crate::worker::ToWorker::Refused) and
/// [`ToClient::Refused`](crate::client::ToClient::Refused) are.
#[derive(Debug, Serialize)]
pub enum Refusal {
    /// With the reason.
    Refused(String),
}

impl Release {
    /// Why the caller cannot join this process's cluster, if it is of another release.
    pub fn refusal(&self) -> Option<Refusal> {
        if self.release == RELEASE {
            return None;
        }
        let theirs: String = self.release.chars().take(40).collect();
        Some(Refusal::Refused(format!(
            "the scheduler is Overhand {RELEASE}, and its caller is Overhand {theirs}; run one release on the whole cluster"
        )))
    }
}
