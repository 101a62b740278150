//! Finds the cluster token, and makes one on first use.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use overhand_comm::{Error, Result, Token};

const VARIABLE: &str = "OVERHAND_TOKEN";
const MAX_FILE_BYTES: u64 = 4096;

/// The token from `file`, else from the environment, else from the user's config folder.
pub fn find(file: Option<&Path>) -> Result<Token> {
    if let Some(file) = file {
        return read(file);
    }
    if let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) {
        return Token::new(&text.to_string_lossy());
    }
    let variable =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let config =
        variable("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")));
    let path = config.ok_or(unusable(Path::new("~/.config"), "there is no home folder"))?;
    read_or_make(&path.join("overhand/token"))
}

fn read_or_make(path: &Path) -> Result<Token> {
    if !path.exists() {
        let text = Token::generate()?;
        make(path, &text).map_err(|error| unusable(path, error))?;
    }
    read(path)
}

/// The file appears whole, and only once, however many processes race to make it.
fn make(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // Temporary files are made with mode 0600.
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{text}")?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => Ok(()),
    }
}

fn read(path: &Path) -> Result<Token> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| unusable(path, error))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(unusable(path, format!("it is longer than {MAX_FILE_BYTES} bytes")));
    }
    if fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o004 != 0) {
        tracing::warn!(
            "every user can read the token file {}; run chmod 600 on it",
            path.display()
        );
    }
    Token::new(text.trim_start_matches('\u{feff}')).map_err(|error| unusable(path, error))
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Config(format!(
        "the token file {} is unusable: {cause}; name another with --token-file, or set {VARIABLE}",
        path.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_maker_wins_and_the_file_is_private() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("config/overhand/token");
        make(&path, "first").unwrap();
        make(&path, "second").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "first\n");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(path.parent().unwrap().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn empty_and_endless_files_are_refused() {
        for (path, cause) in [("/dev/null", "empty"), ("/dev/zero", "longer than")] {
            assert!(read(Path::new(path)).unwrap_err().to_string().contains(cause));
        }
    }
}
