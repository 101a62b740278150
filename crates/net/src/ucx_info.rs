//! What `doctor` says of UCX.

/// The UCX library that this process would use.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct UcxInfo {
    /// Such as `1.12.1`.
    pub version: String,
    /// The file that was loaded.
    pub path: std::path::PathBuf,
    /// What it can use on this machine, under the present settings.
    pub transports: Vec<String>,
    /// What is wrong with the library or with RDMA here, and what to do about it.
    #[doc(hidden)]
    #[serde(skip)]
    pub advice: Vec<String>,
}
