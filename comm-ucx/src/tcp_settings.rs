//! What Overhand sets for UCX's TCP transport.
//!
//! Older releases know these settings only without the prefix `TCP_`, and newer ones only with it.
//! So each is given under both names.

use std::env;

/// The older name, the newer name and the value.
const SETTINGS: [(&str, &str, &str); 2] = [
    // UCX dials a peer that has vanished again, and would block the async thread meanwhile.
    ("CONN_NB", "TCP_CONN_NB", "y"),
    // One socket's event can close another's endpoint. If UCX has already fetched an event for that
    // one too, a build with assertions aborts. So it fetches them one at a time.
    ("MAX_POLL", "TCP_MAX_POLL", "1"),
];

/// The settings for which the user has no variable.
pub fn defaults() -> impl Iterator<Item = (&'static str, String)> {
    SETTINGS
        .into_iter()
        .filter(|(_, newer, _)| env::var_os(format!("UCX_{newer}")).is_none())
        .flat_map(|(older, newer, value)| [(older, value.to_owned()), (newer, value.to_owned())])
}

/// Whether this is a name of one of the settings.
pub fn has(name: &str) -> bool {
    SETTINGS.iter().any(|(older, newer, _)| [*older, *newer].contains(&name))
}
