//! `overhand head`.

use std::path::PathBuf;

use overhand_client::Error;
use overhand_job::request::table_failure;
use serde_json::json;

use crate::output::{Report, table};
use crate::reading::ReadArgs;

/// Longer values are cut, except in JSON.
const MAX_CELL_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct HeadArgs {
    /// A file, a folder or a glob
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show only these columns, in this order
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// How many rows
    #[arg(short = 'n', long, default_value_t = 10)]
    rows: usize,
    /// Print one JSON value, with each value as text
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    reading: ReadArgs,
    #[command(flatten)]
    s3: overhand_worker::S3Args,
}

pub async fn run(
    HeadArgs { paths, columns, rows, reading, s3, .. }: HeadArgs,
) -> Result<Report, Error> {
    s3.apply();
    let preview = overhand_rt::unblock(move || {
        overhand_table::preview(&reading.table(&paths, columns), rows)
    });
    let preview = preview.await.map_err(table_failure)?;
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

pub fn cut(text: &str) -> String {
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
