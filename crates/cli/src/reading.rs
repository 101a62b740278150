//! The flags that say how inputs are read.

use std::path::PathBuf;

use overhand_client::{InputFormat, Quotes, Table};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading; what is not given is detected")]
pub struct ReadArgs {
    /// parquet, arrow, csv, tsv or jsonl
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<InputFormat>,
    /// Types for columns, such as zip:string,price:decimal(9,2)
    #[arg(long, value_name = "COL:TYPE[,COL:TYPE]", value_parser = parse_types)]
    types: Vec<Types>,
    /// One character, or comma, semicolon, tab or pipe
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// Such as utf-8, utf-16le, windows-1252 or shift_jis
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// How a quote is written inside quotes: double, backslash, or none if nothing is quoted
    #[arg(long, value_name = "STYLE")]
    quotes: Option<Quotes>,
    /// The lines above the header
    #[arg(long, value_name = "N")]
    skip_rows: Option<u64>,
    /// The lines to leave out at the end of each text file, such as a row of totals
    #[arg(long, value_name = "N")]
    skip_footer: Option<u64>,
    /// Leave out the lines that start with this character
    #[arg(long, value_name = "CHAR", value_parser = parse_comment)]
    comment: Option<u8>,
    /// The first row is data, and the columns are column1, column2 and so on
    #[arg(long)]
    no_header: bool,
    /// Only the first file has a header
    #[arg(long, conflicts_with = "no_header")]
    header_in_first_file: bool,
    /// Each row starts with a value that the header has no name for, as R writes them
    #[arg(long, conflicts_with = "no_header")]
    row_names: bool,
    /// Read a row that has no values as nulls, and do not skip it
    #[arg(long)]
    keep_empty_rows: bool,
    /// Fill rows that have too few values with nulls
    #[arg(long)]
    pad_rows: bool,
    /// A value that means null; repeat the flag for more [default: the empty value]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// The decimal mark
    #[arg(long, value_name = "MARK", value_parser = ["point", "comma", ".", ","])]
    decimal: Option<String>,
    /// The order in dates such as 01/02/2024
    #[arg(long, value_name = "ORDER", value_parser = ["dmy", "mdy"])]
    date_order: Option<String>,
    /// The zone of the Spark session that wrote times before 1900, if its files do not say
    #[arg(long, value_name = "ZONE")]
    spark_zone: Option<String>,
    /// What a row of text that cannot be read does. skip saves it in OUTPUT.bad-rows.jsonl [default: error]
    #[arg(long, value_name = "ACTION", value_parser = ["error", "skip"])]
    bad_rows: Option<String>,
    /// Make a skipped file or a doubtful guess an error
    #[arg(long)]
    strict: bool,
    /// Read the files of a Delta, Iceberg or similar table as they lie, deleted rows included
    #[arg(long)]
    raw_files: bool,
}

#[derive(Clone)]
struct Types(Vec<(String, String)>);

fn parse_types(text: &str) -> Result<Types, String> {
    let mut in_brackets = false;
    let pairs = text.split(|letter| {
        in_brackets = letter == '(' || in_brackets && letter != ')';
        letter == ',' && !in_brackets
    });
    let pairs = pairs.map(|pair| {
        let (name, kind) =
            pair.rsplit_once(':').ok_or("expected a column and its type, such as zip:string")?;
        overhand_table::parse_type(kind).map_err(|error| error.message)?;
        Ok((name.to_owned(), kind.to_owned()))
    });
    pairs.collect::<Result<_, _>>().map(Types)
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match (text, text.as_bytes()) {
        ("comma", _) => Ok(b','),
        ("semicolon", _) => Ok(b';'),
        ("tab" | "\\t", _) => Ok(b'\t'),
        ("pipe", _) => Ok(b'|'),
        (_, &[byte]) if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one ASCII character, or comma, semicolon, tab or pipe"),
    }
}

fn parse_comment(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        &[byte] if byte.is_ascii_graphic() && byte != b'"' => Ok(byte),
        _ => Err("expected one ASCII character, such as #"),
    }
}

impl ReadArgs {
    pub fn table(&self, paths: &[PathBuf], columns: Option<Vec<String>>) -> Table {
        let mut table = Table::new(paths);
        (table.columns, table.format, table.encoding) =
            (columns, self.input_format, self.encoding.clone());
        table.types = self.types.iter().flat_map(|types| types.0.clone()).collect();
        (table.delimiter, table.quotes, table.skip_rows) =
            (self.delimiter, self.quotes, self.skip_rows);
        (table.no_header, table.pad_rows, table.nulls) =
            (self.no_header, self.pad_rows, self.null.clone());
        table.decimal_comma = self.decimal.as_deref().map(|mark| mark == "comma" || mark == ",");
        table.day_first = self.date_order.as_deref().map(|order| order == "dmy");
        table.skip_footer = self.skip_footer.unwrap_or(0);
        table.comment = self.comment;
        table.header_in_first_file = self.header_in_first_file;
        table.row_names = self.row_names;
        table.keep_empty_rows = self.keep_empty_rows;
        table.spark_zone.clone_from(&self.spark_zone);
        table.skip_bad_rows = self.bad_rows.as_deref() == Some("skip");
        table.strict = self.strict;
        table.raw_files = self.raw_files;
        table
    }
}
