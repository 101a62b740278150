//! Why a request has failed, whether that may pass, and what a user can do about it.
//!
//! S3's errors repeat the request's key id and session token. Only their code and message are kept.

use std::error::Error;
use std::{fmt, io};

use http::{HeaderMap, StatusCode};
use serde::Deserialize;

const MAX_MESSAGE_CHARS: usize = 300;
/// These may come with a status that does not itself say to try again.
const PASSING_CODES: [&str; 7] = [
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "RequestTimeout",
    "SlowDown",
    "Throttling",
];

#[derive(Debug, Clone)]
pub struct Fault {
    /// `NotFound` is for a key or an upload, `AlreadyExists` for a condition that does not hold, and
    /// `TimedOut` for a fault that might have passed and has not.
    pub kind: io::ErrorKind,
    pub text: String,
    pub may_pass: bool,
}

/// The body of an error. STS has one more element around it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Stated {
    code: String,
    message: String,
    region: Option<String>,
    error: Option<Box<Stated>>,
}

impl Fault {
    pub fn lasting(text: impl Into<String>) -> Self {
        Self { kind: io::ErrorKind::Other, text: text.into(), may_pass: false }
    }

    pub fn passing(text: impl Into<String>) -> Self {
        Self { may_pass: true, ..Self::lasting(text) }
    }

    /// For an answer that says that the request has failed.
    pub fn of_answer(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        use io::ErrorKind::{AlreadyExists, NotFound, Other, PermissionDenied};
        let mut stated: Stated = quick_xml::de::from_reader(body).unwrap_or_default();
        let Stated { code, message, region, .. } = stated.error.take().map_or(stated, |own| *own);
        let said = match code.is_empty() {
            true => status.to_string(),
            false => format!("{code}: {}", message.trim_end_matches('.')),
        };
        let said = String::from_iter(said.chars().take(MAX_MESSAGE_CHARS));
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let region = header("x-amz-bucket-region").or(region.as_deref());
        let (kind, text) = match (status.as_u16(), code.as_str()) {
            (_, "NoSuchBucket") => (Other, "its bucket does not exist".to_owned()),
            (_, "RequestTimeTooSkewed") => {
                let theirs = header("date").unwrap_or("another time");
                (Other, format!("this machine's clock is wrong: the server's says {theirs}"))
            }
            (301 | 307, _) | (_, "AuthorizationHeaderMalformed" | "InvalidRegion")
                if region.is_some() =>
            {
                let region = region.unwrap_or_default();
                (Other, format!("its bucket is in another region; set AWS_REGION={region}"))
            }
            (301 | 307, _) | (_, "IllegalLocationConstraintException") => {
                (Other, format!("its bucket is in another region; set AWS_REGION ({said})"))
            }
            (
                _,
                "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "ExpiredToken",
            ) => {
                (PermissionDenied, format!("access is denied: the credentials are wrong ({code})"))
            }
            (401 | 403, _) => (PermissionDenied, format!("access is denied ({said})")),
            (404, _) => (NotFound, format!("it does not exist ({said})")),
            (412, _) => (AlreadyExists, "it has been changed meanwhile".to_owned()),
            _ => (Other, format!("the server says {said}")),
        };
        let may_pass = matches!(status.as_u16(), 408 | 429 | 500 | 502..=504)
            || PASSING_CODES.contains(&code.as_str());
        Self { kind, text, may_pass }
    }

    /// The fault within a library's error, or else that error's own words.
    pub fn within(error: &(dyn Error + 'static)) -> Self {
        let own = causes(error).find_map(|cause| cause.downcast_ref::<Self>());
        own.cloned().unwrap_or_else(|| Self::lasting(error.to_string()))
    }
}

/// An error, what has led to it, and so on.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The form in which this crate gives a library's error.
pub fn to_io(error: impl Error + 'static) -> io::Error {
    Fault::within(&error).into()
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::new(fault.kind, fault.text)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Error for Fault {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_names_the_region_and_no_error_repeats_a_credential() {
        let mut headers = HeaderMap::new();
        headers.insert("x-amz-bucket-region", "eu-north-1".parse().unwrap());
        let moved = Fault::of_answer(StatusCode::MOVED_PERMANENTLY, &headers, b"");
        assert!(moved.text.ends_with("AWS_REGION=eu-north-1") && !moved.may_pass);

        let body = b"<Error><Code>AccessDenied</Code><Message>No.</Message><Token-0>secret</Token-0></Error>";
        let denied = Fault::of_answer(StatusCode::FORBIDDEN, &headers, body);
        assert_eq!(denied.text, "access is denied (AccessDenied: No)");
    }
}
