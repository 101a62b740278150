//! Lets a table in memory wait in S3 for the job that reads it.

use std::path::PathBuf;

use bytes::Bytes;
use pyo3::prelude::*;

use crate::error::table_failed;

#[pyfunction]
pub fn put_object(py: Python<'_>, path: PathBuf, content: &[u8]) -> PyResult<()> {
    let content = Bytes::copy_from_slice(content);
    py.detach(|| overhand_table::put_object(&path, content)).map_err(table_failed)
}

#[pyfunction]
pub fn remove_objects(py: Python<'_>, folder: PathBuf) -> PyResult<()> {
    py.detach(|| overhand_table::remove_objects(&folder)).map_err(table_failed)
}
