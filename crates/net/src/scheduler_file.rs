//! The JSON file through which workers and clients find a scheduler.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use overhand_comm::{Address, Connection, Error, Result};
use serde::{Deserialize, Serialize};

use crate::Registry;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Network file systems tell nobody of a new file, so it is polled.
const POLL: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct Contents {
    address: Address,
    /// The dashboard's URL, or null.
    #[serde(default)]
    dashboard: Option<String>,
}

/// A written scheduler file, which is removed when this is dropped.
pub struct Published {
    path: PathBuf,
    address: Address,
}

/// Writes the file atomically.
pub fn publish(path: &Path, address: &Address, dashboard: Option<String>) -> Result<Published> {
    let write = || -> io::Result<()> {
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        fs::create_dir_all(&folder)?;
        let readable = fs::Permissions::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        serde_json::to_writer(&mut draft, &Contents { address: address.clone(), dashboard })?;
        writeln!(draft)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    write().map_err(|error| {
        Error::Config(format!("the scheduler file {} cannot be written: {error}", path.display()))
    })?;
    Ok(Published { path: path.to_owned(), address: address.clone() })
}

impl Drop for Published {
    fn drop(&mut self) {
        // A later scheduler may have taken the file over.
        if read(&self.path).is_ok_and(|address| address == self.address) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn read(path: &Path) -> Result<Address, String> {
    // NFS remembers for a minute what a name led to, or that it was missing, unless its folder is opened.
    let _ = std::path::absolute(path).map(|path| path.parent().map(fs::read_dir));
    let file = File::open(path).map_err(|error| error.to_string())?;
    let contents = serde_json::from_reader(io::BufReader::new(file.take(MAX_FILE_BYTES)));
    contents.map(|Contents { address, .. }| address).map_err(|error| error.to_string())
}

/// Connects to the scheduler that the file names, for up to `patience`. The file may be missing,
/// empty or stale at first: it is read again until then. Dropping the future abandons the attempt.
pub async fn connect(
    registry: &Registry,
    path: &Path,
    patience: Duration,
) -> Result<(Address, Connection)> {
    let started = Instant::now();
    loop {
        let left = patience.saturating_sub(started.elapsed());
        let cause = match read(path) {
            Err(cause) => format!("cannot be read: {cause}"),
            Ok(address) => {
                let dialled = async { Some(registry.connect(&address, left.max(POLL)).await) };
                let replaced = async {
                    while read(path).is_ok_and(|now| now == address) {
                        overhand_rt::sleep(POLL).await;
                    }
                    None
                };
                match futures_lite::future::or(dialled, replaced).await {
                    Some(Err(Error::Unreachable(cause))) => format!("names {address}: {cause}"),
                    Some(outcome) => return Ok((address, outcome?)),
                    None => "keeps changing".to_owned(),
                }
            }
        };
        if started.elapsed() >= patience {
            return Err(Error::Unreachable(format!(
                "the scheduler file {} {cause}",
                path.display()
            )));
        }
        overhand_rt::sleep(POLL).await;
    }
}
