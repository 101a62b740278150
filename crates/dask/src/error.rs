//! The exception that Python sees when a comm fails.

use overhand_comm::Error;
use pyo3::prelude::*;

pyo3::create_exception!(
    _native,
    CommError,
    pyo3::exceptions::PyException,
    "Its arguments are a kind and a cause."
);

pub fn raised(error: Error) -> PyErr {
    let kind = match error {
        Error::Refused(_) | Error::Config(_) => "refused",
        Error::TooLarge(_) => "too large",
        _ => "ended",
    };
    CommError::new_err((kind, error.to_string()))
}
