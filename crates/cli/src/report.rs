//! `--report`: the dashboard's views in a file, however the job ends.

use std::convert::Infallible;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use overhand_client::{Client, Error, code};
use overhand_protocol::overview::Overview;
use tempfile::NamedTempFile;

const INTERVAL: Duration = Duration::from_secs(1);
/// A cluster that has stopped answering must not hold up the job's own result.
const LAST_LOOK: Duration = Duration::from_secs(5);

/// Dropping it writes the file. A signal does that, with the last that was seen.
pub struct Recorder {
    path: PathBuf,
    draft: Option<NamedTempFile>,
    overview: Overview,
    pub outcome: Result<Vec<String>, String>,
}

impl Recorder {
    /// Fails now if the file could not be written later.
    pub fn new(path: &Path) -> Result<Self, Error> {
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        // The draft is renamed over it, which must not replace `/dev/stdout` or the like.
        let draft = match path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            true => Err(std::io::Error::other("it is not a regular file")),
            false => tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(folder),
        };
        let unwritable = |error| {
            Error::new(
                code::CONFIG,
                format!("the report {} cannot be written: {error}", path.display()),
            )
        };
        let outcome = Err("The command was stopped by a signal.".to_owned());
        Ok(Self {
            path: path.to_owned(),
            draft: Some(draft.map_err(unwritable)?),
            overview: Overview::default(),
            outcome,
        })
    }

    pub async fn follow(&mut self, client: &Client) -> Infallible {
        loop {
            if let Ok(overview) = client.overview(false).await {
                self.overview = overview;
            }
            overhand_rt::sleep(INTERVAL).await;
        }
    }

    pub async fn look_last(&mut self, client: &Client) {
        for exact in [false, true] {
            if let Some(Ok(overview)) =
                overhand_rt::timeout(LAST_LOOK, client.overview(exact)).await
            {
                self.overview = overview;
            }
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let Some(mut draft) = self.draft.take() else { return };
        let words = std::env::args_os().skip(1).map(|word| format!(" {}", word.to_string_lossy()));
        let command = format!("overhand{}", String::from_iter(words));
        let lines = self.outcome.clone().unwrap_or_else(|cause| vec![cause]);
        let page =
            overhand_dashboard::report(&self.overview, &command, &lines, self.outcome.is_err());
        if let Err(error) =
            draft.write_all(page.as_bytes()).and_then(|()| Ok(draft.persist(&self.path)?))
        {
            tracing::warn!("the report {} cannot be written: {error}", self.path.display());
        }
    }
}
