//! `overhand head`.

use std::path::PathBuf;

use overhand_client::Error;
use serde_json::json;

use crate::output::{Report, table};

/// Longer values are cut, except in JSON.
const MAX_CELL_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct HeadArgs {
    /// A Parquet or Arrow file, a folder or a glob
    path: PathBuf,
    /// How many rows
    #[arg(short = 'n', long, default_value_t = 10)]
    rows: usize,
    /// Print one JSON value, with each value as text
    #[arg(long)]
    pub json: bool,
}

pub async fn run(HeadArgs { path, rows, .. }: HeadArgs) -> Result<Report, Error> {
    let preview = overhand_rt::unblock(move || overhand_table::preview(&path, rows)).await;
    let preview =
        preview.map_err(|error| Error::new(error.kind.code(), error.message).at(error.path))?;
    let (names, types): (Vec<_>, Vec<_>) =
        preview.columns.iter().map(|(name, kind)| (name.clone(), cut(kind))).unzip();
    let values = preview
        .rows
        .iter()
        .map(|row| row.iter().map(|value| cut(value.as_deref().unwrap_or("null"))).collect());
    let columns = preview.columns.iter().map(|(name, kind)| json!({ "name": name, "type": kind }));
    let lines = table([names, types].into_iter().chain(values).collect());
    Report::new(lines, &json!({ "columns": Vec::from_iter(columns), "rows": preview.rows }))
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
