//! `shuffle`, `merge` and `sort`: the flags that each has of its own, and the work that they ask for.

use std::path::PathBuf;

use overhand_client::{Error, How, MergeOptions, ShuffleOptions, SortKey};
use overhand_table::Query;

use crate::job::JobArgs;
use crate::output::{Report, USAGE};
use crate::sides::SideArgs;

#[derive(clap::Args)]
struct Inputs {
    /// Files, folders or globs, of Parquet, Arrow, CSV, TSV or JSON Lines
    #[arg(required = true, value_name = "INPUT")]
    paths: Vec<PathBuf>,
    /// Read only these columns, in this order, and the keys
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    columns: Option<Vec<String>>,
}

#[derive(clap::Args)]
pub struct ShuffleArgs {
    #[command(flatten)]
    inputs: Inputs,
    /// The key columns, or members of structs such as meta.domain; equal keys share a partition
    #[arg(long, value_name = "K[,K]", value_delimiter = ',', required_unless_present_any = ["distinct", "random", "partition_by", "sort_by", "file_size", "print_work"])]
    on: Vec<String>,
    /// Keep only the first row of each key, or with no --on, of each whole row
    #[arg(long)]
    distinct: bool,
    /// Put all rows in a random order
    #[arg(long)]
    random: bool,
    /// Repeat a random order [default: a new one, which is printed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Write a Hive folder for each value of these columns, with --on's buckets inside
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    partition_by: Vec<String>,
    /// Add the folders to a lake; one that is there is refused, or replaced with --overwrite
    #[arg(long)]
    append: bool,
    /// Sort the rows of each part; equal rows keep their order
    #[arg(long, value_name = "K[:desc][,K]", value_delimiter = ',')]
    sort_by: Vec<String>,
    #[command(flatten)]
    pub job: JobArgs,
}

#[derive(clap::Args)]
pub struct MergeArgs {
    /// A file, folder or glob, of Parquet, Arrow, CSV, TSV or JSON Lines
    left: PathBuf,
    /// The same
    right: PathBuf,
    /// The key columns, which both sides have; they appear once in the result
    #[arg(long, value_name = "K[,K]", value_delimiter = ',', required_unless_present = "left_on", conflicts_with_all = ["left_on", "right_on"])]
    on: Vec<String>,
    /// The left side's key columns
    #[arg(long, value_name = "K[,K]", value_delimiter = ',', requires = "right_on")]
    left_on: Vec<String>,
    /// The right side's key columns
    #[arg(long, value_name = "K[,K]", value_delimiter = ',', requires = "left_on")]
    right_on: Vec<String>,
    /// Read only these columns of the left side, and its keys
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    left_columns: Option<Vec<String>>,
    /// Read only these columns of the right side, and its keys
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    right_columns: Option<Vec<String>>,
    /// inner, left, right or outer; semi or anti for the left rows that have a partner, or none
    #[arg(long, default_value = "inner")]
    how: How,
    /// What to add to other names that both sides have
    #[arg(long, value_name = "LEFT,RIGHT", default_value = "_left,_right", value_parser = parse_suffixes, allow_hyphen_values = true)]
    suffixes: [String; 2],
    /// key: parts by key, rows in order. any: neither, so that a small side can be broadcast
    #[arg(long, default_value = "key", value_parser = ["key", "any"])]
    layout: String,
    /// Stop, and write nothing, once the result has more rows than this
    #[arg(long, value_name = "N")]
    max_rows: Option<u64>,
    #[command(flatten)]
    sides: SideArgs,
    #[command(flatten)]
    pub job: JobArgs,
}

fn parse_suffixes(text: &str) -> Result<[String; 2], &'static str> {
    Vec::from_iter(text.split(',').map(str::to_owned))
        .try_into()
        .map_err(|_| "expected two, such as _left,_right")
}

#[derive(clap::Args)]
pub struct SortArgs {
    #[command(flatten)]
    inputs: Inputs,
    /// The columns to sort by; nulls come last, and equal rows keep their order
    #[arg(long, required = true, alias = "on", value_name = "K[:desc][,K]", value_delimiter = ',')]
    by: Vec<String>,
    #[command(flatten)]
    pub job: JobArgs,
}

pub async fn shuffle(args: ShuffleArgs) -> Result<Report, Error> {
    let mut options = ShuffleOptions::default();
    (options.on, options.distinct) = (args.on, args.distinct);
    (options.random, options.seed) = (args.random, args.seed);
    (options.partition_by, options.sort_by) = (args.partition_by, sort_keys(&args.sort_by));
    let mut output = args.job.output();
    output.append = args.append;
    let input = args.job.reading.table(&args.inputs.paths, args.inputs.columns);
    args.job.run(options.work(input, &output), output, None).await
}

pub async fn merge(args: MergeArgs) -> Result<Report, Error> {
    if args.left_on.len() != args.right_on.len() {
        return Err(Error::new(USAGE, "--left-on and --right-on must name as many columns"));
    }
    let mut options = MergeOptions::on(&args.on);
    options.on.extend(args.left_on.into_iter().zip(args.right_on));
    (options.how, options.suffixes, options.any_layout) =
        (args.how, args.suffixes, args.layout == "any");
    let [left, right] = &*args.sides.0;
    let sides = [
        left.table(&[args.left], args.left_columns),
        right.table(&[args.right], args.right_columns),
    ];
    let output = args.job.output();
    args.job.run(output.work(Query::Merge(Box::new(sides), options)), output, args.max_rows).await
}

pub async fn sort(SortArgs { inputs, by, job }: SortArgs) -> Result<Report, Error> {
    let input = job.reading.table(&inputs.paths, inputs.columns);
    let output = job.output();
    job.run(output.work(Query::Sort(input, SortKey::pairs(&sort_keys(&by)))), output, None).await
}

fn sort_keys(given: &[String]) -> Vec<SortKey> {
    let keys = given.iter().map(|key| match key.rsplit_once(':') {
        Some((column, order)) if order.eq_ignore_ascii_case("desc") => SortKey::descending(column),
        Some((column, order)) if order.eq_ignore_ascii_case("asc") => SortKey::ascending(column),
        _ => SortKey::ascending(key),
    });
    keys.collect()
}
