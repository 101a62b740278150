//! Shuffles and sorts a table, and merges it with itself, on one local cluster.
//!
//! `cargo build --workspace --bins --examples && target/debug/examples/tables INPUT KEY FOLDER`

use std::path::Path;

use overhand_client::{Client, LocalCluster, MergeOptions, Output, SortKey, TableJob, block_on};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [input, key, folder] = args.as_slice() else {
        return Err("usage: tables INPUT KEY FOLDER".into());
    };
    let output = |name: &str| Output::new(Path::new(folder).join(name));
    block_on(async {
        let client = Client::local(&LocalCluster::default()).await?;
        for (name, job) in [
            ("shuffle", TableJob::shuffle(input, &[key], output("shuffle")).await?),
            ("sort", TableJob::sort(input, &[SortKey::descending(key)], output("sort")).await?),
            (
                "merge",
                TableJob::merge(input, input, MergeOptions::on(&[key]), output("merge")).await?,
            ),
        ] {
            let summary = client.run(job).await?;
            println!("{name}: {} rows in {}", summary.rows, summary.output.display());
        }
        Ok(())
    })
}
