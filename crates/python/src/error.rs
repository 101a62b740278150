//! The exceptions that Python sees when a comm, a task or a job fails.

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

pyo3::create_exception!(
    _native,
    Failure,
    pyo3::exceptions::PyException,
    "Its arguments are a code, a message, a worker, a path and a pickled exception."
);

pub fn failed(error: overhand_client::Error) -> PyErr {
    let path = error.path.map(|path| path.display().to_string());
    Failure::new_err((
        error.code,
        error.message,
        error.worker,
        path,
        error.detail.map(|detail| detail.to_vec()),
    ))
}

pub fn table_failed(error: overhand_table::Error) -> PyErr {
    failed(overhand_client::Error::new(error.kind.code(), error.message).at(error.path))
}
